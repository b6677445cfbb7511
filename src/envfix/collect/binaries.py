"""Which shared libraries each installed package has."""

import json
import os
import re
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote, urlsplit

from envfix.model.packages import Package
from envfix.model.snapshot import Snapshot

_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_RECORDED = re.compile(rb"\.so(?:\.\d+)*(?=\"?,)")


class Binaries:
    def __init__(self, env: Snapshot) -> None:
        self._env = env
        # torch's are found by following it, and its RECORD is the longest.
        self.of = {name: list(_libraries(one)) for name, one in env.installed.items() if name != "torch"}

    @cached_property
    def _owners(self) -> dict[str, str]:
        pinned_last = sorted(self.of, key=lambda name: name in self._env.torch_pins)
        return {path: name for name in pinned_last for path in self.of[name]}

    def owner(self, path: str) -> str | None:
        torch = self._env.torch
        return "torch" if torch and path.startswith(f"{torch.path}/") else self._owners.get(path)

    def named(self, filename: str) -> list[str]:
        return [path for path in self._owners if path.endswith(f"/{filename}") and os.path.exists(path)]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def top_level(package: Package) -> list[str]:
    names = _read(f"{package.source}/top_level.txt").decode(errors="replace").split()
    return [name for name in names if name.isidentifier()] or [package.name.replace("-", "_")]


def _libraries(package: Package) -> Iterator[str]:
    record = _read(f"{package.source}/RECORD")
    for match in _RECORDED.finditer(record):
        path = record[record.rfind(b"\n", 0, match.start()) + 1 : match.end()].lstrip(b'"')
        if b"\0" not in path:
            yield os.path.normpath(os.path.join(package.location, os.fsdecode(path)))
    if package.origin == "editable" or not record:
        for root in import_roots(package):
            yield from _built_in(root, top_level(package))


def import_roots(package: Package) -> list[str]:
    """The folders that may hold its top-level modules."""
    if package.origin != "editable" or not package.metadata.endswith(".dist-info"):
        return [package.location]
    try:
        source = unquote(urlsplit(json.loads(_read(f"{package.source}/direct_url.json"))["url"]).path)
    except (ValueError, LookupError, TypeError, AttributeError):
        return [package.location]
    return [package.location, *(root for root in (source, f"{source}/src", f"{source}/python") if os.path.isdir(root))]


def _built_in(root: str, modules: list[str]) -> Iterator[str]:
    try:
        beside = os.listdir(root)
    except OSError:
        return
    yield from (f"{root}/{name}" for name in beside if name.endswith(".so") and name.partition(".")[0] in modules)
    for module in modules:
        for folder, folders, files in os.walk(f"{root}/{module}"):
            folders[:] = [name for name in folders if name.isidentifier() and name not in ("__pycache__", "build")]
            yield from (f"{folder}/{name}" for name in files if _LIBRARY.search(name))
