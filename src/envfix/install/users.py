"""Processes on this host that run from an environment."""

import os

from envfix.formats.binary import contents_of
from envfix.model.interpreter import Interpreter


def processes_using(python: Interpreter) -> list[int]:
    """Those started by its interpreter or a script of it, or that have one of its libraries mapped.

    What they have loaded stays valid through a swap, but what they import later is from the new files.
    """
    scripts = os.fsencode(f"{python.scheme['scripts']}/")
    sites = [os.fsencode(f"{os.path.realpath(site)}/") for site in python.site_folders]
    own_prefix = python.prefix != python.base_prefix
    users = []
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        started_here = own_prefix and contents_of(f"/proc/{pid}/cmdline").startswith(scripts)
        maps = b"" if started_here else contents_of(f"/proc/{pid}/maps")
        if pid != os.getpid() and (started_here or any(site in maps for site in sites)):
            users.append(pid)
    return sorted(users)
