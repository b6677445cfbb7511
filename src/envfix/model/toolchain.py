"""The compilers that build kernels and extensions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Toolchain:
    """As a build started from the examined environment would find them."""
