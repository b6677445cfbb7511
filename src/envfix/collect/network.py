"""Interfaces, RDMA devices and limits, from /sys and /proc."""

from envfix.collect.reading import Reading
from envfix.model.network import Network


def read_network(reading: Reading) -> Network | None:
    return None
