"""The pins of an existing lock, whoever wrote it."""

import contextlib
import re
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from envfix.formats.toml import loads
from envfix.model.errors import InputError
from envfix.model.lock import Pinned
from envfix.model.paths import PathLike

_PIN = re.compile(r"^([\w.-]+)(?:\[[^\]\n]*\])? *(?:===? *([\w.!+]+)(?![\w.*])|@ *(\S+))(.*)", re.M)


def requirements_pins(text: str) -> dict[str, Pinned]:
    """Parse the pins of a requirements file, and pass over its other lines."""
    pins: dict[str, Pinned] = {}
    for name, version, url, rest in _PIN.findall(re.sub(r"(^|\s)#.*", "", text, flags=re.M).replace("\\\n", " ")):
        with contextlib.suppress(ValueError):
            release = Version(version) if version else version_in(url)
            pins[canonicalize_name(name)] = Pinned(release, frozenset(re.findall(r"--hash[= ]sha256:(\w+)", rest)))
    return pins


def version_in(url: str) -> Version:
    """The version in the name of a wheel or a source archive. Raises ValueError for any other address."""
    name = unquote(re.split(r"[?#]", url)[0].rpartition("/")[2])
    return parse_wheel_filename(name)[1] if name.endswith(".whl") else parse_sdist_filename(name)[1]


def toml_pins(text: str, path: PathLike) -> dict[str, Pinned]:
    """Parse the pins of a pylock.toml or a uv.lock."""
    return dict(_toml_entries(text, path))


def uv_lock_versions(text: str) -> dict[str, list[str]]:
    """List each package's versions. It has several where the lock forks by platform."""
    versions: dict[str, list[str]] = {}
    for name, pin in _toml_entries(text, "uv.lock"):
        versions.setdefault(name, []).append(str(pin.version))
    return versions


def _toml_entries(text: str, path: PathLike) -> list[tuple[str, Pinned]]:
    try:
        table = loads(text)
        packages = [package for package in table.get("packages", table.get("package", ())) if "version" in package]
        return [
            (canonicalize_name(package["name"], validate=True), Pinned(Version(package["version"]), _hashes(package)))
            for package in packages
        ]
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        fault = f"a package lacks its {error}" if isinstance(error, KeyError) else error
        raise InputError(f"the lock {path} is damaged: {fault}", "delete it, and lock again") from error


def _hashes(package: dict[str, Any]) -> frozenset[str]:
    files = [*package.get("wheels", ()), *(package[key] for key in ("sdist", "archive") if key in package)]
    return frozenset(filter(None, (file.get("hashes", {}).get("sha256") for file in files)))
