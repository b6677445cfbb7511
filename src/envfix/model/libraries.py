"""Shared libraries."""

from dataclasses import dataclass

from packaging.version import Version


@dataclass(frozen=True)
class Library:
    soname: str
    path: str
    version: Version | None = None
    cuda: Version | None = None
    """The toolkit that built it."""


@dataclass(frozen=True)
class Linking:
    """What the loader would make of torch and of the compiled add-ons."""
