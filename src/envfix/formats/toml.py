"""TOML on every supported Python."""

import sys
from typing import Any

from envfix.formats.textfile import read_text
from envfix.model.errors import InputError
from envfix.model.request import PathLike

if sys.version_info >= (3, 11):
    from tomllib import loads
else:
    from tomli import loads


def read_toml(path: PathLike, what: str) -> dict[str, Any]:
    try:
        return loads(read_text(path, what))
    except (ValueError, RecursionError) as error:
        raise InputError(f"the {what} {path} is not valid TOML: {error}") from error
