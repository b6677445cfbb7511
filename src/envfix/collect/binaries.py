"""Which shared libraries each installed package has."""

import json
import os
import re
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote, urlsplit

from envfix.formats.binary import contents_of
from envfix.formats.distinfo import is_library, metadata_text
from envfix.model.packages import Package
from envfix.model.snapshot import Snapshot
from envfix.model.text import without_credentials

TAGGED = re.compile(r"\.(cpython-(\d+t?)[\w-]*|abi3)\.so$")
"""How the file name of an extension module ends."""
_RECORDED = re.compile(rb"\.so(?:\.\d+)*(?=\"?,)")


class Binaries:
    """The shared libraries of the installed packages. `of` maps a package's name to their paths."""

    def __init__(self, env: Snapshot) -> None:
        self._env = env
        # torch's are found by following it, and its RECORD is the longest.
        self.of = {name: list(libraries_of(package)) for name, package in env.installed.items() if name != "torch"}

    @cached_property
    def _owners(self) -> dict[str, str]:
        pinned_last = sorted(self.of, key=lambda name: name in self._env.torch_pins)
        return {path: name for name in pinned_last for path in self.of[name]}

    def owner(self, path: str) -> str | None:
        torch = self._env.torch
        return "torch" if torch and path.startswith(f"{torch.path}/") else self._owners.get(path)

    def named(self, filename: str) -> list[str]:
        """The existing paths of every packaged library with this file name."""
        return [path for path in self._owners if path.endswith(f"/{filename}") and os.path.exists(path)]


def _top_level(package: Package) -> list[str]:
    names = metadata_text(package, "top_level.txt").split()
    return [name for name in names if name.isidentifier()] or [package.name.replace("-", "_")]


def libraries_of(package: Package) -> Iterator[str]:
    record = contents_of(f"{package.source}/RECORD")
    for match in _RECORDED.finditer(record):
        path = record[record.rfind(b"\n", 0, match.start()) + 1 : match.end()].lstrip(b'"')
        if b"\0" not in path:
            yield os.path.normpath(os.path.join(package.location, os.fsdecode(path)))
    if package.origin == "editable" or not record:
        for root in import_roots(package):
            yield from _built_in(root, _top_level(package))


def import_roots(package: Package) -> list[str]:
    """The folders that may hold a package's top-level modules."""
    if package.origin != "editable" or not package.metadata.endswith(".dist-info"):
        return [package.location]
    source = source_of(package)
    return [package.location, *((source, f"{source}/src", f"{source}/python") if source else ())]


def source_of(package: Package) -> str | None:
    """The folder or repository that a package was built from, in the form that an installer takes."""
    try:
        direct = json.loads(contents_of(f"{package.source}/direct_url.json"))
        if "vcs_info" in direct:
            return without_credentials(f"{direct['vcs_info']['vcs']}+{direct['url']}@{direct['vcs_info']['commit_id']}")
        folder = unquote(urlsplit(direct["url"]).path)
        return folder if "dir_info" in direct and os.path.isdir(folder) else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return package.location if package.origin == "editable" and package.metadata.endswith(".egg-info") else None


def modules_of(package: Package, libraries: list[str]) -> tuple[str, ...]:
    """The outermost real packages around its libraries; an extension module in none stands for itself."""
    modules: dict[str, None] = {}
    for root in import_roots(package) if libraries else ():
        paths = [path[len(root) + 1 :] for path in libraries if path.startswith(f"{root}/")]
        for folder, path in {os.path.dirname(path) or path: path for path in paths}.items():
            parts = folder.split("/")
            prefixes = ("/".join(parts[:length]) for length in range(1, len(parts) + 1))
            outermost = next((prefix for prefix in prefixes if os.path.isfile(f"{root}/{prefix}/__init__.py")), None)
            if outermost or TAGGED.search(path):
                modules[(outermost or TAGGED.sub("", path)).replace("/", ".")] = None
    return tuple(name for name in modules if all(part.isidentifier() for part in name.split(".")))


def _built_in(root: str, modules: list[str]) -> Iterator[str]:
    """The libraries under `root` that belong to these top-level modules, for a package whose RECORD omits them."""
    try:
        beside = os.listdir(root)
    except OSError:
        return
    yield from (f"{root}/{name}" for name in beside if name.endswith(".so") and name.partition(".")[0] in modules)
    for module in modules:
        for folder, folders, files in os.walk(f"{root}/{module}"):
            folders[:] = [name for name in folders if name.isidentifier() and name not in ("__pycache__", "build")]
            yield from (f"{folder}/{name}" for name in files if is_library(name))
