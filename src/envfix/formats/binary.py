"""Large binary files, read without loading them."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager

Bytes = bytes | mmap.mmap


@contextmanager
def mapped(path: str) -> Iterator[Bytes]:
    """The file's bytes; none where it is absent, empty or unreadable."""
    try:
        with open(path, "rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        yield b""
        return
    with data:
        yield data


def strings_starting(data: Bytes, start: bytes, longest: int = 4096) -> Iterator[bytes]:
    """Each run from `start` to the next NUL."""
    position = data.find(start, 0)
    while position >= 0:
        end = data.find(b"\0", position + len(start), position + longest)
        if end >= 0:
            yield data[position:end]
        position = data.find(start, max(end, position + 1))


def contents_of(path: str) -> bytes:
    """For small files and those of /proc, which cannot be mapped; none where the file is absent or unreadable."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
