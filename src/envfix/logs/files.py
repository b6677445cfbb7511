"""Files, folders and stdin as blocks of UTF-8."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import os
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, cast

from envfix.model.errors import InputError
from envfix.model.paths import PathLike

BLOCK = 1 << 20
STDIN = "-"
_TEXT = bytes([*b"\x07\x08\t\n\x0b\x0c\r\x1b", *range(32, 256)])


class NotTextError(InputError):
    """Empty or binary, which among several files is no reason to stop."""


class UnreadableError(InputError):
    """Damaged or forbidden. What came before the damage has been read."""


def log_files(paths: Iterable[PathLike]) -> list[str]:
    """The paths, with each folder replaced by the regular files under it that are not hidden."""
    found: list[str] = []
    for path in (os.fspath(given) for given in paths):
        if path == STDIN or not os.path.isdir(path):
            found.append(path)
            continue
        before = len(found)
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            visible = (os.path.join(folder, name) for name in sorted(names) if not name.startswith("."))
            found += filter(os.path.isfile, visible)
        if len(found) == before:
            raise InputError(f"the folder {path} holds no logs")
    return list(dict.fromkeys(found))


def name_of(path: str) -> str:
    return "stdin" if path == STDIN else path


def read_blocks(path: str) -> Iterator[bytes]:
    name = name_of(path)
    try:
        with ExitStack() as stack:
            if path == STDIN and sys.stdin is None:
                raise InputError("stdin is closed")
            file = sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
            if _is_device(file) and not cast(io.BufferedReader, file).peek(1).strip(b"\0"):  # it may never end
                raise NotTextError(f"the log {name} is empty: it is a device that gives no text")
            yield from _as_utf8(_chunks(_unpacked(cast(io.BufferedReader, file))), name)
    except (OSError, zlib.error, lzma.LZMAError) as error:
        failure = InputError if isinstance(error, FileNotFoundError) else UnreadableError
        raise failure(f"cannot read the log {name}: {getattr(error, 'strerror', None) or error}") from error


def _is_device(file: IO[bytes]) -> bool:
    try:
        return stat.S_ISCHR(os.fstat(file.fileno()).st_mode)
    except io.UnsupportedOperation:  # a caller's own stdin
        return False


def _unpacked(file: io.BufferedReader) -> IO[bytes]:
    start = file.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    if start.startswith(b"\xfd7zXZ"):
        return lzma.LZMAFile(file)
    return bz2.BZ2File(file) if start.startswith(b"BZh") and start[4:10] == b"1AY&SY" else file


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    """A killed job leaves its archive cut short, and what comes before a cut or damage is still its log."""
    gathered = bytearray()
    try:
        while piece := cast(io.BufferedReader, file).read1(BLOCK):
            if not gathered and len(piece) == BLOCK:
                yield piece
                continue
            gathered += piece
            if len(gathered) >= BLOCK:
                yield bytes(gathered)
                gathered.clear()
    except EOFError:
        pass
    except (OSError, zlib.error, lzma.LZMAError):
        if gathered:
            yield bytes(gathered)
        raise
    if gathered:
        yield bytes(gathered)


def _first_block(chunks: Iterator[bytes]) -> bytes:
    """Skip the hole of zeros that starts a log which was truncated while its job kept writing."""
    has_hole = False
    for chunk in chunks:
        has_hole = has_hole or chunk.startswith(bytes(4))
        if chunk.strip(b"\0 \t\r\n"):
            return chunk.lstrip(b"\0") if has_hole else chunk
    return b""


def _is_garbled(text: str) -> bool:
    """Whether over a twentieth is undecodable or no character at all, as when binary data is read as UTF-16 or -32."""
    unusual = [char for char in text if not (char.isascii() or char.isspace())]
    garbled = [char for char in unusual if char == "\ufffd" or not char.isprintable()]
    return len(garbled) > len(text) / 20


def _as_utf8(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    first = _first_block(chunks)
    encoding = json.detect_encoding(first)
    decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)("replace")
    garbled = False
    if decoder:
        text = decoder.decode(first)
        first, garbled = text.encode(errors="replace"), encoding != "utf-8-sig" and _is_garbled(text[:8192])
    sample = first.lstrip(b"\0 \t\r\n")[:8192].replace(b"\0", b"")
    if not sample:
        raise NotTextError(f"the log {name} is empty", "most errors go to stderr: capture it too, with 2>&1")
    has_controls = len(sample.translate(None, _TEXT)) > len(sample) / 20
    if garbled or has_controls or sample.startswith((b"\x7fELF", b"PK\x03\x04")):
        raise NotTextError(f"{name} is binary, not a log", "give text, which may be packed with gzip, bzip2 or xz")
    yield first
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="replace") if decoder else chunk
