"""A stack pinned for a target, and what came of writing or checking its files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from packaging.version import Version

from envfix.model.frozen import frozen
from envfix.model.plan import Plan

LockFormat = Literal["requirements", "pylock", "pyproject", "dockerfile"]


@frozen
class LockIndexes:
    """The places that the user named, without credentials. A folder is relative to the lock's own."""

    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    trusted_hosts: tuple[str, ...] = ()
    by_package: Mapping[str, str] = field(default_factory=dict)
    """The only index of each package that has one, as torch's variant does."""
    direct: tuple[str, ...] = ()
    """The packages that were asked for as `name @ URL`."""


@dataclass(frozen=True)
class Lock:
    plan: Plan
    """What an empty environment on the target needs."""
    python: str
    platform: str
    target: tuple[str, ...]
    """The machines in words, and then their software."""
    target_options: tuple[str, ...]
    command: str
    """It makes the same file anywhere, when run in the file's folder."""
    indexes: LockIndexes = field(default_factory=LockIndexes)
    private: tuple[str, ...] = ()
    """The addresses that needed credentials."""


@frozen
class Pinned:
    """A package as an existing lock has it."""

    version: Version
    hashes: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Image:
    """Choices for a Dockerfile."""

    base: str | None = None
    doctor_wheel: str | None = None
    """A wheel of envfix, for a step that checks the image against the target."""


@frozen
class LockFiles:
    files: Mapping[Path, str | bytes]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Locked:
    format: LockFormat
    outcome: Literal["written", "unchanged", "printed", "fits", "stale"]
    lock: Lock
    text: str
    """The content of the first of `paths`."""
    paths: tuple[str, ...] = ()
    differences: tuple[str, ...] = ()
    """From the earlier lock."""
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.outcome != "stale" and all(finding.severity != "error" for finding in self.lock.plan.manual)
