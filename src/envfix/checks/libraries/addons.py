"""Do the compiled add-ons fit torch, CUDA, the system and the GPUs?"""

import os
import re
import shlex
from dataclasses import replace

from envfix.checks.cuda_users import cuda_user
from envfix.checks.engine import Findings, check
from envfix.checks.facts import capabilities, reinstall
from envfix.checks.libraries.loaded import newer_system_library
from envfix.checks.libraries.reporting import damaged_install, detour_fix, labelled, lack_evidence, winner_evidence
from envfix.checks.stack.companions import companion_fault
from envfix.checks.toolchain.deepspeed import prebuilt_ops_suit_torch
from envfix.matrix.addons import recipe
from envfix.matrix.cuda import coverage
from envfix.matrix.store import Matrix
from envfix.matrix.torch import companion_names
from envfix.model.findings import Evidence, Finding, Fix, Intent
from envfix.model.libraries import CUDA_LIBRARY, TORCH_LIBRARY, Addon, LinkFault, cuda_major
from envfix.model.packages import Package
from envfix.model.snapshot import Snapshot
from envfix.problems.libraries import (
    ADDON_ABI_MISMATCH,
    ADDON_CORRUPT,
    ADDON_CUDA_MISMATCH,
    ADDON_LIBRARY_MISSING,
    ADDON_NO_GPU_CODE,
    ADDON_SYSTEM_TOO_OLD,
    ADDON_TORCH_MISMATCH,
)

_IN_THE_LOADERS_ORDER = ("corrupt", "missing", "version", "symbol")
_PUBLISHED_VARIANT = re.compile(r"-(gpu|cu\d|cuda)")  # such packages have no source archive


@check(
    ADDON_TORCH_MISMATCH,
    ADDON_ABI_MISMATCH,
    ADDON_CUDA_MISMATCH,
    ADDON_LIBRARY_MISSING,
    ADDON_SYSTEM_TOO_OLD,
    ADDON_NO_GPU_CODE,
    ADDON_CORRUPT,
)
def addons_fit(env: Snapshot, matrix: Matrix) -> Findings:
    """Report at most one finding for each add-on, since one new build cures all its faults."""
    for addon in env.linking.addons if env.linking else ():
        package = env.installed.get(addon.name)
        if package is None or _reported_by_another_check(env, matrix, package, addon):
            continue
        verdicts = (judge(env, matrix, package, addon) for judge in (_unloadable, _needs_newer_glibc, _lacks_gpu_code))
        if finding := next(filter(None, verdicts), None):
            row = recipe(matrix, addon.name)
            can_do_without = row and row.optional and finding.severity == "error"
            yield replace(finding, subject=addon.name, severity="warning" if can_do_without else finding.severity)


def _reported_by_another_check(env: Snapshot, matrix: Matrix, package: Package, addon: Addon) -> bool:
    shadows, damages = (env.files.shadows, env.files.damage) if env.files else ((), ())
    return (
        companion_fault(env, matrix, package) is not None
        or (package.name == "deepspeed" and any(prebuilt_ops_suit_torch.run(env, matrix)))
        or any({"torch", package.name} & set(shadow.packages) for shadow in shadows)
        or any(damage.package == package.name and damage.built_for for damage in damages)
        or any(damaged_install(env, fault.library) for fault in addon.faults)
    )


def _unloadable(env: Snapshot, matrix: Matrix, package: Package, addon: Addon) -> Finding | None:
    if not addon.faults:
        return None
    fault = min(addon.faults, key=lambda fault: _IN_THE_LOADERS_ORDER.index(fault.kind))
    finding = _load_failure(env, matrix, package, addon, fault)
    if addon.chooses_binary:
        return finding if addon.imports is False else _unused_builds(finding, env, package, addon)
    if finding.id == ADDON_LIBRARY_MISSING.id and env.origin != "live":
        doubt = Evidence("the target's system has it", label="unless")
        return replace(finding, severity="warning", evidence=(*finding.evidence, doubt))
    # A binary for another torch or CUDA shows the whole package to be one, whatever else in it happens to load.
    wrong_build = addon.links_torch and (fault.kind != "missing" or cuda_major(fault.library.soname))
    return replace(finding, severity="warning") if addon.partly and not wrong_build else finding


def _unused_builds(finding: Finding, env: Snapshot, package: Package, addon: Addon) -> Finding:
    """A note on a package that has no binary for this stack, and was not seen to want one."""
    stack = f"torch {env.torch}" if env.torch else "this machine"
    seen = "it imports without one" if addon.imports else "no import has shown whether it needs one"
    return replace(
        finding,
        severity="note",
        title=f"{package} ships no binary for {stack}; {seen}",
        detail="It chooses among builds for several releases. Only a feature that loads one later would fail.",
        evidence=(),
        fix=None,
    )


def _load_failure(env: Snapshot, matrix: Matrix, package: Package, addon: Addon, fault: LinkFault) -> Finding:
    library, lack, torch = fault.library, lack_evidence(fault), env.torch
    rebuild = _rebuild(env, matrix, package, addon)
    if fault.kind == "corrupt":
        again = reinstall(package.name, str(package))
        title = f"{os.path.basename(library.path)} of {package} is corrupt"
        return ADDON_CORRUPT.found(title, lack, fix=again if package.origin == "index" else rebuild)
    if fault.kind == "missing":
        major = cuda_major(library.soname)
        if TORCH_LIBRARY.match(library.soname):
            title = f"{package} is built for a CUDA build of torch, not for {torch}"
        elif major and torch and torch.cuda and major != torch.cuda.major:
            title = f"{package} is built for CUDA {major}, and torch for CUDA {torch.cuda}"
        else:
            return ADDON_LIBRARY_MISSING.found(f"{package} needs {library.soname}, which the loader cannot find", lack)
        return ADDON_CUDA_MISMATCH.found(title, lack, fix=rebuild)
    if TORCH_LIBRARY.match(library.soname):
        if torch and None not in (addon.cxx11_abi, torch.cxx11_abi) and addon.cxx11_abi != torch.cxx11_abi:
            flags = [f"_GLIBCXX_USE_CXX11_ABI={int(bool(cxx11))}" for cxx11 in (addon.cxx11_abi, torch.cxx11_abi)]
            evidence = Evidence(flags[0], package.name), Evidence(flags[1], "torch"), lack
            title = f"{package} is built for another C++ ABI than torch {torch}"
            return ADDON_ABI_MISMATCH.found(title, *evidence, fix=rebuild)
        return ADDON_TORCH_MISMATCH.found(f"{package} is built for another torch than {torch}", lack, fix=rebuild)
    problem = ADDON_CUDA_MISMATCH if CUDA_LIBRARY.match(library.soname) else ADDON_SYSTEM_TOO_OLD
    update = newer_system_library(env, library) if library.soname != "libc.so.6" else None
    title = f"{package} needs something newer than {labelled(library)}"
    return problem.found(title, *winner_evidence(library), lack, fix=detour_fix(env, library) or update or rebuild)


def _needs_newer_glibc(env: Snapshot, matrix: Matrix, package: Package, addon: Addon) -> Finding | None:
    """Judge a described target. On a live machine, the same fault shows as a missing symbol version."""
    if env.origin == "live" or addon.glibc is None or env.host.glibc is None or addon.glibc <= env.host.glibc:
        return None
    return ADDON_SYSTEM_TOO_OLD.found(
        f"{package} needs a newer glibc",
        Evidence(f"glibc {env.host.glibc}"),
        Evidence(f"glibc {addon.glibc} or newer", package.source, "needed"),
        fix=_rebuild(env, matrix, package, addon),
    )


def _lacks_gpu_code(env: Snapshot, matrix: Matrix, package: Package, addon: Addon) -> Finding | None:
    torch, user = cuda_user(env, "torch"), cuda_user(env, package.name)
    if user is None or not user.archs:
        return None
    own = torch.archs if torch else None
    for gpu in env.gpus or ():
        if gpu.capability is None or coverage(matrix, user.archs, gpu.capability) != "none":
            continue
        if addon.links_torch and own is not None and coverage(matrix, own, gpu.capability) == "none":
            continue  # torch has to change first
        row, fix = recipe(matrix, package.name), _rebuild(env, matrix, package, addon)
        if row and row.oldest_gpu and gpu.capability < row.oldest_gpu:
            fix = Fix("manual", f"do without {package.name}: no build of it runs below {row.oldest_gpu.sm}")
        for_torch = addon.links_torch or any(package.needs(env.markers, on="torch"))
        return ADDON_NO_GPU_CODE.found(
            f"{package} has no code for {gpu}",
            Evidence(" ".join(map(str, user.archs)), package.source),
            Evidence(f"code for {gpu.capability.sm}", gpu.name, "needed"),
            fix=fix,
            # Others, such as XGBoost, are often used without their GPU code.
            severity=None if for_torch else "warning",
        )
    return None


def _compile_command(env: Snapshot, matrix: Matrix, package: Package, addon: Addon) -> str:
    """The shell command that builds the package against the installed torch, for these GPUs."""
    row = recipe(matrix, package.name)
    variables = list(row.variables) if row else []
    if archs := ";".join(map(str, capabilities(env))):
        variables.append(f"TORCH_CUDA_ARCH_LIST={shlex.quote(archs)}")
    python = env.python.executable if env.python else "python"
    if "pip" in env.installed:
        installer = [python, "-m", "pip", "install", "--no-cache-dir", "--force-reinstall"]
    else:
        installer = ["uv", "pip", "install", "--python", python, "--no-cache", "--reinstall"]
    if not addon.source:
        source = ["--no-binary", package.name, f"{package.name}=={package.version.partition('+')[0]}"]
    elif package.origin == "editable":
        source = ["--editable", addon.source]
    else:
        source = [addon.source]
    return " ".join([*variables, shlex.join([*installer, "--no-build-isolation", "--no-deps", *source])])


def _rebuild(env: Snapshot, matrix: Matrix, package: Package, addon: Addon) -> Fix:
    """Advise a release that declares that it fits, if there may be one, or else compiling the package here."""
    name, torch = package.name, env.torch
    target = f"torch {torch}" if torch else "this machine"
    if package.origin in ("conda", "vendor"):
        return Fix("manual", f"install the {package.origin} build of {name} that goes with {target}")
    if package.origin == "index" and torch:
        if name in companion_names(matrix):
            return Fix("confirm", f"install the {name} for {target}", packages=(Intent("match-torch", name),))
        pins = [requirement.specifier for requirement in package.needs(env.markers, on="torch")]
        if not all(pin.contains(torch.version, prereleases=True) for pin in pins):
            intent = Intent("require", name, f"!={package.release or package.version}")
            return Fix("confirm", f"install the release of {name} for {target}", packages=(intent,))
    if not addon.links_torch and package.origin == "index" and _PUBLISHED_VARIANT.search(name):
        cuda = f"CUDA {torch.cuda.major}" if torch and torch.cuda else "this machine"
        return Fix("manual", f"install a release or variant of {name} for {cuda} and this GPU")
    row = recipe(matrix, name)
    if row and row.wheels_only and package.origin == "index":
        return Fix("manual", f"install the release of {name} for {target}, or the torch that {package} was built for")
    command = _compile_command(env, matrix, package, addon)
    toolkit = f", with the nvcc of CUDA {torch.cuda.major}" if torch and torch.cuda and addon.archs != () else ""
    return Fix("manual", f"install a build of {name} for {target}, or compile it here{toolkit}", (command,))
