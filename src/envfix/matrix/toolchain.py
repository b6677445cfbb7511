"""What torch and Triton ask of compilers."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envfix.matrix.store import Matrix, Row
from envfix.model.frozen import frozen_by_keyword


@frozen_by_keyword
class GccFloor(Row):
    FILE, TABLE, KEY = "toolchain", "gcc_floor", ("torch",)
    torch: SpecifierSet
    gcc: int


@frozen_by_keyword
class PtxasCeiling(Row):
    FILE, TABLE, KEY = "toolchain", "ptxas_ceiling", ("triton",)
    triton: SpecifierSet
    cuda: int


def within(version: Version | None, versions: SpecifierSet) -> bool:
    """A nightly or a vendor's 2.7.0a0 counts as the release that it leads to."""
    return version is not None and versions.contains(version.base_version)


def oldest_gcc(matrix: Matrix, torch: Version) -> int:
    return max((row.gcc for row in matrix.rows(GccFloor) if within(torch, row.torch)), default=0)


def triton_accepts(matrix: Matrix, triton: Version, ptxas: Version) -> bool:
    return all(ptxas.major <= row.cuda for row in matrix.rows(PtxasCeiling) if within(triton, row.triton))
