"""Reports, plans and probe results for people."""

from collections.abc import Iterator, Sequence

from envfix.cli.screen import Screen
from envfix.model.findings import Evidence, Finding, Report, VariableChange
from envfix.model.hosts import host_ranges
from envfix.model.plan import PLAIN_REASONS, PackageChange, Plan
from envfix.model.probes import ProbeResult
from envfix.model.text import counted, listed

_COLOURS = {
    "error": "bold red",
    "warning": "bold yellow",
    "note": "bold cyan",
    "passed": "green",
    "failed": "bold red",
    "skipped": "dim",
}
_TEXT_COLUMN, _CHANGE_COLUMN = 22, 34


def _label(name: str, indent: int = 2) -> tuple[str, str]:
    return f"{' ' * indent}{name:<7} ", "bold"


def _annotated(screen: Screen, lead: tuple[str, str], text: str, aside: str, column: int) -> None:
    """`aside` goes beside the text where it fits, and else below it."""
    padded = f"{text:<{column}}  "
    if aside and len(lead[0] + padded + aside) <= screen.width:
        screen.line(lead, padded, (aside, "dim"))
        return
    screen.hanging(lead, text)
    if aside:
        screen.hanging(" " * len(lead[0]), aside, "dim")


def _evidence(screen: Screen, item: Evidence, indent: int = 2) -> None:
    _annotated(screen, _label(item.label, indent), item.text, item.source, _TEXT_COLUMN)


def show_finding(screen: Screen, finding: Finding) -> None:
    screen.hanging((f"{finding.severity}[{finding.id}]: ", _COLOURS[finding.severity]), finding.title, "bold", indent=2)
    if finding.hosts:
        screen.hanging(_label("on"), host_ranges(finding.hosts))
    for item in finding.evidence:
        _evidence(screen, item)
    if finding.detail:
        screen.hanging(_label("why"), finding.detail)
    if finding.fix:
        screen.hanging(_label("fix"), finding.fix.summary)
        for command in finding.fix.commands:
            screen.line(" " * 12, (command, "cyan"))
    screen.line()


def show_note(screen: Screen, note: str) -> None:
    screen.hanging(("note: ", _COLOURS["note"]), note, indent=2)


def show_next(screen: Screen, step: str) -> None:
    """Never wrapped, so that it can be pasted."""
    screen.line(("next: ", "bold"), (step, "cyan"))


def show_report(screen: Screen, report: Report, next_step: str, verdict: str = "") -> None:
    for item in report.stack:
        _evidence(screen, item, indent=0)
    if report.stack:
        screen.line()
    for finding in report.findings:
        show_finding(screen, finding)
    reasons: dict[str, list[str]] = {}
    for unknown in report.unknown:
        reasons.setdefault(unknown.reason, []).append(unknown.id)
    for reason, ids in reasons.items():
        screen.hanging(("unknown: ", "dim"), f"{reason} ({listed(ids, most=3)})", "dim", indent=2)
    tally = [counted(len(report.of(kind)), kind) for kind in ("error", "warning") if report.of(kind)]
    closing = ", ".join(tally) or verdict
    screen.line((closing, "bold") if closing else ("No problems found.", "bold green"))
    if next_step:
        show_next(screen, next_step)


def _labelled(version: str | None, variant: str | None) -> str:
    return f"{version}+{variant}" if variant else version or ""


def show_changes(screen: Screen, packages: Sequence[PackageChange], variables: Sequence[VariableChange]) -> None:
    actions = list(dict.fromkeys(change.action for change in packages))
    for change in sorted(packages, key=lambda change: actions.index(change.action)):
        sides = filter(None, (_labelled(change.old, change.old_variant), _labelled(change.new, change.new_variant)))
        what = f"{change.name} {' -> '.join(dict.fromkeys(sides))}"
        reason = "" if change.reason in PLAIN_REASONS else change.reason
        _annotated(screen, (f"  {change.action:<9} ", "bold"), what, reason, _CHANGE_COLUMN)
    for one in variables:
        action, value = ("unset", "") if one.new is None else ("set", f"={one.new}")
        value = value if one.node_file is None else " to a file that each node makes for itself"
        screen.line((f"  {action:<9} ", "bold"), f"{one.name}{value}")
        screen.hanging(" " * 12, f"{one.reason} (scope: {one.scope})".lstrip(), "dim")


def _coverage(changes: Sequence[VariableChange]) -> Iterator[str]:
    """Which ways of launching a stored variable reaches."""
    if changes:
        yield (
            "a start-up hook sets the variables whenever this environment's Python starts: directly, activated, or "
            "through uv run, torchrun, deepspeed or srun. It misses other programs and `python -S`: use `envfix run` "
            "for those. A different value that you set later is left alone"
        )
    if local := [one.name for one in changes if one.scope == "host"]:
        yield f"stored for this host only: {listed(local)}"
    if shared := [one.name for one in changes if one.scope == "job"]:
        yield (
            f"all ranks must agree on {listed(shared)}. A fix that rests on this host's hardware holds only for jobs "
            "on this host alone. Any other holds on every node that shares this environment: apply it to each copy"
        )


def show_plan(screen: Screen, plan: Plan) -> None:
    where = plan.python or f"{plan.abi} on {plan.platform}"
    screen.line((f"Nothing to change in {where}" if plan.empty else f"Plan for {where}", "bold"))
    show_changes(screen, plan.packages, plan.env)
    for path in plan.discard:
        screen.line(("  discard   ", "bold"), path)
    for edit in plan.edits:
        screen.line(("  edit      ", "bold"), edit.path)
        screen.hanging(" " * 12, edit.reason, "dim")
    for override in plan.overrides:
        screen.hanging(("  override  ", "bold"), f"{override.required_by}'s pin of {override.name}: {override.reason}")
    if size := sum(change.artifacts[0].size or 0 for change in plan.packages if change.artifacts) >> 20:
        screen.line(f"  {size:,} MiB to download, unless it is cached")
    for note in (*plan.notes, *_coverage(plan.env)):
        show_note(screen, note)
    if plan.manual:
        screen.line()
        screen.line(("Left for you:", "bold"))
    for finding in plan.manual:
        show_finding(screen, finding)


def show_probes(screen: Screen, probes: Sequence[ProbeResult]) -> None:
    for probe in probes:
        seconds = "" if probe.status == "skipped" else f"{probe.seconds:.1f} s"
        lead = f"{probe.status:<8}{probe.name:<12}{seconds:>7}  "
        screen.hanging((lead, _COLOURS[probe.status]), probe.detail.partition("\n")[0][:400])
