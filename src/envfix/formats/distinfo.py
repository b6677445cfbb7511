"""The metadata that an installer leaves beside a package."""

import csv
import io
import os
from typing import NamedTuple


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


def read_record(dist_info: str) -> list[RecordEntry]:
    with open(os.path.join(dist_info, "RECORD"), encoding="utf-8", errors="surrogateescape", newline="") as file:
        return parse_record(file.read())
