"""Network interfaces, from the call that NCCL and Gloo use: /sys may show another namespace's, and has no addresses."""

import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_uint, c_ushort, c_void_p
from dataclasses import replace
from typing import Literal

from envfix.collect.sysfs import SystemFiles
from envfix.model.network import Interface

_FAMILIES: dict[int, Literal["AF_INET", "AF_INET6"]] = {2: "AF_INET", 10: "AF_INET6"}
_LOOPBACK, _RUNNING = 0x8, 0x40


class _Entry(ctypes.Structure):
    """The start of `struct ifaddrs`; every socket address starts with its family."""

    _fields_ = (("next", c_void_p), ("name", c_char_p), ("flags", c_uint), ("family", POINTER(c_ushort)))


def read_interfaces(files: SystemFiles) -> tuple[Interface, ...] | None:
    libc, first = ctypes.CDLL(None), c_void_p()
    if libc.getifaddrs(byref(first)):
        return None
    found: dict[str, Interface] = {}
    try:
        # NCCL takes the first with an address, and those come after the links themselves.
        for entry in sorted(_entries(first.value), key=lambda entry: _family(entry) is None):
            name, family = entry.name.decode(errors="replace"), _family(entry)
            if name not in found:
                mtu = files.read(f"/sys/class/net/{name}/mtu") or ""
                running, loopback = bool(entry.flags & _RUNNING), bool(entry.flags & _LOOPBACK)
                found[name] = Interface(name, running, loopback, mtu=int(mtu) if mtu.isdecimal() else None)
            if family and family not in found[name].families:
                found[name] = replace(found[name], families=(*found[name].families, family))
    finally:
        libc.freeifaddrs(first)
    return tuple(found.values())


def _entries(address: int | None) -> Iterator[_Entry]:
    while address:
        entry = _Entry.from_address(address)
        yield entry
        address = entry.next


def _family(entry: _Entry) -> Literal["AF_INET", "AF_INET6"] | None:
    return _FAMILIES.get(entry.family[0]) if entry.family else None
