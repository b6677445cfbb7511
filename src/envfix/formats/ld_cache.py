"""glibc's /etc/ld.so.cache."""

import os
import struct

_MAGIC = b"glibc-ld.so.cache1.1"
_ENTRY = struct.Struct("<4xII4xQ")
_HEADER_SIZE = 48


def parse_ld_cache(data: bytes) -> dict[str, list[str]]:
    """The paths for each soname, best first. Copies tuned for one kind of CPU are left out."""
    start = data.find(_MAGIC)
    if start < 0 or len(data) < start + _HEADER_SIZE:
        return {}
    first = start + _HEADER_SIZE
    count = min(struct.unpack_from("<I", data, start + len(_MAGIC))[0], (len(data) - first) // _ENTRY.size)
    index: dict[str, list[str]] = {}
    for name, path, tuned in _ENTRY.iter_unpack(data[first : first + count * _ENTRY.size]):
        if not tuned:
            index.setdefault(_string(data, start + name), []).append(_string(data, start + path))
    return index


def _string(data: bytes, offset: int) -> str:
    return os.fsdecode(data[offset : max(data.find(b"\0", offset), 0)])
