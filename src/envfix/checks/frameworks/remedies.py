"""How much a framework's fault matters, and the changes that cure it."""

from collections.abc import Iterable

from envfix.checks.cuda_users import CudaUser, cuda_users
from envfix.checks.frameworks.runnable import obstacle_to
from envfix.matrix.frameworks import FrameworkRelease, MajorChoice, major_choices
from envfix.matrix.majors import OneMajorOnly
from envfix.matrix.store import Matrix
from envfix.model.findings import SEVERITIES, Fix, Intent, Severity
from envfix.model.gpu_wheels import is_gpu_runtime, is_named_for_gpu, major_in_name, split_cuda_suffix
from envfix.model.packages import is_optional, requirement_name
from envfix.model.snapshot import Snapshot


def severity_for(env: Snapshot, user: CudaUser) -> Severity:
    """An error only where having the package shows that the GPU is wanted, and its CUDA major is its own."""
    if user.framework:
        if user.framework.also_for_cpu and user.framework.falls_back and is_dependency(env, user.name):
            return "note"
        return "warning" if user.framework.also_for_cpu or user.framework.follows else "error"
    if is_named_for_gpu(user.name):
        return "note" if _has_build_for_other_major(env, user.name) else "error"
    is_side_matter = user.build and user.build.partly and (len(cuda_users(env)) > 1 or is_dependency(env, user.name))
    return "note" if is_side_matter else "warning"


def mildest(*severities: Severity) -> Severity:
    return max(severities, key=SEVERITIES.index)


def _has_build_for_other_major(env: Snapshot, name: str) -> bool:
    """Some packages install one backend for each major, and pick at run time."""
    stem, major = split_cuda_suffix(name)
    return bool(major) and any(
        other != name and split_cuda_suffix(other)[0] == stem for other in env.installed if major_in_name(other)
    )


def is_dependency(env: Snapshot, name: str, ignoring: Iterable[str] = ()) -> bool:
    """Whether some other package always requires it."""
    others = (package for package in env.installed.values() if package.name not in (name, *ignoring))
    lines = (line for package in others for line in package.requires or () if line[:1].lower() == name[0])
    return any(requirement_name(line) == name and not is_optional(line) for line in lines)


def torch_major(env: Snapshot) -> int | None:
    return env.torch.cuda.major if env.torch and env.torch.cuda else None


def best_choice(env: Snapshot, matrix: Matrix, framework: str) -> MajorChoice | None:
    """The build for torch's major if the machine runs that, or else for the newest major that it runs."""
    suitable = [row for row in major_choices(matrix, framework) if not obstacle_to((env,), matrix, row.cuda)]
    return min(suitable, key=lambda row: row.cuda != torch_major(env), default=None)


def install(env: Snapshot, matrix: Matrix, choice: MajorChoice) -> Intent:
    """Ask for a build, at the installed release where that has one. Without torch, it brings its own libraries."""
    present = env.installed.get(choice.package)
    versions = str(choice.versions or "")
    if present and present.release and (choice.versions is None or present.release in choice.versions):
        versions = f"=={present.release}"
    rows = [
        row for row in matrix.rows(FrameworkRelease) if (row.package, row.cuda.major) == (choice.package, choice.cuda)
    ]
    extra = choice.extra or (rows[-1].extra if rows and not torch_major(env) else "")
    return Intent("require", choice.package, (f"[{extra}]" if extra else "") + versions)


def switch_major(env: Snapshot, matrix: Matrix, user: CudaUser) -> Fix | None:
    """Replace a framework with its build for a better CUDA major, if there is one."""
    choice = best_choice(env, matrix, user.framework.name) if user.framework else None
    if choice is None or user.framework is None or choice.cuda == user.major:
        return None
    # A family such as RAPIDS moves as one, each package to the same name with another suffix.
    suffix = choice.package.removeprefix(split_cuda_suffix(choice.package)[0])
    members = {(stem, user.major) for stem in user.framework.packages}
    family = [name for name in env.installed if split_cuda_suffix(name) in members]
    renamed = [split_cuda_suffix(name)[0] + suffix for name in family]
    wanted = [Intent("require", name) for name in renamed if name != choice.package]
    if choice.package in renamed or not renamed:
        wanted.append(install(env, matrix, choice))
    leaving = [Intent("remove", name) for name in tied_to_major(env, matrix, [user.name, *family], user.major)]
    names = ", ".join(intent.package + intent.specifier for intent in wanted)
    return Fix("confirm", f"switch to {names}, for CUDA {choice.cuda}", packages=(*leaving, *wanted))


def tied_to_major(env: Snapshot, matrix: Matrix, roots: list[str], major: int | None) -> list[str]:
    """Those of `roots` and their requirements that are named for this major, and would be in another's way."""
    exclusive = {name for row in matrix.rows(OneMajorOnly) for name in row.names}
    reached = list(dict.fromkeys(roots))
    for name in reached:  # it grows
        for required in map(requirement_name, env.installed[name].requires or ()):
            in_the_way = not is_gpu_runtime(required) or split_cuda_suffix(required)[0] in exclusive
            if (
                in_the_way
                and required in env.installed
                and required not in reached
                and major_in_name(required) == major
            ):
                reached.append(required)
    named = [name for name in reached if major_in_name(name) == major and name not in env.torch_pins]
    return [name for name in named if name in roots or not is_dependency(env, name, ignoring=reached)]
