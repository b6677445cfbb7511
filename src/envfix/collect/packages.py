"""Every distribution on the interpreter's sys.path, from its metadata."""

import json
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from packaging.utils import canonicalize_name

from envfix.formats.distinfo import read_headers
from envfix.model.interpreter import Interpreter
from envfix.model.packages import Origin, Package

_OFFICIAL_LABEL = re.compile(r"\+(cu\d+|cpu|rocm|xpu)")
_VENDOR_LABEL = re.compile(r"\+.*\bnv\d")
_VENDOR_STACK = re.compile(r"(pytorch-)?(torch(vision|audio|-tensorrt)?|triton)$")


def read_packages(python: Interpreter) -> tuple[Package, ...]:
    conda = _conda_records(python)
    folders: dict[str, str] = {}
    for entry in python.sys_path:
        folders.setdefault(os.path.realpath(entry), entry)  # lib64 is often a link to lib
    return tuple(package for folder in folders.values() for package in _in_folder(folder, conda))


def _in_folder(folder: str, conda: dict[str, list[str]]) -> Iterator[Package]:
    try:
        entries = sorted(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))
    except OSError:
        return
    # pip renames what it is replacing to start with a tilde.
    packages = [_read(folder, entry, conda) for entry in entries if not entry.startswith("~")]
    vendor_image = any(one.name == "torch" and _VENDOR_LABEL.search(one.version) for one in packages)
    for package in packages:
        yield replace(package, origin="vendor") if vendor_image and _VENDOR_STACK.match(package.name) else package


def _read(folder: str, entry: str, conda: dict[str, list[str]]) -> Package:
    path = os.path.join(folder, entry)
    is_wheel = entry.endswith(".dist-info")
    name, _, rest = entry.rpartition(".")[0].partition("-")
    try:
        headers = read_headers(path if os.path.isfile(path) else f"{path}/{'METADATA' if is_wheel else 'PKG-INFO'}")
    except OSError:
        headers = {}
    version = headers.get("version", [rest.partition("-")[0]])[0]
    package = Package(
        canonicalize_name(headers.get("name", [name])[0]),
        version,
        folder,
        entry,
        tuple(headers.get("requires-dist", ())) if headers and is_wheel else None,
    )
    return replace(package, origin=_origin(package, conda.get(version.partition("+")[0], ())))


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _origin(package: Package, conda_records: Collection[str]) -> Origin:
    installer = _text(f"{package.source}/INSTALLER").strip()
    # Some conda packages keep the INSTALLER of the pip that built them.
    if installer == "conda" or any(f"/{package.metadata}" in _text(record) for record in conda_records):
        return "conda"
    if _VENDOR_LABEL.search(package.version):
        return "vendor"
    if package.metadata.endswith(".egg-info") or installer in ("debian", "dpkg", "rpm"):
        return "local" if os.path.basename(package.location).endswith("-packages") else "editable"
    try:
        direct = json.loads(_text(f"{package.source}/direct_url.json") or "{}")
        if direct.get("dir_info", {}).get("editable"):
            return "editable"
    except (ValueError, AttributeError):
        direct = {}
    if _OFFICIAL_LABEL.search(package.version):
        return "index"
    # A published wheel stays one when it is installed by its path; only builders for the public tag theirs manylinux.
    by_hand = direct and "manylinux" not in _text(f"{package.source}/WHEEL")
    return "local" if by_hand or re.search(r"a0\+|\+git", package.version) else "index"


def _conda_records(python: Interpreter) -> dict[str, list[str]]:
    """conda-meta's files by the version in their name, since conda's names differ from PyPI's."""
    records: dict[str, list[str]] = {}
    for prefix in {python.prefix, python.base_prefix}:
        folder = os.path.join(prefix, "conda-meta")
        for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():
            if name.endswith(".json") and name.count("-") >= 2:
                records.setdefault(name.rsplit("-", 2)[1], []).append(os.path.join(folder, name))
    return records
