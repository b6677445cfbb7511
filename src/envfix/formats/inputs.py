"""Keeping a command from replacing a file that it read, directly or through -r or -c."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from envfix.model.errors import InputError
from envfix.model.paths import PathLike

_inputs: ContextVar[set[str] | None] = ContextVar("inputs", default=None)


@contextmanager
def recording_inputs() -> Iterator[set[str]]:
    """Collect the real path of each file that `read_text` opens within the block."""
    inputs: set[str] = set()
    token = _inputs.set(inputs)
    try:
        yield inputs
    finally:
        _inputs.reset(token)
        if (outer := _inputs.get()) is not None:
            outer |= inputs


def record_input(path: PathLike) -> None:
    if (inputs := _inputs.get()) is not None and os.path.isfile(path):
        inputs.add(os.path.realpath(path))


def inputs_so_far() -> Collection[str]:
    return _inputs.get() or ()


def is_input(path: PathLike, inputs: Collection[str]) -> bool:
    return os.path.isfile(path) and os.path.realpath(path) in inputs


def require_not_input(
    path: PathLike, inputs: Collection[str], what: str, hint: str = "name another file with --output"
) -> None:
    """Refuse to write `what`, such as "lock", over one of the inputs."""
    if is_input(path, inputs):
        raise InputError(f"the {what} would overwrite {path}, which is its input", hint)
