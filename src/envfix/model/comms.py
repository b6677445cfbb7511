"""NVSHMEM, DeepEP and torchcomms."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Comms:
    """What their files say, and what they need of the host."""
