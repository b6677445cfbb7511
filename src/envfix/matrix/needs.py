"""What packages need without declaring it. docs/matrix.md explains the keys."""

from collections.abc import Mapping
from dataclasses import field

from packaging.requirements import Requirement

from envfix.matrix.conflicts import Range
from envfix.matrix.store import Row
from envfix.model.frozen import frozen_by_keyword


@frozen_by_keyword
class Need(Row):
    """A row about the requirement `needs`."""

    id: str
    needs: str

    def __post_init__(self) -> None:
        Requirement(self.needs)


@frozen_by_keyword
class Undeclared(Need):
    """These `versions` of `package` need it, beside all that `beside` names. The first row that holds decides."""

    FILE, TABLE, KEY = "needs", "undeclared", ("id",)
    package: str
    versions: Range = field(default_factory=Range)
    beside: Mapping[str, Range] = field(default_factory=dict)
    cuda: int | None = None
    """The row holds only beside a torch of this CUDA major."""
    purpose: str
    caution: str = ""


@frozen_by_keyword
class LostModule(Need):
    """Whatever imports `module` needs it, unless one of the folders in `provided_by` is on sys.path."""

    FILE, TABLE, KEY = "needs", "lost_module", ("id",)
    module: str
    provided_by: tuple[str, ...]


@frozen_by_keyword
class OldAbi(Need):
    """An extension module needs it if it holds the text `old` without the text `new`."""

    FILE, TABLE, KEY = "needs", "old_abi", ("id",)
    called: str
    old: str
    new: str


@frozen_by_keyword
class VariantWord(Row):
    """A word in a package's name that marks another build of the same modules."""

    FILE, TABLE, KEY = "needs", "variant_word", ("word",)
    word: str
