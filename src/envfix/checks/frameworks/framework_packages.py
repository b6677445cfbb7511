"""Do a framework's packages fit each other, and torch?"""

from envfix.checks.cuda_users import CudaUser, cuda_user, cuda_users, frameworks_beside_torch
from envfix.checks.engine import Findings, check
from envfix.checks.facts import reinstall
from envfix.checks.frameworks.remedies import (
    best_choice,
    is_dependency,
    mildest,
    severity_for,
    switch_major,
    tied_to_major,
)
from envfix.formats.distinfo import is_library
from envfix.matrix.frameworks import Framework, LibraryPerCuda, framework_of, framework_release, library_per_cuda
from envfix.matrix.store import Matrix
from envfix.model.findings import Evidence, Finding, Fix, Intent, VariableChange
from envfix.model.gpu_wheels import in_gpu_stack, is_named_for_gpu, major_in_name, split_cuda_suffix
from envfix.model.libraries import stem
from envfix.model.packages import Package
from envfix.model.snapshot import Snapshot
from envfix.model.versions import cuda_of
from envfix.problems.frameworks import FRAMEWORK_BUILDS_COLLIDE, FRAMEWORK_PLUGIN_MISMATCH, NO_LIBRARY_FOR_CUDA


@check(FRAMEWORK_PLUGIN_MISMATCH, judges_build=True)
def plugins_match_cores(env: Snapshot, matrix: Matrix) -> Findings:
    for user in frameworks_beside_torch(env, matrix):
        plugin, core = env.installed[user.name], env.installed.get(user.framework.core) if user.framework else None
        if core and core.release and plugin.release and core.release.release[:3] != plugin.release.release[:3]:
            row = framework_release(matrix, plugin.name, core.release)
            has_own_libraries = not env.torch and f"nvidia-cudnn-cu{user.major}" in env.installed
            extra = f"[{row.extra}]" if row and row.extra and has_own_libraries else ""
            intent = Intent("require", plugin.name, f"{extra}=={core.release.public}")
            yield FRAMEWORK_PLUGIN_MISMATCH.found(
                f"{plugin} does not match {core}",
                Evidence(str(plugin), plugin.source),
                Evidence(f"{plugin.name} {core.release.public}", core.name, "needed"),
                fix=Fix("confirm", f"install {plugin.name}{intent.specifier}", packages=(intent,)),
                subject=plugin.name,
                severity="warning" if env.gpus == () else None,
            )


@check(FRAMEWORK_BUILDS_COLLIDE)
def one_build_of_each(env: Snapshot, matrix: Matrix) -> Findings:
    rivals: dict[tuple[Framework, str], list[Package]] = {}
    for name, package in env.installed.items():
        framework = framework_of(matrix, name)
        if framework and (major_in_name(name) or not _has_wrapper_role(package, env, matrix)):
            rivals.setdefault((framework, framework.core or split_cuda_suffix(name)[0]), []).append(package)
    leaving: set[str] = set()
    for (framework, _), packages in rivals.items():
        if len(packages) > 1:
            collision = _two_majors(env, matrix, framework, packages)
            leaving |= {package.name for package in packages} - {collision.subject}
            yield collision
        elif finding := _under_cpu_build(env, framework, packages[0]):
            yield finding
    for user in frameworks_beside_torch(env, matrix):
        if user.name not in leaving and (finding := _two_cudnns(env, matrix, user)):
            yield finding
    yield from _unlisted_under_cpu_builds(env, matrix)


def _has_wrapper_role(package: Package, env: Snapshot, matrix: Matrix) -> bool:
    """Whether it is a bare name that only installs the package of one major. A file shows that by equal versions."""
    if env.origin == "text" and not package.requires:
        row = framework_release(matrix, package.name, package.release)
        installed_by_it = f"{package.name}-cu{row.cuda.major if row else ''}"
        same_release = (name for name, other in env.installed.items() if other.version == package.version)
        return any(name.startswith(installed_by_it) for name in same_release)
    return any(line.replace("_", "-").startswith(f"{package.name}-cu") for line in package.requires or ())


def _two_majors(env: Snapshot, matrix: Matrix, framework: Framework, packages: list[Package]) -> Finding:
    choice = best_choice(env, matrix, framework.name)
    kept = max(packages, key=lambda package: choice is not None and major_in_name(package.name) == choice.cuda)
    others = [package.name for package in packages if package is not kept]
    leaving = dict.fromkeys(
        [
            *others,
            *(
                name
                for other in others
                if major_in_name(other)
                for name in tied_to_major(env, matrix, [other], major_in_name(other))
            ),
        ]
    )
    # What the leaving packages take with them may be files of those that stay.
    stems = {split_cuda_suffix(name)[0] for name in leaving}
    restored = dict.fromkeys(
        [kept.name, *(name for name in env.installed if name not in leaving and split_cuda_suffix(name)[0] in stems)]
    )
    intents = (*(Intent("remove", name) for name in leaving), *(Intent("reinstall", name) for name in restored))
    return FRAMEWORK_BUILDS_COLLIDE.found(
        f"{' and '.join(map(str, packages))} are installed together",
        *(Evidence(str(package), package.source) for package in packages),
        fix=Fix("confirm", f"remove {', '.join(others)}, and reinstall {kept}", packages=intents),
        subject=kept.name,
    )


def _overwritten_by(env: Snapshot, name: str, other: str) -> bool:
    damages = (damage for damage in env.files.damage if damage.package == name) if env.files else ()
    return any(overwrite.by == other for damage in damages for overwrite in damage.overwritten)


def _under_cpu_build(env: Snapshot, framework: Framework, package: Package) -> Finding | None:
    """Where the GPU build's files won, it works, and the audit of files notes the overlap."""
    cpu = next((name for name in framework.cpu_packages if _overwritten_by(env, package.name, name)), None)
    if cpu is None:
        return None
    return _runs_on_cpu(env, package, cpu, framework.name, only_for_gpu=not framework.also_for_cpu)


def _unlisted_under_cpu_builds(env: Snapshot, matrix: Matrix) -> Findings:
    """A CPU build shares the first word of a compiled GPU build's name, and has replaced modules or libraries of it."""
    for damage in env.files.damage if env.files else ():
        package = env.installed.get(damage.package)
        if package is None or in_gpu_stack(package.name) or framework_of(matrix, package.name):
            continue
        for overwrite in damage.overwritten:
            is_twin = overwrite.by in env.installed and overwrite.by.split("-")[0] == package.name.split("-")[0]
            has_code = any(path.endswith(".py") or is_library(path) for path in overwrite.paths)
            is_compiled = any(map(is_library, overwrite.paths)) or (env.linking and package.name in env.linking.native)
            if is_twin and has_code and is_compiled and _takes_gpu_away(env, overwrite.by, package.name):
                yield _runs_on_cpu(env, package, overwrite.by, "it", only_for_gpu=is_named_for_gpu(package.name))


def _takes_gpu_away(env: Snapshot, winner: str, loser: str) -> bool:
    """The loser's own binaries may be gone, so the names count too."""
    if is_named_for_gpu(winner) or cuda_user(env, winner):
        return False
    return is_named_for_gpu(loser) or winner == f"{loser}-cpu" or cuda_user(env, loser) is not None


def _runs_on_cpu(env: Snapshot, package: Package, cpu: str, called: str, *, only_for_gpu: bool) -> Finding:
    fix = reinstall(package.name, str(package))
    if not is_dependency(env, cpu):
        fix = Fix("confirm", f"remove {cpu}, and {fix.summary}", packages=(Intent("remove", cpu), *fix.packages))
    return FRAMEWORK_BUILDS_COLLIDE.found(
        f"{env.installed[cpu]} has overwritten {package}, so {called} runs on the CPU",
        Evidence(f"the files of {cpu}", package.location),
        fix=fix,
        subject=package.name,
        severity="error" if env.gpus and only_for_gpu else "warning",
    )


def _two_cudnns(env: Snapshot, matrix: Matrix, user: CudaUser) -> Finding | None:
    own = f"nvidia-cudnn-cu{user.major}"
    other = next((name for name in env.installed if split_cuda_suffix(name)[0] == "nvidia-cudnn" and name != own), None)
    if own not in env.installed or other is None or own in env.torch_pins or "cudnn" not in map(stem, user.needs):
        return None
    if other in env.torch_pins:
        fix = switch_major(env, matrix, user) or Fix(
            "manual", f"give {user.name} and torch an environment each, or use a torch for CUDA {user.major}"
        )
    elif _overwritten_by(env, own, other):
        removal = () if is_dependency(env, other) else (Intent("remove", other),)
        fix = Fix("confirm", f"restore the files of {own}", packages=(*removal, Intent("reinstall", own)))
    else:
        return None
    return FRAMEWORK_BUILDS_COLLIDE.found(
        f"{user.label} needs {own}, whose files {other} writes too",
        Evidence(str(env.installed[own]), user.name, "needed"),
        Evidence(str(env.installed[other]), "torch's" if other in env.torch_pins else ""),
        fix=fix,
        subject=f"{user.name} cudnn",
        severity=mildest("warning", severity_for(env, user)),
    )


@check(NO_LIBRARY_FOR_CUDA, judges_build=True)
def has_library_for_torchs_cuda(env: Snapshot, matrix: Matrix) -> Findings:
    """For packages such as bitsandbytes, which ship one library for each CUDA release."""
    cuda = env.torch.cuda if env.torch else None
    for user in cuda_users(env, matrix) if cuda else ():
        if cuda is None or user.framework is None or user.framework.follows != "torch":
            continue
        package = env.installed[user.name]
        rows = [row for row in matrix.rows(LibraryPerCuda) if row.package == user.name]
        row = library_per_cuda(matrix, user.name, package.release)
        on_pypi = row.cudas if row and package.origin == "index" else ()
        shipped = user.build.shipped_for if user.build else on_pypi
        if not shipped or not rows:
            continue
        row = row or rows[-1]
        named = (env.variables or {}).get(row.variable)
        if cuda_of(f"cu{named}") in shipped if named else row.serves(cuda, shipped):
            continue
        fix = _other_release(rows, row, env, user.name)
        if named and row.serves(cuda, shipped):
            change = VariableChange(row.variable, named, None, "environment", f"{user.name} has no such library")
            fix = Fix("auto", f"unset {row.variable}", env=(change,))
        yield NO_LIBRARY_FOR_CUDA.found(
            f"{package} has no library for " + (f"{row.variable}={named}" if named else f"torch's CUDA {cuda}"),
            Evidence("CUDA " + ", ".join(map(str, shipped)), package.source),
            fix=fix,
            subject=user.name,
            severity="warning" if env.gpus == () else None,
        )


def _other_release(rows: list[LibraryPerCuda], installed: LibraryPerCuda, env: Snapshot, name: str) -> Fix | None:
    """The nearest later releases that serve torch's CUDA."""
    cuda = env.torch.cuda if env.torch else None
    later = next((row for row in rows[rows.index(installed) + 1 :] if cuda and row.serves(cuda)), None)
    if later is None:
        return None
    return Fix("confirm", f"install {name}{later.versions}", packages=(Intent("require", name, str(later.versions)),))
