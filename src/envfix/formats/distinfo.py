"""The metadata that an installer leaves beside a package."""

import base64
import csv
import io
import os
import re
from typing import NamedTuple

_LIBRARY = re.compile(r"\.so(\.\d+)*$")
# Each starts with a literal, which the regex engine skips to; a RECORD can have 10,000 lines.
_LIBRARY_ROW = re.compile(r"\.so(?:\.\d+)*,")
_MODULE_ROW = re.compile(r"\.py,")
_PROGRAM_ROW = re.compile(r"/bin/[\w-]+,")
_TOP_MODULE_ROW = re.compile(r"\n(?:\w+/__init__|\w+)\.py,")
_FIRST_MODULE_ROW = re.compile(r"\.py,[^,\n]*,[1-9]")


class RecordError(ValueError):
    """A RECORD that no installer would have written."""


class RecordEntry(NamedTuple):
    path: str
    """Relative to the folder that holds the dist-info."""
    digest: str
    """`sha256=...`, or empty."""
    size: int | None


def read_headers(path: str) -> dict[str, list[str]]:
    """The headers of METADATA, PKG-INFO or WHEEL by lower-case name, without reading the description after them."""
    headers: dict[str, list[str]] = {}
    with open(path, encoding="utf-8", errors="replace") as file:
        for line in file:
            if line == "\n":
                break
            if line[0] not in " \t":
                name, _, value = line.partition(":")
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


def record_text(dist_info: str) -> str:
    """Raises RecordError where it is empty or ends within a line."""
    with open(os.path.join(dist_info, "RECORD"), "rb") as file:
        text = file.read().decode("utf-8", "surrogateescape")
    if not text.endswith(("\n", ",,")):
        raise RecordError("it is cut short")
    return text


def read_record(dist_info: str) -> list[RecordEntry]:
    return parse_record(record_text(dist_info))


def is_library(path: str) -> bool:
    return _LIBRARY.search(path) is not None


def code_entries(text: str, *, every: bool) -> list[RecordEntry]:
    """The libraries, modules and programs in a RECORD; or only its libraries, top-level modules and first module."""
    if text.count(",") != 2 * text.count("\n") or "\0" in text:
        parse_record(text)
    text = f"\n{text}\n"
    patterns = (_LIBRARY_ROW, _MODULE_ROW, _PROGRAM_ROW) if every else (_LIBRARY_ROW, _TOP_MODULE_ROW)
    matches = [match for pattern in patterns for match in pattern.finditer(text)]
    matches += filter(None, [_FIRST_MODULE_ROW.search(text)])
    starts = dict.fromkeys(text.rfind("\n", 0, match.end()) + 1 for match in matches)
    lines = (text[start : text.find("\n", start)] for start in starts)
    return parse_record("\n".join(line for line in lines if '"' not in line))


def has_digest(path: str, digest: str) -> bool | None:
    """None where the file or the digest cannot be read."""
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
