"""Making variable fixes last inside an environment."""

from collections.abc import Sequence

from envfix.model.findings import VariableChange
from envfix.model.interpreter import Interpreter


def variable_files(changes: Sequence[VariableChange], python: Interpreter) -> dict[str, bytes]:
    """The content of each file that has to be written, by its live path."""
    return {}
