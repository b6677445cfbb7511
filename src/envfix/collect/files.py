"""The installed files, against what the installers recorded."""

import os
import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from envfix.collect.reading import Reading
from envfix.collect.records import audit_folder
from envfix.collect.shadows import read_shadows
from envfix.collect.sysfs import names_in
from envfix.model.files import CondaClaim, Damage, FileAudit, Leftover
from envfix.model.packages import Package

# pip keeps the length of the name, and overwrites its start with a tilde and these characters.
_STASHED = re.compile(r"~[-~.=%\d]*[\w.+-]*")
_CONDA_AFFIX = re.compile(r"^(py-?|python-)|-(base|core|python)$")
_CONDA_METADATA = re.compile(r'site-packages/([^/"-]+)-[^/"]+\.(?:dist|egg)-info')


def read_files(reading: Reading) -> FileAudit:
    return FileAudit(
        tuple(_damage(reading)),
        tuple(filter(None, map(_leftover, reading.python.site_folders))),
        tuple(_conda_claims(reading)),
        tuple(read_shadows(reading)),
    )


def _damage(reading: Reading) -> Iterator[Damage]:
    """Conda, vendors and system packagers rewrite files after the RECORD is made, so theirs prove nothing."""
    folders: dict[str, list[Package]] = {}
    for package in reading.env.packages or ():
        if package.metadata.endswith(".dist-info"):
            folders.setdefault(package.location, []).append(package)
    for packages in folders.values():
        audited = [
            one for one in packages if one.origin in ("index", "local") and reading.env.installed[one.name] is one
        ]
        if audited:
            yield from audit_folder(packages, audited, reading.matrix)


def _leftover(site: str) -> Leftover | None:
    """NVIDIA's wheels share one folder, so pip renames theirs inside it."""
    folders = ["", "nvidia/", *(f"nvidia/{name}/" for name in names_in(f"{site}/nvidia") if not name.startswith("~"))]
    paths = [folder + name for folder in folders for name in names_in(f"{site}/{folder}") if _STASHED.fullmatch(name)]
    return Leftover(site, tuple(paths)) if paths else None


def _conda_claims(reading: Reading) -> Iterator[CondaClaim]:
    """Conda's names differ from PyPI's, so a likely name is confirmed by the metadata that the record lists."""
    folder = os.path.join(reading.python.prefix, "conda-meta")
    for filename in names_in(folder):
        if not filename.endswith(".json") or filename.count("-") < 2:
            continue
        name, version, _ = filename.rsplit("-", 2)
        spelled = canonicalize_name(name)
        package = reading.env.installed.get(spelled) or reading.env.installed.get(_CONDA_AFFIX.sub("", spelled))
        if package is None or package.origin == "conda" or not reading.python.owns(package.location):
            continue
        try:
            with open(os.path.join(folder, filename), encoding="utf-8", errors="replace") as file:
                listed = set(_CONDA_METADATA.findall(file.read()))
        except OSError:
            continue
        if any(canonicalize_name(one) == package.name for one in listed):
            yield CondaClaim(package.name, name, version, os.path.join(folder, filename))
