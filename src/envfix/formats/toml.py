"""Reading TOML files, and writing single values."""

import json
import re
from typing import Any

from tomli import TOMLDecodeError
from tomli import loads as loads  # noqa: PLC0414  (for the other readers too)

from envfix.formats.textfile import read_text
from envfix.model.errors import InputError
from envfix.model.paths import PathLike


def read_toml(path: PathLike, what: str) -> dict[str, Any]:
    text = read_text(path, what)
    try:
        return loads(text)
    except (ValueError, RecursionError) as error:
        stop = text[error.pos : error.pos + 3].partition("\n")[0] if isinstance(error, TOMLDecodeError) else ""
        found = f", at {stop!r}" if stop else ""
        raise InputError(f"the {what} {path} is not valid TOML: {error}{found}") from error


def inline(value: object) -> str:
    """Plain data as a TOML value on one line."""
    if isinstance(value, dict):
        keys = [key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else inline(key) for key in value]
        pairs = ", ".join(f"{key} = {inline(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
