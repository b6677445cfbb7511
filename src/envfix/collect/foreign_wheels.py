"""Wheels that were installed for another Python or platform, as by `pip install --target` or by copying a folder."""

import platform
import re

from envfix.formats.distinfo import metadata_text
from envfix.model.interpreter import Interpreter
from envfix.model.packages import Package

_TAG = re.compile(r"^Tag: [\w.]+-(cp3\d+t?|abi3)\w*-([\w.]+)", re.M)
_MODULE = re.compile(r"\.(cpython-[\w-]+|abi3)\.so,|\.pyd,")


def built_for_another(package: Package, python: Interpreter) -> str:
    """What it is for, such as "Python 3.10", if none of its extension modules can load on this glibc host, or else "".

    The tag and the modules must agree: some wheels are tagged wrongly, and some carry modules for many Pythons.
    """
    tags = _TAG.findall(metadata_text(package, "WHEEL"))
    own_system = [abi for abi, systems in tags if any(map(_is_this_system, systems.split(".")))]
    if not tags or {python.abi, "abi3"} & set(own_system):
        return ""
    suffixes = set(_MODULE.findall(metadata_text(package, "RECORD")))
    own = f"cpython-{python.abi.removeprefix('cp')}-{platform.machine()}-linux-gnu"
    if not suffixes or own in suffixes or (own_system and "abi3" in suffixes):
        return ""
    return f"Python 3.{own_system[0].removeprefix('cp3')}" if own_system else str(tags[0][1].partition(".")[0])


def _is_this_system(tag: str) -> bool:
    return tag == "any" or (tag.startswith(("linux_", "manylinux")) and tag.endswith(f"_{platform.machine()}"))
