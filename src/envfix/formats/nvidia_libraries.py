"""What NVIDIA's libraries say about themselves."""

import os
import re

from packaging.version import Version

from envfix.formats.elf import Elf, opened
from envfix.model.libraries import stem

_BANNERS = {
    "nccl": re.compile(rb"NCCL version (\d{1,3}\.\d{1,3}\.\d{1,3})[\w.-]*(?:\+cuda(\d{1,3}\.\d{1,3}))?"),
    "nvshmem": re.compile(rb"NVSHMEM v(\d{1,3}\.\d{1,3}\.\d{1,3})()"),
}
_CUDNN_CONSTANTS = (b"cudnn_graph_version", b"cudnn_ops_infer_version")
_MOST_TEXT = 8 << 20
# Size proves nothing, since WSL's real ones are small too. A stub of libcuda that was copied shows by its error code.
_LARGEST_STUB = 1 << 20
_STUB_WORDS = re.compile(rb"stub library")


def versions_in(elf: Elf, soname: str) -> tuple[Version | None, Version | None]:
    """Its own version, and that of the toolkit that built it."""
    if banner := _BANNERS.get(stem(soname)):
        start, size = elf.sections.get(".rodata", (0, elf.size))
        with opened(elf.path) as file:
            match = banner.search(file.read(start, min(size, _MOST_TEXT)))
        if match:
            return Version(match[1].decode()), Version(match[2].decode()) if match[2] else None
    for name in _CUDNN_CONSTANTS if stem(soname) == "cudnn" else ():
        if (value := elf.value(name, 3)) and soname.endswith(f".{value[2]}"):
            return Version(f"{value[2]}.{value[1]}.{value[0]}"), None
    target = os.path.realpath(elf.path) if os.path.islink(elf.path) else elf.path
    number = re.search(r"\.so\.(\d{1,5}(?:\.\d{1,5}){1,3})$", target, re.ASCII)
    return Version(number[1]) if number else None, None


def is_stub(elf: Elf) -> bool:
    if elf.size > _LARGEST_STUB:
        return False
    if os.path.basename(os.path.dirname(os.path.realpath(elf.path))) == "stubs":
        return True
    with opened(elf.path) as file:
        return _STUB_WORDS.search(file.read(0, elf.size)) is not None
