"""Are the installed files those that the metadata promises, and does it matter where they are not?"""

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from envfix.checks.engine import Findings, check
from envfix.checks.facts import reinstall
from envfix.formats.distinfo import is_library
from envfix.matrix.files import role_of
from envfix.matrix.store import Matrix
from envfix.matrix.torch import companion_fits, companion_names
from envfix.model.files import Damage, Overwrite
from envfix.model.findings import Evidence, Finding, Fix, Intent, Severity
from envfix.model.gpu_wheels import in_gpu_stack
from envfix.model.packages import Package
from envfix.model.snapshot import Snapshot
from envfix.model.text import counted, listed
from envfix.model.versions import series
from envfix.problems.files import (
    FILES_CHANGED,
    FILES_MISSING,
    FILES_OVERWRITTEN,
    METADATA_DAMAGED,
    WHEEL_FOR_OTHER_PYTHON,
)

_MIXED = "Installers go by the metadata, so they choose other packages for a version that is not the one on disk."


@check(FILES_MISSING, FILES_OVERWRITTEN, FILES_CHANGED, METADATA_DAMAGED)
def files_match_records(env: Snapshot, matrix: Matrix) -> Findings:
    for damage in env.files.damage if env.files else ():
        package = env.installed.get(damage.package)
        if package is None:
            continue
        if damage.lost:
            yield _lost(env, matrix, package, damage)
        for overwrite in damage.overwritten:
            yield _overwritten(env, matrix, package, damage, overwrite)
        if damage.release:
            yield _other_release(env, matrix, package, damage, damage.release)
        elif damage.changed:
            yield from _changed(env, package, damage)
        # Packagers leave RECORD out on purpose, and so do some images.
        if damage.record == "corrupt" or (damage.record == "absent" and _in_stack(package)):
            yield METADATA_DAMAGED.found(
                f"the RECORD of {package} is {'corrupt' if damage.record == 'corrupt' else 'missing'}",
                Evidence("RECORD", package.source),
                fix=_reinstall(env, package, damage),
                subject=package.name,
            )


@check(METADATA_DAMAGED)
def packages_have_metadata(env: Snapshot, matrix: Matrix) -> Findings:
    for package in env.installed.values() if env.files else ():
        if not package.metadata and env.python and env.python.owns(package.location):
            yield METADATA_DAMAGED.found(
                f"{package} has files but no metadata",
                Evidence("no dist-info beside it", f"{package.location}/{package.name}"),
                fix=_reinstall(env, package, Damage(package.name)),
                subject=package.name,
            )


def _in_stack(package: Package) -> bool:
    return package.origin == "index" and in_gpu_stack(package.name)


def _stops_jobs(env: Snapshot, matrix: Matrix, package: Package) -> bool:
    """Whether damage to this package keeps torch or a companion from running."""
    pinned = package.name.startswith("nvidia-") and package.name in env.torch_pins
    return pinned or package.name in ("torch", *companion_names(matrix))


def _evidence(package: Package, paths: Sequence[str], label: str = "found") -> Evidence:
    text = ", ".join(paths[:2])
    if len(paths) > 2:
        text += " and others"
    return Evidence(text, package.location, label)


@check(WHEEL_FOR_OTHER_PYTHON)
def wheels_fit_the_interpreter(env: Snapshot, matrix: Matrix) -> Findings:
    for damage in env.files.damage if env.files else ():
        package = env.installed.get(damage.package)
        if package and damage.built_for and not _is_reported_as_shadow(env, package):
            yield WHEEL_FOR_OTHER_PYTHON.found(
                f"{package} is built for {damage.built_for}, and its compiled modules cannot load",
                Evidence(f"a wheel for {damage.built_for}", package.source),
                fix=_reinstall(env, package, damage),
                subject=package.name,
                severity="error" if _stops_jobs(env, matrix, package) else None,
            )


def _is_reported_as_shadow(env: Snapshot, package: Package) -> bool:
    return any(package.name in shadow.unusable for shadow in (env.files.shadows if env.files else ()))


def _lost(env: Snapshot, matrix: Matrix, package: Package, damage: Damage) -> Finding:
    severity = _severity_of_loss(env, matrix, package, damage)
    paths_by_state = {"missing": damage.missing, "damaged": damage.broken}
    states = [state for state, paths in paths_by_state.items() if paths]
    title = f"{package} has {counted(damage.lost, (' or '.join(states) or 'missing') + ' file')}"
    fix = _reinstall(env, package, damage)
    twin = _pinned_twin(env, package)
    if twin and _removable(env, package):
        fix = Fix("confirm", f"remove {package.name}", packages=(Intent("remove", package.name),))
        if twin not in env.installed:
            pin = env.torch_pins[twin]
            severity, title = "error", f"{title}, and torch's {twin} is not installed"
            intents = (*fix.packages, Intent("torch-pin", twin, str(pin.specifier)))
            fix = Fix("confirm", f"{fix.summary}, and install {twin}{pin.specifier}", packages=intents)
    return FILES_MISSING.found(
        f"{package} has metadata but none of its code" if damage.gone and not twin else title,
        *(_evidence(package, paths_by_state[state], state) for state in states),
        fix=fix,
        subject=package.name,
        severity=severity,
    )


def _severity_of_loss(env: Snapshot, matrix: Matrix, package: Package, damage: Damage) -> Severity:
    needed = [path for path in damage.missing + damage.broken if role_of(matrix, path) != "dispensable"]
    if not needed:
        return "note"
    if _stops_jobs(env, matrix, package):
        # The loader passes over a missing library to another copy, but stops at a broken one.
        fatal = [path for path in needed if path in damage.broken or not _loads_from_elsewhere(env, package, path)]
        imported = (f"{package.name}/", "torchgen/")
        return "error" if any(is_library(path) or path.startswith(imported) for path in fatal) else "warning"
    unimportable = damage.gone or any(re.fullmatch(r"\w+(/__init__)?\.py", path) for path in needed)
    if unimportable and "torch" in env.installed and role_of(matrix, package.name) == "imported":
        return "error"
    return "warning" if unimportable or _in_stack(package) or any(map(is_library, needed)) else "note"


def _loads_from_elsewhere(env: Snapshot, package: Package, path: str) -> bool:
    library = env.library(path.rpartition("/")[2])
    return library is not None and library.path not in ("", f"{package.location}/{path}")


def _pinned_twin(env: Snapshot, package: Package) -> str | None:
    """The wheel that torch pins for the same library as this one, which it does not pin."""

    def stem(name: str) -> str:
        return re.sub(r"-cu\d+$", "", name)

    if package.name in env.torch_pins or not package.name.startswith("nvidia-"):
        return None
    return next((name for name in env.torch_pins if stem(name) == stem(package.name)), None)


def _removable(env: Snapshot, package: Package) -> bool:
    """Whether it is this environment's own, and nothing else requires it."""
    required = any(any(other.needs(env.markers, on=package.name)) for other in env.installed.values())
    return not required and package.origin == "index" and bool(env.python and env.python.owns(package.location))


def _reinstall(env: Snapshot, package: Package, damage: Damage) -> Fix:
    if env.python and not env.python.owns(package.location):
        return Fix("manual", f"reinstall {package} where it lies, in {package.location}")
    edits = [path for path in damage.changed if path.endswith(".py")]
    if edits and not damage.release:
        summary = f"reinstalling {package} would undo the edits to {listed(edits)}"
        return Fix("manual", f"{summary}: move the edited files away, then run `envfix apply`")
    return reinstall(package.name, str(package))


def _overwritten(env: Snapshot, matrix: Matrix, package: Package, damage: Damage, overwrite: Overwrite) -> Finding:
    evidence = _evidence(package, overwrite.paths)
    subject = f"{package.name} by {overwrite.by}"
    holder = env.installed.get(overwrite.by, package)
    fix = _reinstall(env, package, damage)
    severity: Severity = "error" if _stops_jobs(env, matrix, package) else "warning"
    if holder is package:
        title = f"{package} is mixed with the files of another version"
        return FILES_OVERWRITTEN.found(title, evidence, fix=fix, subject=subject, severity=severity, detail=_MIXED)
    title = f"{holder} has overwritten files of {package}"
    harmful = any(role_of(matrix, path) not in ("dispensable", "interchangeable") for path in overwrite.paths)
    wanted = package.name in env.torch_pins and holder.name not in env.torch_pins
    both_in_stack = in_gpu_stack(package.name) and in_gpu_stack(holder.name)
    if not (harmful and wanted and both_in_stack):
        fix = Fix("manual", f"before you uninstall {package.name} or {holder.name}, plan to reinstall the other")
        return FILES_OVERWRITTEN.found(title, evidence, fix=fix, subject=subject, severity="note")
    if fix.packages and _removable(env, holder):
        intents = (Intent("remove", holder.name), *fix.packages)
        fix = replace(fix, summary=f"remove {holder.name}, and {fix.summary}", packages=intents)
    needed = Evidence(f"those of {package.name}", "torch's metadata", "needed")
    return FILES_OVERWRITTEN.found(title, evidence, needed, fix=fix, subject=subject, severity=severity)


def _other_release(env: Snapshot, matrix: Matrix, package: Package, damage: Damage, release: Version) -> Finding:
    companion = package.name in companion_names(matrix)
    fails = companion and env.torch and companion_fits(matrix, package.name, release, env.torch.version) is False
    return FILES_OVERWRITTEN.found(
        f"{package} has been overwritten with the files of {release}",
        _evidence(package, damage.changed),
        fix=_reinstall(env, package, damage),
        subject=package.name,
        severity="error" if fails else "warning",
        detail=_MIXED,
    )


def _changed(env: Snapshot, package: Package, damage: Damage) -> Findings:
    """Report changed files of the GPU stack: as a fault if a library is now older than torch pins, else as an edit."""
    if not in_gpu_stack(package.name):
        return
    pinned = package.release if package.name in env.torch_pins else None
    for path in damage.changed:
        library = env.library(path.rpartition("/")[2])
        version = library.version if library and library.path == f"{package.location}/{path}" else None
        if pinned and version and len(version.release) > 1 and series(version) < series(pinned):
            yield FILES_OVERWRITTEN.found(
                f"a library of {package} has been overwritten with version {version}",
                _evidence(package, [path]),
                fix=_reinstall(env, package, damage),
                subject=package.name,
                detail="torch is linked against the release that it pins, and an older one lacks what it calls.",
            )
            return
    yield FILES_CHANGED.found(
        f"some files of {package} are not as installed", _evidence(package, damage.changed), subject=package.name
    )
