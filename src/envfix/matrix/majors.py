"""Which CUDA major a package belongs to."""

from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envfix.matrix.store import Row


@dataclass(frozen=True, kw_only=True)
class AddonMajor(Row):
    FILE, TABLE, KEY = "majors", "addon", ("name", "versions")
    name: str
    versions: SpecifierSet
    cuda: int


@dataclass(frozen=True, kw_only=True)
class HonestFrom(Row):
    FILE, TABLE, KEY = "majors", "honest_from", ("name",)
    name: str
    since: Version


@dataclass(frozen=True, kw_only=True)
class NumberedAsCuda(Row):
    FILE, TABLE, KEY = "majors", "numbered_as_cuda", ("names",)
    names: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class OneMajorOnly(Row):
    FILE, TABLE, KEY = "majors", "one_major_only", ("names",)
    names: tuple[str, ...]
