"""What is on disk, against what the installers recorded."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from packaging.version import Version

from envfix.model.frozen import frozen
from envfix.model.packages import Torch


@frozen
class Overwrite:
    """Files that hold what another package recorded for the same paths."""

    by: str
    paths: tuple[str, ...] = ()


@frozen
class Damage:
    """How one package differs from its RECORD. Paths are relative to `location`; long lists of modules are cut."""

    package: str
    location: str = ""
    missing: tuple[str, ...] = ()
    """Libraries first."""
    broken: tuple[str, ...] = ()
    """Emptied, cut short, or no longer a library."""
    lost: int = 0
    """How many files are missing or broken."""
    gone: bool = False
    """None of its code is left."""
    changed: tuple[str, ...] = ()
    """Whole, but not as any package recorded them: edited, stripped, patched or replaced."""
    release: Version | None = None
    """Where another release was unpacked over it, that one."""
    overwritten: tuple[Overwrite, ...] = ()
    record: Literal["sound", "absent", "corrupt"] = "sound"
    built_for: str = ""
    """The other Python or platform that its extension modules are for."""


@frozen
class Leftover:
    """What pip renamed to start with a tilde, and did not get to delete."""

    location: str
    paths: tuple[str, ...] = ()


@frozen
class CondaClaim:
    """A package that conda still lists, although another installer has replaced it."""

    package: str
    conda_name: str
    conda_version: str
    source: str = ""


@frozen
class Shadow:
    """A folder from PYTHONPATH, or the user site, that hides another version or build of some packages."""

    location: str
    packages: tuple[str, ...] = ()
    entries: tuple[str, ...] = ()
    """How PYTHONPATH spells it; empty for the user site."""
    unique: tuple[str, ...] = ()
    """Some modules that would no longer import without it."""
    torch: Torch | None = None
    """The torch that would import without it."""
    unusable: Mapping[str, str] = field(default_factory=dict)
    """The packages whose copy here cannot work under this Python, each with what that copy is."""


@frozen
class FileAudit:
    """The faults found among the installed files. Sound packages are not listed."""

    damage: tuple[Damage, ...] = ()
    leftovers: tuple[Leftover, ...] = ()
    conda: tuple[CondaClaim, ...] = ()
    shadows: tuple[Shadow, ...] = ()

    def lost(self, filename: str) -> bool:
        """Whether a package's file of this name, such as `libnccl.so.2`, is missing or broken."""
        return any(
            f"/{path}".endswith(f"/{filename}") for damage in self.damage for path in damage.missing + damage.broken
        )
