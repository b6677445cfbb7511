"""Interfaces, RDMA devices and limits, from /sys and /proc."""

import os

from envfix.collect.interfaces import read_interfaces
from envfix.collect.limits import holds_ipc_lock, numa_calls_work, read_limits, read_service, read_shared_memory
from envfix.collect.rdma import read_rdma_devices
from envfix.collect.reading import Reading
from envfix.collect.sysfs import SystemFiles
from envfix.model.network import IMEX_CHANNELS, Network

_PEERS = "/sys/kernel/mm/memory_peers"


def read_network(reading: Reading) -> Network:
    files, env = reading.files, reading.env
    devices = read_rdma_devices(files, gids=bool(env.variable("NCCL_IB_GID_INDEX")))
    return Network(
        rdma_devices=devices,
        interfaces=read_interfaces(files),
        peermem=_peermem(files),
        imex_channels=_imex_channels(files),
        limits=read_limits(files),
        ipc_lock=holds_ipc_lock(files),
        service=read_service(files),
        numa_calls=numa_calls_work(env.host.platform),
        shared_memory=read_shared_memory(files),
    )


def _imex_channels(files: SystemFiles) -> tuple[str, ...] | None:
    """The IMEX channels that this user may open."""
    channels = files.entries(IMEX_CHANNELS)
    if channels is None:
        return None
    return tuple(name for name in channels if files.allows(f"{IMEX_CHANNELS}/{name}", os.R_OK))


def _peermem(files: SystemFiles) -> tuple[str, ...] | None:
    if not files.exists("/sys/module"):
        return None
    paths = ["/sys/module/nvidia_peermem/version", *(f"{_PEERS}/{name}/version" for name in files.names(_PEERS) or ())]
    return tuple(filter(files.exists, paths))
