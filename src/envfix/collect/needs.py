"""Placing each unmet need in or outside the GPU stack, and importing the suspects to see whether it breaks them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from envfix.collect.good_imports import has_imported, remember_import
from envfix.collect.reading import Reading
from envfix.matrix.cluster import differs_by_job
from envfix.matrix.frameworks import framework_of
from envfix.matrix.imports import FrameworkModule
from envfix.model.dependencies import requirement_graph, with_dependants, with_requirements
from envfix.model.gpu_wheels import in_gpu_stack, split_cuda_suffix
from envfix.model.imports import ImportResult
from envfix.model.needs import Trial, Unmet
from envfix.model.packages import is_optional, requirement_name
from envfix.model.snapshot import Snapshot

_IMPORT_TIMEOUT = 60.0
_TIMEOUT_OUTSIDE_STACK = 15.0
_MOST_IMPORTS = 8
_MOST_FOR_ONE_NEED = 3
_FOR_DEVELOPERS = re.compile(r"""\bextra\s*==\s*['"][^'"]*(test|dev|doc|lint|typing|bench|example)""")


def examined(needs: Sequence[Unmet], reading: Reading, *, importing: bool) -> tuple[Unmet, ...]:
    """Mark the needs of the GPU stack and put those nearest to CUDA first. With `importing`, try the first ones."""
    if not needs:
        return ()
    from envfix.collect.stand_ins import stand_in_for

    rings = _rings_of_stack(reading)

    def distance(unmet: Unmet) -> int:
        return sum(unmet.package not in ring for ring in rings)

    absent = {unmet.needs for unmet in needs} - reading.env.installed.keys()
    stand_ins = {name: stand_in_for(name, reading) for name in absent}
    placed = [
        replace(unmet, in_stack=unmet.package in rings[-1], stand_in=stand_ins.get(unmet.needs, ""))
        for unmet in sorted(needs, key=distance)
    ]
    results = _imported(placed, reading) if importing else {}
    return tuple(
        _tried(unmet, results[unmet.package], placed, reading.env) if unmet.package in results else unmet
        for unmet in placed
    )


def _imported(needs: Sequence[Unmet], reading: Reading) -> dict[str, ImportResult]:
    """Import the suspects. Many a healthy environment has some outside the stack, so their success is remembered."""
    env, suspects = reading.env, _suspects(needs)
    variables = sorted(item for item in reading.environ.items() if not differs_by_job(reading.matrix, item[0]))
    minor = [unmet for unmet in needs if not unmet.in_stack]
    outside = {name: (own, variables) for name in suspects if (own := [one for one in minor if one.package == name])}
    results = {name: ImportResult(name, "passed") for name in outside if has_imported(name, env, outside[name])}
    if untried := [name for name in suspects if name not in results]:
        from envfix.probes.importing import import_packages

        timeout = _TIMEOUT_OUTSIDE_STACK if outside.keys() >= set(untried) else _IMPORT_TIMEOUT
        results |= import_packages(env, untried, environ=reading.environ, timeout=timeout)
    for name in untried:
        if name in outside and results[name].status == "passed":
            remember_import(name, env, outside[name])
    return results


def _rings_of_stack(reading: Reading) -> tuple[set[str], ...]:
    """The frameworks; with all users of CUDA and what stands on them; and with all that those need."""
    env = reading.env
    frameworks = {name for row in reading.matrix.rows(FrameworkModule) for name in row.packages}
    users = frameworks | {name for name in env.installed if in_gpu_stack(name) or split_cuda_suffix(name)[1]}
    if env.linking:
        users |= {addon.name for addon in env.linking.addons} | {build.name for build in env.linking.builds}
    users |= {name for name in env.installed if framework_of(reading.matrix, name)}
    graph = requirement_graph(env)
    naming_one = {name for name, package in env.installed.items() if _names_any(package.requires or (), frameworks)}
    above = with_dependants(graph, users | naming_one)
    return frameworks, above, with_requirements(graph, above)


def _names_any(lines: Sequence[str], frameworks: Collection[str]) -> bool:
    """An extra counts, as transformers names torch, unless it is one for the package's own developers."""
    named = (line for line in lines if requirement_name(line) in frameworks)
    return any(not (is_optional(line) and _FOR_DEVELOPERS.search(line)) for line in named)


def _suspects(needs: Sequence[Unmet]) -> list[str]:
    """One old package can leave dozens of requirements unmet, and a few of those tell enough."""
    taken: Counter[str] = Counter()
    names: dict[str, None] = {}
    for unmet in sorted(needs, key=lambda unmet: not (unmet.in_stack or unmet.module)):
        if taken[unmet.needs] < _MOST_FOR_ONE_NEED:
            taken[unmet.needs] += 1
            names[unmet.package] = None
    return list(names)[:_MOST_IMPORTS]


def _tried(unmet: Unmet, result: ImportResult, needs: Sequence[Unmet], env: Snapshot) -> Unmet:
    from envfix.probes.blame import is_caused_by

    if not result.failed:
        return replace(unmet, trial="imports" if result.status == "passed" else "inconclusive")
    trial: Trial = "breaks" if is_caused_by(result, unmet, needs, env.installed) else "inconclusive"
    return replace(unmet, trial=trial, error=result.cause or "no answer by the deadline")
