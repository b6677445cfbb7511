"""Variable fixes, combined."""

from collections.abc import Iterable

from envfix.model.findings import VariableChange


def combine(changes: Iterable[VariableChange]) -> tuple[VariableChange, ...]:
    """One change for each variable."""
    return tuple({change.name: change for change in changes}.values())
