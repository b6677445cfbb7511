"""Looking into the dicts and lists that a TOML or YAML file was parsed to, whatever shape they turn out to have."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from envfix.model.errors import InputError
from envfix.model.paths import PathLike


def mapping_at(data: object, *keys: str) -> Mapping[Any, Any]:
    """The mapping under these keys; an empty one where there is none."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def list_at(data: object, key: str) -> list[Any]:
    found = mapping_at(data).get(key)
    return found if isinstance(found, list) else []


@contextmanager
def refusing_wrong_shape(path: PathLike, *also: type[Exception]) -> Iterator[None]:
    """Turn what a missing key or a value of the wrong type raises, and the errors in `also`, into an `InputError`."""
    caught: tuple[type[Exception], ...] = (AttributeError, KeyError, TypeError, *also)
    try:
        yield
    except caught as error:
        raise InputError(f"{path} has a missing key or a value of the wrong type: {error}") from error
