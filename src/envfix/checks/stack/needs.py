"""Does each package get what it needs from the others?"""

from collections.abc import Sequence

from packaging.requirements import Requirement

from envfix.checks.engine import Findings, check
from envfix.checks.toolchain.circumstances import version_of
from envfix.matrix.conflicts import conflicting_packages, conflicts
from envfix.matrix.frameworks import Framework
from envfix.matrix.store import Matrix
from envfix.model.findings import Evidence, Finding, Fix, Intent
from envfix.model.needs import Unmet
from envfix.model.packages import is_below
from envfix.model.snapshot import Snapshot
from envfix.model.text import without_credentials
from envfix.problems.needs import REQUIREMENT_UNMET

_MOST_WARNINGS = 5
_MOST_LINES = 6


@check(REQUIREMENT_UNMET)
def requirements_are_met(env: Snapshot, matrix: Matrix) -> Findings:
    """Give one finding for each package that is needed. A pasted list has no metadata, and so gives none."""
    by_needed: dict[str, list[Unmet]] = {}
    minor: list[Unmet] = []
    for unmet in _untold(env, matrix):
        if unmet.trial == "breaks" or (unmet.in_stack and not unmet.stand_in):
            by_needed.setdefault(unmet.needs, []).append(unmet)
        else:
            minor.append(unmet)
    unconfirmed = [name for name, group in by_needed.items() if all(unmet.trial != "breaks" for unmet in group)]
    vendor_image = any(package.origin == "vendor" for package in env.installed.values())
    if vendor_image or len(unconfirmed) > _MOST_WARNINGS:
        minor = [unmet for name in unconfirmed for unmet in by_needed.pop(name)] + minor
    for group in by_needed.values():
        yield _finding(sorted(group, key=lambda unmet: unmet.trial != "breaks"), env)
    if minor:
        yield _note(minor, env)


def _untold(env: Snapshot, matrix: Matrix) -> list[Unmet]:
    """Leave out what other checks report, and signs in files that no import confirmed."""
    real = [
        unmet
        for unmet in env.unmet or ()
        if unmet.package in env.installed and (unmet.trial == "breaks" or not unmet.sign)
        if unmet.trial == "breaks" or not _has_gpu_twin(unmet.needs, env, matrix)
    ]
    pairs = _conflicting_pairs(env, matrix) if real else set()
    return [
        unmet
        for unmet in real
        if frozenset((unmet.package, unmet.needs)) not in pairs and not _fails_to_link(unmet, env)
    ]


def _has_gpu_twin(name: str, env: Snapshot, matrix: Matrix) -> bool:
    """Whether it is an absent CPU package, such as onnxruntime, whose module the GPU package supplies."""
    rows = [row for row in matrix.rows(Framework) if name in row.cpu_packages and not row.core]
    return name not in env.installed and any(twin in env.installed for row in rows for twin in row.packages)


def _conflicting_pairs(env: Snapshot, matrix: Matrix) -> set[frozenset[str]]:
    versions = {name: version_of(env, name) for name in conflicting_packages(matrix)}
    holding = (row for row in conflicts(matrix) if row.covers(versions))
    return {frozenset((row.package, name)) for row in holding for name in row.beside}


def _fails_to_link(unmet: Unmet, env: Snapshot) -> bool:
    """Whether it is the pin on torch of an add-on whose binaries already show the mismatch."""
    addons = env.linking.addons if env.linking and unmet.needs == "torch" else ()
    return any(addon.name == unmet.package and addon.links_torch and addon.faults for addon in addons)


def _finding(group: Sequence[Unmet], env: Snapshot) -> Finding:
    first = group[0]
    breaks = first.trial == "breaks"
    title = _stated(first, env)
    if breaks:
        title = f"{env.installed[first.package]} cannot be imported: it {_need(first, env)}"
    evidence = [Evidence(_shown(first), first.source, "needed")]
    if first.sign:
        evidence = [Evidence(f"a file that {first.sign}", first.source)]
    if first.error:
        evidence.append(Evidence(first.error, f"importing {first.package}", "symptom" if breaks else "also"))
    return REQUIREMENT_UNMET.found(
        title,
        *evidence,
        *_lines(group[1:], env, "also"),
        fix=_fix(group, env),
        subject=first.needs,
        severity="error" if breaks and first.in_stack else "warning",
    )


def _fix(group: Sequence[Unmet], env: Snapshot) -> Fix:
    first = group[0]
    if variant := env.installed.get(first.stand_in):
        return Fix("manual", f"{variant} has the same files: change its release, or replace it with {_shown(first)}")
    if first.needs == "torch":
        return Fix("manual", f"choose a build of torch that meets it: `envfix apply '{_shown(first)}'`")
    if any(Requirement(unmet.requirement).url for unmet in group):
        return Fix("manual", f"install {_shown(first)}")
    intents = tuple(Intent("require", unmet.needs, unmet.wanted, _later_release(unmet.package, env)) for unmet in group)
    if len({unmet.wanted for unmet in group}) > 1:
        return Fix("confirm", f"install a release of {first.needs} that meets each of these", packages=intents)
    summary = f"install {first.requirement}"
    if first.needs in env.installed and intents[0].otherwise and not _is_too_old(first, env):
        summary += f"; or upgrade {first.package}"
    return Fix("confirm", summary, packages=intents)


def _is_too_old(unmet: Unmet, env: Snapshot) -> bool:
    """Whether the installed release is below the range, which a later release of `package` would hardly lower."""
    installed = env.installed[unmet.needs].release
    return installed is not None and is_below(installed, Requirement(unmet.requirement))


def _later_release(name: str, env: Snapshot) -> str:
    release = env.installed[name].release
    return f"{name}>{release.public}" if release and name != "torch" else ""


def _note(minor: Sequence[Unmet], env: Snapshot) -> Finding:
    count = "1 requirement is" if len(minor) == 1 else f"{len(minor)} requirements are"
    return REQUIREMENT_UNMET.found(
        f"{count} unmet, and not seen to break the GPU stack",
        *_lines(minor, env, "found"),
        fix=Fix("manual", "nothing, unless one of these packages fails; `pip check` lists them"),
        severity="note",
    )


def _lines(group: Sequence[Unmet], env: Snapshot, label: str) -> list[Evidence]:
    lines = [Evidence(_stated(unmet, env), label=label) for unmet in group[:_MOST_LINES]]
    if len(group) > _MOST_LINES:
        lines.append(Evidence(f"and {len(group) - _MOST_LINES} more", label=label))
    return lines


def _stated(unmet: Unmet, env: Snapshot) -> str:
    return f"{env.installed[unmet.package]} {_need(unmet, env)}"


def _need(unmet: Unmet, env: Snapshot) -> str:
    found = env.installed.get(unmet.needs)
    through = f" through {unmet.through}" if unmet.through else ""
    state = f"but {found} is installed" if found else "which is not installed"
    if not found and unmet.stand_in in env.installed:
        state = f"and has {env.installed[unmet.stand_in]} in its place"
    return f"needs {_shown(unmet)}{through}, {state}"


def _shown(unmet: Unmet) -> str:
    return without_credentials(unmet.requirement)
