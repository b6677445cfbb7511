"""Wheels that were installed for another Python or platform, as by `pip install --target` or by copying a folder."""

import platform
import re

from envfix.collect.binaries import TAGGED, libraries_of
from envfix.formats.binary import contents_of
from envfix.model.interpreter import Interpreter
from envfix.model.packages import Package

_TAG = re.compile(r"^Tag: [\w.]+-(cp3\d+t?)\w*-([\w.]+)", re.M)


def built_for_another(package: Package, python: Interpreter) -> str:
    """What it is for, such as "Python 3.10", if none of its extension modules can load here; otherwise empty.

    The tag and the modules must agree: some wheels are tagged wrongly, and some carry modules for many Pythons.
    """
    tags = _TAG.findall(contents_of(f"{package.source}/WHEEL").decode(errors="replace"))
    machine = platform.machine()
    if not tags or any(abi == python.abi and f"linux_{machine}" in _without_libc(system) for abi, system in tags):
        return ""
    modules = [match for path in libraries_of(package) if (match := TAGGED.search(path))]
    own = f"cpython-{python.abi.removeprefix('cp')}-{machine}-linux"
    if not modules or any(module[1] == "abi3" or module[1].startswith(own) for module in modules):
        return ""
    abi, system = tags[0]
    return system.partition(".")[0] if abi == python.abi else f"Python 3.{abi.removeprefix('cp3')}"


def _without_libc(system: str) -> str:
    return re.sub(r"linux(\d+|_\d+_\d+)", "linux", system)
