"""What is on disk, against what the installers recorded."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FileAudit:
    """Only what is amiss."""
