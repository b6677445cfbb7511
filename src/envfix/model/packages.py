"""Installed packages, and what torch's own files say about it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import field
from functools import cache, lru_cache
from typing import Literal

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envfix.model.arch import Arch
from envfix.model.frozen import frozen
from envfix.model.versions import parse_version, variant_of

Origin = Literal["index", "conda", "editable", "local", "vendor"]
_EXTRA = re.compile(r"""\bextra\s*==\s*['"]([^'"]*)""")
_NAME = re.compile(r"[\w.-]*")


@frozen
class Package:
    """One distribution. `name` is normalised."""

    name: str
    version: str
    location: str = ""
    """The sys.path entry that holds it."""
    metadata: str = ""
    """The name of its dist-info or egg-info there."""
    requires: tuple[str, ...] | None = None
    origin: Origin = "index"
    variant: str | None = None
    """`cu126` or `cpu`, for torch and its companions; a PyPI file name hides it."""
    url: str | None = field(default=None, compare=False)
    """The archive, folder or `git+URL@COMMIT` that it was installed from, without credentials; empty for an index."""

    def __str__(self) -> str:
        hidden = self.variant and "+" not in self.version
        return f"{self.name} {self.version}" + (f"+{self.variant}" if hidden else "")

    @property
    def release(self) -> Version | None:
        return parse_version(self.version)

    @property
    def source(self) -> str:
        return f"{self.location}/{self.metadata}" if self.metadata else ""

    def satisfies(self, requirement: Requirement) -> bool:
        return self.release is None or requirement.specifier.contains(self.release, prereleases=True)

    def needs(
        self, markers: Mapping[str, str], *, on: str | None = None, extras: frozenset[str] = frozenset()
    ) -> Iterator[Requirement]:
        """The requirements that apply under `markers`, or only those `on` one package. Names are normalised."""
        return iter(_needs(self.requires or (), tuple(markers.items()), on, extras))


@frozen
class Torch:
    """A build of torch. None marks what its files did not show."""

    version: Version
    backend: Literal["cuda", "cpu", "rocm", "xpu"] | None = None
    cuda: Version | None = None
    archs: tuple[Arch, ...] | None = None
    cxx11_abi: bool | None = None
    path: str = ""
    """The `torch` folder."""

    def __str__(self) -> str:
        return self.version.public + (f"+{self.variant}" if self.variant else "")

    @property
    def variant(self) -> str | None:
        return variant_of(self.cuda) if self.cuda else self.backend


@lru_cache(maxsize=4096)
def _needs(
    lines: tuple[str, ...], markers: tuple[tuple[str, str], ...], on: str | None, extras: frozenset[str]
) -> tuple[Requirement, ...]:
    """Markers are slow to evaluate, and every node of a cluster asks the same."""
    found = []
    for line in lines:
        if on is not None and requirement_name(line) != on:
            continue
        named = {canonicalize_name(extra) for extra in _EXTRA.findall(line)}
        wanted = frozenset(extra for extra in extras if canonicalize_name(extra) in named)
        requirement = None if named and not wanted else parse_requirement(line)
        if requirement is not None and applies(requirement, dict(markers), wanted):
            found.append(requirement)
    return tuple(found)


def is_optional(line: str) -> bool:
    """Whether a requirement belongs to an extra, without the cost of parsing its marker."""
    return _EXTRA.search(line) is not None


def with_marker(requirement: str, marker: str | None) -> str:
    return f"{requirement} ; {marker}" if marker else requirement


def requirement_name(line: str) -> str:
    """The normalised name, without the cost of parsing the whole line."""
    match = _NAME.match(line.strip())
    return canonicalize_name(match[0] if match else "")


@cache
def parse_requirement(line: str) -> Requirement | None:
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        return None
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def applies(requirement: Requirement, markers: Mapping[str, str], extras: frozenset[str] = frozenset()) -> bool:
    marker = requirement.marker
    try:
        return marker is None or any(marker.evaluate({**markers, "extra": extra}) for extra in extras or {""})
    except (InvalidVersion, UndefinedComparison, UndefinedEnvironmentName):
        return False


def exact_pin(requirement: Requirement) -> Version | None:
    """The version that `==1.2.3` or `==1.2.3.*` names."""
    pins = [
        clause.version.removesuffix(".*") for clause in requirement.specifier if clause.operator in ("==", "===", "~=")
    ]
    return parse_version(pins[0]) if pins else None


def is_below(version: Version, requirement: Requirement) -> bool:
    """Whether the version is too old for the requirement, and not too new."""
    clauses = (clause for clause in requirement.specifier if clause.operator in (">", ">=", "==", "~="))
    floors = filter(None, (parse_version(clause.version.removesuffix(".*")) for clause in clauses))
    return any(version < floor for floor in floors)
