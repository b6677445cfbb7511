"""The installed files, against what the installers recorded."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.utils import canonicalize_name

from envfix.collect.foreign_wheels import built_for_another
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
    """Audit what pip or uv installed. Conda, vendors and system packagers rewrite files after the RECORD is made."""
    folders: dict[str, list[Package]] = {}
    for package in reading.env.packages or ():
        if package.metadata.endswith(".dist-info"):
            folders.setdefault(package.location, []).append(package)
    for packages in folders.values():
        audited = [
            package
            for package in packages
            if package.origin in ("index", "local") and reading.env.installed[package.name] is package
        ]
        if not audited:
            continue
        found = {damage.package: damage for damage in audit_folder(packages, audited, reading.matrix)}
        for package in audited if reading.env.host.glibc else ():
            if other := built_for_another(package, reading.python):
                damage = found.get(package.name) or Damage(package.name, package.location)
                found[package.name] = replace(damage, built_for=other)
        yield from found.values()


def _leftover(site: str) -> Leftover | None:
    """What an interrupted pip left in a site folder. NVIDIA's wheels share one folder, so that is searched too."""
    folders = ["", "nvidia/", *(f"nvidia/{name}/" for name in names_in(f"{site}/nvidia") if not name.startswith("~"))]
    paths = [folder + name for folder in folders for name in names_in(f"{site}/{folder}") if _STASHED.fullmatch(name)]
    return Leftover(site, tuple(paths)) if paths else None


def _conda_claims(reading: Reading) -> Iterator[CondaClaim]:
    """Packages installed over one of conda's. Its names differ from PyPI's, so its record must confirm the match."""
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
        if any(canonicalize_name(listed_name) == package.name for listed_name in listed):
            yield CondaClaim(package.name, name, version, os.path.join(folder, filename))
