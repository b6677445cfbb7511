"""What a caller says about the target and about where packages come from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from envfix.model.paths import PathLike

Progress = Callable[[str], None]
"""Told in a few words what is being done now."""


class CountedStep(str):
    """A step for `Progress` that also says how many of how many items are done, so that a terminal can show a bar."""

    done: int
    total: int

    @classmethod
    def of(cls, words: str, done: int, total: int) -> "CountedStep":
        step = cls(words)
        step.done, step.total = done, total
        return step


def silent(_step: str) -> None:
    """The `Progress` of a caller who wants none."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """The environment and the machine to work on. By default, the active environment and this machine."""

    python: PathLike | None = None
    gpus: Sequence[str] = ()
    """Names (`A100`), architectures (`sm_90a`, `9.0`), either with its own driver (`B200@580`), or `none`."""
    driver: str | None = None
    python_version: str | None = None
    platform: str | None = None
    glibc: str | None = None
    snapshots: Sequence[PathLike] = ()
    """Saved snapshots, or folders of them, to use instead of this machine."""
    features: Sequence[str] = ()
    """What the job needs: multi-node, rma, deepep, flight-recorder or nvme-offload."""

    @property
    def is_this_machine(self) -> bool:
        return not (self.gpus or self.driver or self.platform or self.snapshots)


@dataclass(frozen=True, kw_only=True)
class Indexes:
    """Where packages come from. By default, the user's uv or pip configuration, else uv's own default."""

    index_url: str | None = None
    by_package: Mapping[str, str] = field(default_factory=dict)
    find_links: Sequence[str] = ()
    torch_index: str | None = None
    """The root of the PyTorch wheel index or a mirror, or `none`. By default, `ENVFIX_TORCH_INDEX` or the real one."""
    offline: bool = False


@dataclass(frozen=True, kw_only=True)
class Parts:
    """The optional parts of a project that are wanted beside its dependencies."""

    extras: Sequence[str] = ()
    all_extras: bool = False
    groups: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.extras or self.all_extras or self.groups)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the environment should hold, beyond being healthy."""

    requirements: Sequence[str] = ()
    requirement_files: Sequence[PathLike] = ()
    constraint_files: Sequence[PathLike] = ()
    replace: Sequence[str] = ()
    """Conda-owned, editable, locally built or vendor packages that may change all the same."""
    editables: Sequence[str] = ()
    """Folders of projects, as after pip's -e: `.` or `.[train]`."""
    extras: Sequence[str] = ()
    all_extras: bool = False
    groups: Sequence[str] = ()

    @property
    def parts(self) -> Parts:
        return Parts(extras=self.extras, all_extras=self.all_extras, groups=self.groups)
