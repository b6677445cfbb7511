"""What is peculiar to some compiled add-ons. Any other is judged from its binaries alone."""

from packaging.specifiers import SpecifierSet

from envfix.matrix.store import Matrix, Row
from envfix.model.arch import Capability
from envfix.model.frozen import frozen_by_keyword
from envfix.model.packages import Torch


@frozen_by_keyword
class AddonRecipe(Row):
    FILE, TABLE, KEY = "addons", "addon", ("name",)
    name: str
    variables: tuple[str, ...] = ()
    """Settings, as NAME=VALUE, that make its installer compile it."""
    oldest_gpu: Capability | None = None
    optional: bool = False
    """It imports and mostly works without its binaries."""
    wheels_only: bool = False
    """PyPI has no source of its current releases to compile."""
    idle_beside_torch: SpecifierSet | None = None
    """The releases of torch beside which it loads none of its binaries."""


def recipe(matrix: Matrix, name: str) -> AddonRecipe | None:
    return next((row for row in matrix.rows(AddonRecipe) if row.name == name), None)


def is_idle(matrix: Matrix, name: str, torch: Torch | None) -> bool:
    """Whether the add-on is known to load none of its binaries beside this torch."""
    row = recipe(matrix, name)
    releases = row.idle_beside_torch if row else None
    return bool(torch and releases and releases.contains(torch.version, prereleases=True))
