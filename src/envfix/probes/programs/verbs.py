"""Loads what NCCL loads to reach a network: libibverbs, and a plugin. It opens no device."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_void_p


def main(libraries: list[str], plugins: list[str]) -> dict[str, object]:
    return {"verbs": list_devices(libraries), "plugin": any(map(is_found, plugins))}


def list_devices(libraries: list[str]) -> dict[str, object]:
    reason = ""
    for name in libraries:
        try:
            verbs = ctypes.CDLL(name)
        except OSError as error:
            reason = str(error)
            continue
        verbs.ibv_get_device_list.restype = POINTER(c_void_p)
        verbs.ibv_get_device_name.restype = c_char_p
        count = c_int()
        devices = verbs.ibv_get_device_list(byref(count))
        names = [verbs.ibv_get_device_name(c_void_p(device)) for device in (devices[: count.value] if devices else ())]
        return {"devices": [name.decode(errors="replace") for name in names]}
    return {"error": reason}


def is_found(plugin: str) -> bool:
    """A plugin that lacks a library here counts, because torch may have loaded that library by then."""
    try:
        ctypes.CDLL(plugin)
    except OSError as error:
        return not str(error).startswith(f"{plugin}: cannot open")
    return True
