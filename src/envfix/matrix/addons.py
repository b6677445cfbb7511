"""What is peculiar to some compiled add-ons. Any other is judged from its binaries alone."""

from envfix.matrix.store import Matrix, Row
from envfix.model.arch import Capability
from envfix.model.frozen import frozen_by_keyword


@frozen_by_keyword
class AddonRecipe(Row):
    FILE, TABLE, KEY = "addons", "addon", ("name",)
    name: str
    variables: tuple[str, ...] = ()
    """Settings, as NAME=VALUE, that make its installer compile it."""
    oldest_gpu: Capability | None = None
    optional: bool = False
    """It imports and mostly works without its binaries."""


def recipe(matrix: Matrix, name: str) -> AddonRecipe | None:
    return next((row for row in matrix.rows(AddonRecipe) if row.name == name), None)
