"""Who uses CUDA in an environment. A further kind of user is one more function in `_every_kind`."""

from collections.abc import Iterator

from envfix.matrix.frameworks import Framework, FrameworkRelease, framework_of, framework_release, libraries_needed
from envfix.matrix.loading import load_matrix
from envfix.matrix.store import Matrix
from envfix.model.arch import Arch
from envfix.model.frozen import frozen
from envfix.model.gpu_wheels import major_in_name, split_cuda_suffix
from envfix.model.libraries import CudaBuild, Library, cuda_major
from envfix.model.packages import Package
from envfix.model.snapshot import Snapshot


@frozen
class CudaUser:
    """A package that runs code on the GPU. None marks what its files did not show."""

    name: str
    label: str
    """With its version, for a message."""
    major: int | None
    libraries: tuple[Library, ...] | None
    """The shared libraries of the GPU stack that it would load."""
    archs: tuple[Arch, ...] | None
    is_framework: bool = False
    """It brings the CUDA runtime, and add-ons follow its choice."""
    framework: Framework | None = None
    """With `release`, what the matrix knows of it."""
    release: FrameworkRelease | None = None
    build: CudaBuild | None = None
    """What its files show, where they were read."""
    needs: tuple[str, ...] = ()
    """The sonames of the CUDA libraries that it cannot do without; not filled in for torch and its add-ons."""


def cuda_users(env: Snapshot, matrix: Matrix | None = None) -> tuple[CudaUser, ...]:
    """Every user of CUDA, frameworks first: from its files where the snapshot has them, or else from the matrix."""
    users: dict[str, CudaUser] = {}
    for user in _every_kind(env, matrix):
        users.setdefault(user.name, user)
    return tuple(users.values())


def frameworks_beside_torch(env: Snapshot, matrix: Matrix) -> list[CudaUser]:
    """The users that choose their CUDA without regard to torch. Of a family such as RAPIDS, one for each major."""
    users: dict[tuple[str, int | None], CudaUser] = {}
    for user in sorted(_frameworks(env, matrix), key=_shows_rivals_files):
        if not (user.framework and user.framework.follows == "torch") and not _only_installs_another(env, user):
            users.setdefault((user.framework.name if user.framework else user.name, user.major), user)
    return list(users.values())


def _shows_rivals_files(user: CudaUser) -> bool:
    """Whether its files show another major than its name, as when cupy-cuda13x has overwritten cupy-cuda12x."""
    return major_in_name(user.name) not in (None, user.major)


def _only_installs_another(env: Snapshot, user: CudaUser) -> bool:
    """Whether it is a bare name, such as tensorrt, that stands for the package of one major."""
    return any(
        required.name in env.installed and split_cuda_suffix(required.name)[0] == user.name != required.name
        for required in env.installed[user.name].needs(env.markers)
    )


def cuda_user(env: Snapshot, name: str) -> CudaUser | None:
    return next((user for user in _every_kind(env, None) if user.name == name), None)


def _every_kind(env: Snapshot, matrix: Matrix | None) -> Iterator[CudaUser]:
    yield from _torch(env)
    yield from _frameworks(env, matrix or load_matrix())
    yield from _addons(env)


def _torch(env: Snapshot) -> Iterator[CudaUser]:
    torch = env.torch
    if torch and torch.backend == "cuda":
        major = torch.cuda.major if torch.cuda else None
        yield CudaUser("torch", f"torch {torch}", major, env.libraries, torch.archs, is_framework=True)


def _frameworks(env: Snapshot, matrix: Matrix) -> Iterator[CudaUser]:
    """The users that need no torch: those that the matrix lists, and any other whose files show CUDA."""
    builds = {(build.name, build.version): build for build in env.linking.builds} if env.linking else {}
    for package in env.installed.values():
        framework, build = framework_of(matrix, package.name), builds.get((package.name, package.version))
        if not (framework or build):
            continue
        release = _release_row(env, matrix, package, build)
        major = build.cuda.major if build and build.cuda else _major_by_name(env, package, framework, release)
        listed_archs = release.archs.archs if release and release.archs else None
        listed_needs = libraries_needed(framework, release, major)
        yield CudaUser(
            package.name,
            str(package),
            major,
            tuple(library for library in build.libraries if library.path) if build else None,
            (build.archs if build else None) or listed_archs,
            is_framework=True,
            framework=framework,
            release=release,
            build=build,
            needs=tuple(library.soname for library in build.libraries) if build else listed_needs,
        )


def _release_row(env: Snapshot, matrix: Matrix, package: Package, build: CudaBuild | None) -> FrameworkRelease | None:
    """The row of PyPI's build, unless this is another."""
    release = framework_release(matrix, package.name, package.release)
    if release and build and build.cuda:
        return release if release.cuda.major == build.cuda.major else None
    if major_in_name(package.name):
        return release
    from_pypi = package.origin == "index" and "+" not in package.version
    return release if from_pypi and not build and env.host.likely_platform == "linux-x86_64" else None


def _major_by_name(
    env: Snapshot, package: Package, framework: Framework | None, release: FrameworkRelease | None
) -> int | None:
    if release:
        return release.cuda.major
    leader = env.installed.get(framework.follows) if framework else None
    if leader and leader.name == "torch":
        return env.torch.cuda.major if env.torch and env.torch.cuda else None
    if leader and leader.release:
        return leader.release.major
    return major_in_name(package.name)


def _addons(env: Snapshot) -> Iterator[CudaUser]:
    """The compiled add-ons that show GPU code or a CUDA major. A snapshot does not hold what they load."""
    for addon in env.linking.addons if env.linking else ():
        majors = [
            addon.built_for_cuda.major if addon.built_for_cuda else None,
            *(cuda_major(fault.library.soname) for fault in addon.faults),
            split_cuda_suffix(addon.name)[1],
        ]
        major = next(filter(None, majors), None)
        if major or addon.archs:
            yield CudaUser(addon.name, str(env.installed.get(addon.name, addon.name)), major, None, addon.archs)
