"""Which CUDA major a package belongs to."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envfix.matrix.store import Row
from envfix.model.frozen import frozen_by_keyword


@frozen_by_keyword
class AddonMajor(Row):
    FILE, TABLE, KEY = "majors", "addon", ("name", "versions")
    name: str
    versions: SpecifierSet
    cuda: int


@frozen_by_keyword
class HonestFrom(Row):
    FILE, TABLE, KEY = "majors", "honest_from", ("name",)
    name: str
    since: Version


@frozen_by_keyword
class NumberedAsCuda(Row):
    FILE, TABLE, KEY = "majors", "numbered_as_cuda", ("names",)
    names: tuple[str, ...]


@frozen_by_keyword
class OneMajorOnly(Row):
    FILE, TABLE, KEY = "majors", "one_major_only", ("names",)
    names: tuple[str, ...]
