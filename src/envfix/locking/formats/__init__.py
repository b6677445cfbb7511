"""The formats of a lock. Each is a module whose `FORMAT` is a `LockFormat`, named in `LockFormatName`."""

import os
from importlib import import_module
from typing import get_args

from envfix.locking.formats.base import LockFormat
from envfix.model.lock import LockFormatName
from envfix.model.paths import PathLike
from envfix.model.spelling import no_such

FORMAT_BY_NAME: dict[str, type[LockFormat]] = {
    name: import_module(f"{__name__}.{name}").FORMAT for name in get_args(LockFormatName)
}
DEFAULT_FORMAT = next(iter(FORMAT_BY_NAME.values()))


def choose_format(name: str | None, output: PathLike | None) -> type[LockFormat]:
    """Return the format with this name or, given none, the format that the output's file name suggests."""
    if name is None:
        file_name = os.path.basename(output or "")
        matching = [candidate for candidate in FORMAT_BY_NAME.values() if candidate.recognises(file_name)]
        return matching[-1] if matching else DEFAULT_FORMAT
    if name not in FORMAT_BY_NAME:
        raise no_such("format", name, FORMAT_BY_NAME)
    return FORMAT_BY_NAME[name]
