"""Constants that a library holds and does not export. Read in blocks, so that a large one costs no memory."""

import struct
from collections.abc import Iterator

from envfix.formats.elf import Elf, ElfError, opened

_BLOCK = 24 << 16  # a whole number of symbols


def _blocks(elf: Elf, section: str, overlap: int = 0) -> Iterator[tuple[int, bytes]]:
    start, size = elf.sections.get(section, (0, 0))
    with opened(elf.path) as file:
        for at in range(0, size, _BLOCK):
            yield at, file.read(start + at, min(_BLOCK + overlap, size - at))


def _find(elf: Elf, section: str, text: bytes) -> int | None:
    found = (at + block.find(text) for at, block in _blocks(elf, section, len(text)) if text in block)
    return next(found, None)


def holds_text(elf: Elf, text: bytes) -> bool:
    if ".rodata" not in elf.sections:
        raise ElfError("it has no table of sections")
    return _find(elf, ".rodata", text) is not None


def local_constant(elf: Elf, symbol: bytes, size: int) -> bytes | None:
    """None where the file has no such symbol, or is stripped."""
    name = _find(elf, ".strtab", symbol + b"\0")
    for _, block in _blocks(elf, ".symtab") if name is not None else ():
        for at, section, address in struct.iter_unpack("<I2xHQ8x", block[: len(block) // 24 * 24]):
            if at == name and section:
                with opened(elf.path) as file:
                    (headers,) = file.unpack("<40xQ", 0)
                    start, offset = file.unpack("<16xQQ", headers + section * 64)
                    return file.read(offset + address - start, size)
    return None
