"""The metadata that an installer leaves beside a package."""

import base64
import csv
import io
import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from envfix.formats.binary import contents_of
from envfix.model.packages import Package

_LIBRARY = re.compile(r"\.so(\.\d+)*$")
# Each starts with a literal, which the regex engine skips to; a RECORD can have 10,000 lines.
_LIBRARY_ROW = re.compile(r"\.so(?:\.\d+)*,")
_MODULE_ROW = re.compile(r"\.py,")
_PROGRAM_ROW = re.compile(r"/bin/[\w-]+,")
_FIRST_MODULE_ROW = re.compile(r"\.py,[^,\n]*,[1-9]")
_SHORT_RECORD = 1 << 14
_BLANK_LINE = re.compile(rb"\n\r?\n")
_HEADER = re.compile(r"\n(name|version|requires-dist):(.*)", re.I)


class RecordError(ValueError):
    """A RECORD that no installer would have written."""


class RecordEntry(NamedTuple):
    path: str
    """Relative to the folder that holds the dist-info."""
    digest: str
    """`sha256=...`, or empty."""
    size: int | None


def read_headers(path: str) -> dict[str, list[str]]:
    """The name, version and requirements in METADATA or PKG-INFO, by their headers in lower case."""
    data = b"\n"
    with open(path, "rb", buffering=0) as file:
        while not (end := _BLANK_LINE.search(data)) and (block := file.read(max(len(data), 1 << 14))):
            data += block
    headers: dict[str, list[str]] = {}
    for name, value in _HEADER.findall(data[: end.start() if end else None].decode(errors="replace")):
        headers.setdefault(name.lower(), []).append(value.strip())
    return headers


def parse_record(text: str) -> list[RecordEntry]:
    try:
        rows = list(csv.reader(io.StringIO(text, newline="")))
    except csv.Error as error:
        raise RecordError(str(error)) from error
    entries = []
    for number, row in enumerate(rows, 1):
        if not row:
            continue
        sized = len(row) == 3 and row[2].isascii() and row[2].isdigit() and len(row[2]) < 20
        if len(row) != 3 or not row[0] or "\0" in row[0] or (row[2] and not sized):
            raise RecordError(f"line {number} is not a path, a hash and a size")
        entries.append(RecordEntry(row[0], row[1], int(row[2]) if sized else None))
    return entries


def metadata_text(package: Package, file: str) -> str:
    """A file of the package's metadata, such as WHEEL; empty where it cannot be read."""
    return contents_of(f"{package.source}/{file}").decode(errors="replace") if package.source else ""


def record_text(dist_info: str) -> str:
    """Read a package's RECORD. Raises RecordError where it is empty or ends within a line."""
    with open(os.path.join(dist_info, "RECORD"), "rb", buffering=0) as file:
        text = file.read().decode("utf-8", "surrogateescape")
    if not text.endswith(("\n", ",,")):
        raise RecordError("it is cut short")
    return text


def read_record(dist_info: str) -> list[RecordEntry]:
    return parse_record(record_text(dist_info))


def is_library(path: str) -> bool:
    return _LIBRARY.search(path) is not None


def key_entries(text: str, name: str) -> list[RecordEntry]:
    """A sample that is cheap to take: the libraries, the first and last modules, their packages and `name`."""
    if len(text) < _SHORT_RECORD or "\0" in text:
        _require_rows(text)
    first = _FIRST_MODULE_ROW.search(text)
    modules = [place for place in (first.start() if first else -1, text.rfind(".py,")) if place >= 0]
    tops = {text[_line_start(text, place) : place].partition("/")[0] for place in modules} | {name}
    places = [match.start() for match in _LIBRARY_ROW.finditer(text)] + modules
    places += filter(None, (text.find(f"\n{top}/__init__.py,") + 1 for top in sorted(tops)))
    return _entries_at(text, places)


def module_entries(text: str, wanted: Callable[[str], bool] = bool) -> list[RecordEntry]:
    """The modules and bundled programs whose paths are `wanted`."""
    _require_rows(text)
    commas = [match.end() - 1 for pattern in (_MODULE_ROW, _PROGRAM_ROW) for match in pattern.finditer(text)]
    return _entries_at(text, [comma for comma in commas if wanted(text[_line_start(text, comma) : comma])])


def _require_rows(text: str) -> None:
    if text.count(",") != 2 * text.count("\n") or "\0" in text:
        parse_record(text)


def _line_start(text: str, place: int) -> int:
    return text.rfind("\n", 0, place) + 1


def _entries_at(text: str, places: Iterable[int]) -> list[RecordEntry]:
    starts = dict.fromkeys(_line_start(text, place) for place in places)
    lines = (text[start : text.find("\n", start) + 1 or None] for start in starts)
    return parse_record("\n".join(line for line in lines if '"' not in line))


def has_digest(path: str, digest: str) -> bool | None:
    """Whether the file has the recorded digest; None where either cannot be read."""
    import hashlib

    algorithm, _, expected = digest.partition("=")
    if algorithm not in ("sha256", "sha384", "sha512"):
        return None
    hasher = hashlib.new(algorithm)
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                hasher.update(block)
    except OSError:
        return None
    # Some build tools write hexadecimal, or keep the padding.
    return expected.rstrip("=") in (base64.urlsafe_b64encode(hasher.digest()).decode().rstrip("="), hasher.hexdigest())
