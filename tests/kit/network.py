"""RDMA adapters and limits: as the kernel shows them, and as a snapshot holds them."""

from dataclasses import replace
from pathlib import Path

from envfix.model.network import UNLIMITED, Interface, Limit, Network, RdmaDevice, RdmaPort, SharedMemory
from kit.hardware import shared_library

GIDS = {"0": "IB/RoCE v1, link-local", "1": "RoCE v2, link-local", "2": "IB/RoCE v1, IPv4", "3": "RoCE v2, IPv4"}
_VERBS = r"""
static const char *names[] = {NAMES 0};
const char **ibv_get_device_list(int *count) { *count = sizeof names / sizeof *names - 1; return names; }
const char *ibv_get_device_name(const char *device) { return device; }
"""


def adapter(name="mlx5_0", state="ACTIVE", link_layer="Ethernet", gids=GIDS, **fields):
    port = RdmaPort(1, state, link_layer, 400.0, gids)
    return replace(RdmaDevice(name, "mlx5_core", ports=(port,), access="ok"), **fields)


def network(*adapters, memlock=(UNLIMITED, UNLIMITED), **fields):
    """A healthy host."""
    healthy = Network(
        rdma_devices=adapters,
        interfaces=(
            Interface("lo", loopback=True, families=("AF_INET", "AF_INET6")),
            Interface("eth0", families=("AF_INET",)),
            Interface("eth1", families=("AF_INET", "AF_INET6")),
            Interface("ib0", running=False, families=("AF_INET",)),
            Interface("bond0"),
        ),
        nccl_plugin=False,
        peermem=("/sys/kernel/mm/memory_peers/nv_mem/version",),
        imex_channels=(),
        limits={"memlock": Limit(*memlock), "stack": Limit(8 << 20, UNLIMITED)},
        ipc_lock=False,
        service="",
        numa_calls=True,
        shared_memory=SharedMemory(64 << 30, 64 << 30),
    )
    return replace(healthy, **fields)


def adapter_files(number=0, state="4: ACTIVE", link_layer="Ethernet", device_file=True):
    folder = f"/sys/class/infiniband/mlx5_{number}"
    link_local, mapped = "fe80:0000:0000:0000:0200:00ff:fe00:0001", "0000:0000:0000:0000:0000:ffff:c000:0201"
    files = {
        f"{folder}/fw_ver": "28.39.1002\n",
        f"{folder}/ports/1/state": f"{state}\n",
        f"{folder}/ports/1/link_layer": f"{link_layer}\n",
        f"{folder}/ports/1/rate": "400 Gb/sec (4X NDR)\n",
        f"{folder}/ports/1/gids/4": ":".join(["0000"] * 8) + "\n",
        f"/sys/class/infiniband_verbs/uverbs{number}/ibdev": f"mlx5_{number}\n",
        f"/dev/infiniband/uverbs{number}" if device_file else "/dev/null": "",
    }
    for index, gid in enumerate([link_local, link_local, mapped, mapped]):
        files[f"{folder}/ports/1/gids/{index}"] = f"{gid}\n"
        files[f"{folder}/ports/1/gid_attrs/types/{index}"] = "RoCE v2\n" if index % 2 else "IB/RoCE v1\n"
    return files


def process_files(soft="8388608", hard="8388608", capabilities=0):
    rows = [("Limit", "Soft Limit", "Hard Limit", "Units"), ("Max stack size", "8388608", "unlimited", "bytes")]
    rows.append(("Max locked memory", soft, hard, "bytes"))
    return {
        "/proc/self/limits": "".join("{:<25} {:<20} {:<20} {:<10}\n".format(*row) for row in rows),
        "/proc/self/status": f"Name:\tpython\nCapPrm:\t{'f' * 16}\nCapEff:\t{capabilities:016x}\n",
        "/proc/self/uid_map": "         0          0 4294967295\n",
        "/proc/self/cgroup": "0::/user.slice/user-1000.slice/session-3.scope\n",
    }


def verbs_library(folder, *names):
    """A folder for LD_LIBRARY_PATH, whose libibverbs lists those adapters."""
    shared_library(Path(folder, "libibverbs.so"), _VERBS, "-DNAMES=" + "".join(f'"{name}",' for name in names))
    return str(folder)
