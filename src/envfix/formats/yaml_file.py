"""YAML as plain data, within limits. Every scalar but null is text that knows its line, so `3.10` stays `3.10`."""

from typing import TYPE_CHECKING, Any

import yaml

from envfix.model.errors import InputError
from envfix.model.paths import PathLike
from envfix.model.text import excerpt

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader
else:
    from yaml import CSafeLoader as SafeLoader

DEPTH_LIMIT = 64
VALUE_LIMIT = 500_000
"""An alias counts for all the values that it stands for, and a long text for one in 64 characters."""


class Scalar(str):
    line: int = 0
    """That of its first character."""


class _Loader(SafeLoader):
    """The safe loader, with no type for scalars."""


def _scalar(_loader: Any, node: Any) -> Scalar:
    scalar = Scalar(node.value if isinstance(node, yaml.ScalarNode) else "")
    scalar.line = node.start_mark.line + (2 if getattr(node, "style", None) in ("|", ">") else 1)
    return scalar


for _tag in ("str", "int", "float", "bool", "timestamp", "binary", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _scalar)


def load_documents(text: str, path: PathLike) -> list[Any]:
    """The documents that are not empty."""
    try:
        _require_within_limits(text, path)
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, path) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from error


def _syntax_error(error: yaml.MarkedYAMLError, text: str, path: PathLike) -> InputError:
    lines = text.split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    hint = "indent with spaces, not tabs" if lines[index].lstrip(" ").startswith("\t") else ""
    return InputError(
        f"{path}, line {index + 1} is not valid YAML ({error.problem}): {excerpt(lines[index], 60)!r}", hint
    )


def _require_within_limits(text: str, path: PathLike) -> None:
    """Measure the data from the parser's events, before any of it is built."""
    values = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = VALUE_LIMIT  # an alias within its own anchor has no end
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 64
            values += sizes[event.anchor]
        if len(opened) > DEPTH_LIMIT:
            raise InputError(f"{path} is nested more than {DEPTH_LIMIT} levels deep, which is the limit")
        if values > VALUE_LIMIT:
            raise InputError(f"{path} holds more than {VALUE_LIMIT:,} values with its aliases, which is the limit")


def place_of(value: object, path: PathLike) -> str:
    return f"{path}, line {value.line}" if isinstance(value, Scalar) else str(path)
