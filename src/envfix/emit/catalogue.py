"""The manual's page of problems."""

from envfix.emit.markdown import escaped
from envfix.problems.catalogue import Layer, catalogue

_INTRODUCTION = """# Problems

Every problem that envfix reports, by id, in the order in which causes are shown. The severity is the usual one; the
facts can raise or lower it. `scripts/list-problems` writes this page from the catalogue.
"""


def problems_page() -> str:
    lines = [_INTRODUCTION]
    for layer in Layer:
        problems = sorted((one for one in catalogue().values() if one.layer == layer), key=lambda one: one.id)
        if problems:
            lines += [
                f"## {layer.name.capitalize()}\n",
                "| Id | Severity | Meaning | Fix |",
                "| --- | --- | --- | --- |",
            ]
            lines += [f"| `{p.id}` | {p.severity} | {escaped(p.explanation)} | {escaped(p.remedy)} |" for p in problems]
            lines.append("")
    return "\n".join(lines)
