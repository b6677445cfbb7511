"""DeepSpeed's known breaks, and how its op builder behaves from release to release."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envfix.matrix.store import Matrix, Row
from envfix.matrix.toolchain import within
from envfix.model.frozen import frozen_by_keyword
from envfix.model.versions import series

Trigger = Literal["import", "inference", "compile", "suffixed-torch-arch", "unplain-arch-list"]
Habit = Literal["import-runs-nvcc", "ignores-arch-list", "can-skip-nvcc-check", "checks-nvcc-major"]


@frozen_by_keyword
class KnownBad(Row):
    """The releases from `since` and before `fixed` fail where `trigger` holds, beside all that `beside` names."""

    FILE, TABLE, KEY = "deepspeed", "known_bad", ("id",)
    id: str
    since: Version | None = None
    fixed: Version | None = None
    beside: Mapping[str, SpecifierSet] = field(default_factory=dict)
    """Versions of packages, of `python` and of `nvcc`."""
    trigger: Trigger
    symptom: str
    otherwise: str = ""
    """A requirement that also cures it; the only cure where nothing is `fixed`."""
    caution: str = ""

    def __post_init__(self) -> None:
        if not (self.fixed or self.otherwise):
            raise ValueError("needs `fixed` or `otherwise`")

    def covers(self, deepspeed: Version) -> bool:
        return _between(deepspeed, self.since, self.fixed)


@frozen_by_keyword
class Behaviour(Row):
    FILE, TABLE, KEY = "deepspeed", "behaviour", ("habit",)
    habit: Habit
    since: Version | None = None
    until: Version | None = None


@frozen_by_keyword
class NvccRange(Row):
    """CUDA releases that these versions of DeepSpeed take for one another."""

    FILE, TABLE, KEY = "deepspeed", "nvcc_range", ("deepspeed", "cuda")
    deepspeed: SpecifierSet
    cuda: SpecifierSet


def _between(version: Version, first: Version | None, end: Version | None) -> bool:
    release = Version(version.base_version)
    return (first is None or release >= first) and (end is None or release < end)


def behaviour(matrix: Matrix, habit: Habit) -> Behaviour:
    return next(row for row in matrix.rows(Behaviour) if row.habit == habit)


def has_habit(matrix: Matrix, deepspeed: Version, habit: Habit) -> bool:
    row = behaviour(matrix, habit)
    return _between(deepspeed, row.since, row.until)


def accepts_nvcc(matrix: Matrix, deepspeed: Version, nvcc: Version, cuda: Version) -> bool:
    if has_habit(matrix, deepspeed, "checks-nvcc-major"):
        return nvcc.major == cuda.major
    ranges = (row.cuda for row in matrix.rows(NvccRange) if within(deepspeed, row.deepspeed))
    return nvcc == series(cuda) or any(within(nvcc, one) and within(series(cuda), one) for one in ranges)
