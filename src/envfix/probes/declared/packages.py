"""The packages themselves, each imported in a process of its own, so that a failure names its cause."""

from collections.abc import Collection
from dataclasses import replace

from envfix.formats.top_modules import is_requested
from envfix.model.dependencies import requirement_graph
from envfix.model.imports import ImportResult
from envfix.model.snapshot import Snapshot
from envfix.model.text import counted, listed
from envfix.probes.blame import is_caused_by
from envfix.probes.importing import import_packages, standing_on_frameworks
from envfix.probes.runner import Outcome, ProbeRunner, ProbeSkipped, probe
from envfix.problems.runtime import PROBE_CRASHED, PROBE_FAILED, PROBE_HUNG

_PROBLEMS = {"crashed": PROBE_CRASHED, "hung": PROBE_HUNG, "raised": PROBE_FAILED}
"""By how an import failed, the gravest first."""


@probe("imports", gpu=False, quick=False)
def wanted_packages_import(runner: ProbeRunner) -> Outcome:
    wanted = _wanted(runner)
    results = [
        result
        for result in _imported(runner, wanted | _lacking(runner))
        if result.package in wanted or _is_broken_by_own_need(result, runner.env)
    ]
    return _outcome(results, [result for result in results if result.failed])


@probe("native", gpu=False, quick=False)
def native_packages_import(runner: ProbeRunner) -> Outcome:
    names = _compiled(runner) - _wanted(runner)
    if not names:
        raise ProbeSkipped("no other package has compiled code")
    results = _imported(runner, names)
    return _outcome(results, [result for result in results if _is_native_fault(runner.env, result)])


def _wanted(runner: ProbeRunner) -> set[str]:
    """The packages of `imports`: those that the user asked for, and those that stand on a GPU framework."""
    if "imports" not in runner.scope.probes:
        return set()
    env = runner.env
    required = set().union(*requirement_graph(env).values())
    asked_for = {name for name, package in env.installed.items() if name not in required or is_requested(package)}
    return _in_scope(runner, asked_for.union(runner.scope.named, *standing_on_frameworks(env).values()))


def _lacking(runner: ProbeRunner) -> set[str]:
    """The packages with an unmet requirement. Others may load them late, as torch does sympy."""
    names = {unmet.package for unmet in runner.env.unmet or ()}
    return _in_scope(runner, names) if "imports" in runner.scope.probes else set()


def _is_broken_by_own_need(result: ImportResult, env: Snapshot) -> bool:
    needs = env.unmet or ()
    own = (unmet for unmet in needs if unmet.package == result.package)
    return result.failed and any(is_caused_by(result, unmet, needs, env.installed) for unmet in own)


def _compiled(runner: ProbeRunner) -> set[str]:
    linking = runner.env.linking
    return _in_scope(runner, set(linking.native)) if linking and "native" in runner.scope.probes else set()


def _in_scope(runner: ProbeRunner, names: set[str]) -> set[str]:
    scope = runner.scope
    if "import" in scope.probes:
        names = names - {"torch"}
    return {name for name in names if name in runner.env.installed and scope.covers(name)}


def _imported(runner: ProbeRunner, names: Collection[str]) -> list[ImportResult]:
    """The results for these packages. Whichever probe comes first imports for both, so a framework loads once."""
    with runner.importing:
        if runner.imported is None:
            runner.imported = import_packages(
                runner.env,
                sorted(_wanted(runner) | _lacking(runner) | _compiled(runner)),
                environ=runner.environ,
                timeout=runner.timeout,
                on_start=runner.adopt,
            )
    return [runner.imported[name] for name in sorted(names)]


def _is_native_fault(env: Snapshot, result: ImportResult) -> bool:
    """A crash always counts. An exception counts for an add-on: other dependencies may never be imported alone."""
    if result.status != "raised":
        return result.failed
    addons = env.linking.addons if env.linking else ()
    return result.module != "torch" and any(addon.name == result.package for addon in addons)


def _outcome(results: list[ImportResult], faults: list[ImportResult]) -> Outcome:
    tried = tuple(result for result in results if result.status != "skipped" or result.exception)
    if not tried:
        raise ProbeSkipped("no other package to import")
    if faults:
        worst = min(faults, key=lambda fault: list(_PROBLEMS).index(fault.status))
        return Outcome("failed", _by_cause([worst, *faults]), _PROBLEMS[worst.status], worst.traceback, imports=tried)
    unjudged = [f"{result.package} ({result.cause[:80]})" for result in tried if result.status != "passed"]
    if not unjudged:
        return Outcome("passed", f"{counted(len(tried), 'package')} imported", imports=tried)
    detail = f"{len(tried) - len(unjudged)} of {len(tried)} packages import alone; not judged: {', '.join(unjudged)}"
    outcome = Outcome("passed", detail, imports=tried)
    return replace(outcome, status="skipped") if len(unjudged) == len(tried) else outcome


def _by_cause(faults: list[ImportResult]) -> str:
    """Name each cause once, since one broken package takes all that import it along."""
    alike: dict[tuple[str, str], list[ImportResult]] = {}
    for fault in dict.fromkeys(faults):
        alike.setdefault((fault.exception, fault.message), []).append(fault)
    return "; ".join(
        f"importing {listed([fault.subject for fault in group])}: {group[0].cause}" for group in alike.values()
    )
