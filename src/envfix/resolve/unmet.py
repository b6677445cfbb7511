"""Cures unmet requirements on top of the rest of a plan. One that cannot be cured never stands in the plan's way."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace

from packaging.requirements import Requirement

from envfix.index.uv import BuildError
from envfix.model.errors import InputError, NoSolutionError
from envfix.model.findings import Finding, Fix, Intent
from envfix.model.packages import is_below, requirement_name
from envfix.model.versions import parse_version
from envfix.problems.needs import REQUIREMENT_UNMET
from envfix.problems.toolchain import NINJA_MISSING, SETUPTOOLS_MISSING
from envfix.resolve.attempt import Solution
from envfix.resolve.case import Case
from envfix.resolve.search import solve


def solve_with_requirements_met(case: Case, solve_rest: Callable[[Case], Solution]) -> tuple[Case, Solution]:
    """Solve without the unmet requirements, then add the smaller cure of each. Return the case that was solved."""
    unmet = [finding for finding in case.fixable if finding.id == REQUIREMENT_UNMET.id]
    case = _fixing(case, [finding for finding in case.fixable if finding not in unmet])
    case, solution = _with_obtainable_tools(case, solve_rest)
    # A package that has to move goes first: its own requirements may then be others.
    moving = {finding.subject for finding in unmet}
    for finding in sorted(unmet, key=lambda finding: moving.issuperset(map(_asking, _advised(finding)))):
        best = _smallest_cure(finding, _cures(finding, case, solution), case, solution)
        if best := best or _smallest_cure(finding, _going_back(finding, case, solution), case, solution):
            case, solution = best
        else:
            note = f"no release of {finding.subject}, or of what needs it, was found that suits the rest"
            case = _left_to_the_user(case, finding, note)
    return case, solution


def _with_obtainable_tools(case: Case, solve_rest: Callable[[Case], Solution]) -> tuple[Case, Solution]:
    """Nobody asked for setuptools or ninja, so an index that lacks them does not stop the rest."""
    try:
        return case, solve_rest(case)
    except NoSolutionError as failure:
        tools = [finding for finding in case.fixable if finding.id in (SETUPTOOLS_MISSING.id, NINJA_MISSING.id)]
        if not (tools and failure.package_missing):
            raise
    for finding in tools:
        case = _left_to_the_user(case, finding, f"install {_advised(finding)[0].package} once an index is within reach")
    return case, solve_rest(case)


def _left_to_the_user(case: Case, finding: Finding, advice: str) -> Case:
    rest = _fixing(case, [other for other in case.fixable if other != finding])
    manual = replace(finding, fix=Fix("manual", advice))
    rest.findings = tuple(manual if other == finding else other for other in case.findings)
    return rest


def _fixing(case: Case, findings: list[Finding]) -> Case:
    other = copy(case)
    other.fixable = findings
    return other


def _smallest_cure(
    finding: Finding, cures: Iterable[tuple[Intent, ...]], case: Case, before: Solution
) -> tuple[Case, Solution] | None:
    solved: list[tuple[Case, Solution]] = []
    for intents in cures:
        cure = replace(finding, fix=Fix("confirm", "", packages=intents))
        trial = _fixing(case, [*case.fixable, cure])
        trial.findings = tuple(cure if other == finding else other for other in case.findings)
        try:
            solution = solve(trial) if intents else before
        except (NoSolutionError, InputError, BuildError):
            continue
        if solution.torch != before.torch or _broken_by(solution, case) - _broken_by(before, case):
            continue
        if _prereleases(solution) - _prereleases(before) and not case.settings.prereleases:
            continue
        solved.append((trial, solution))
        if _replaced(solution) - _replaced(before) <= {finding.subject}:
            break
    return min(solved, key=lambda entry: (len(_replaced(entry[1])), len(entry[1].changes)), default=None)


def _cures(finding: Finding, case: Case, before: Solution) -> Iterator[tuple[Intent, ...]]:
    """First move what is needed, then what needs it. A package that the plan replaces brings its own requirements."""
    leaving = _replaced(before)
    intents = tuple(intent for intent in _advised(finding) if _asking(intent) not in leaving)
    yield intents
    if finding.subject in case.env.installed and _may_move(intents, case):
        yield tuple(Intent("require", _asking(intent), _later(intent)) for intent in intents)


def _going_back(finding: Finding, case: Case, before: Solution) -> Iterator[tuple[Intent, ...]]:
    """The last resort where what is needed is too old and cannot move: earlier releases of what needs it."""
    held, intents = case.env.installed.get(finding.subject), _advised(finding)
    if held is None or held.release is None or held.name in _replaced(before) or not _may_move(intents, case):
        return
    if all(is_below(held.release, Requirement(held.name + intent.specifier)) for intent in intents):
        earlier = (Intent("require", _asking(intent), _later(intent).replace(">", "<")) for intent in intents)
        yield (*earlier, Intent("require", held.name, f"=={held.release}"))


def _advised(finding: Finding) -> tuple[Intent, ...]:
    return finding.fix.packages if finding.fix else ()


def _asking(intent: Intent) -> str:
    """The package that has the requirement. Only torch is offered no later release."""
    return requirement_name(intent.otherwise) or "torch"


def _later(intent: Intent) -> str:
    return intent.otherwise.removeprefix(_asking(intent))


def _may_move(intents: Sequence[Intent], case: Case) -> bool:
    return not any(case.is_torch_or_companion(name) or case.refusal(name) for name in map(_asking, intents))


def _replaced(solution: Solution) -> set[str]:
    return {change.name for change in solution.changes if change.action in ("replace", "remove")}


def _prereleases(solution: Solution) -> set[str]:
    """The packages that go from a final release to one that is not. uv takes those where nothing else is later."""
    moves = (
        (change.name, parse_version(change.old or ""), parse_version(change.new or "")) for change in solution.changes
    )
    return {name for name, old, new in moves if old and new and new.is_prerelease and not old.is_prerelease}


def _broken_by(solution: Solution, case: Case) -> set[str]:
    """Name the packages that stay, and lose a requirement that is met now. uv does not see the protected ones."""
    new = {change.name: change.version or change.new for change in solution.changes if change.new}
    installed = case.env.installed
    return {
        name
        for name, package in installed.items()
        if name not in new and case.refusal(name)
        for need in package.needs(case.env.markers)
        if need.name in new and need.name in installed and installed[need.name].satisfies(need)
        if not need.specifier.contains(new[need.name], prereleases=True)
    }
