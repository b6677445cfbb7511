"""Processes on this host that run from an environment."""

import os

from envfix.model.interpreter import Interpreter


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def processes_using(python: Interpreter) -> list[int]:
    """Those started by its interpreter or a script of it, or that have one of its libraries mapped.

    What they have loaded stays valid through a swap, but what they import later is from the new files.
    """
    scripts = os.fsencode(f"{python.scheme['scripts']}/")
    sites = [os.fsencode(f"{os.path.realpath(site)}/") for site in python.site_folders]
    own_prefix = python.prefix != python.base_prefix
    users = []
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        started_here = own_prefix and _read(f"/proc/{pid}/cmdline").startswith(scripts)
        maps = b"" if started_here else _read(f"/proc/{pid}/maps")
        if pid != os.getpid() and (started_here or any(site in maps for site in sites)):
            users.append(pid)
    return sorted(users)
