"""The host's interfaces, RDMA devices and limits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RdmaDevice:
    name: str


@dataclass(frozen=True)
class Network:
    rdma_devices: tuple[RdmaDevice, ...] | None = None
