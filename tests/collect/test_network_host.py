"""The readers of the host, on file trees, stand-in libraries and this machine's own interfaces."""

import os
import socket
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from envfix.checks.engine import examine
from envfix.collect.interfaces import read_interfaces
from envfix.collect.limits import holds_ipc_lock, read_limits, read_service
from envfix.collect.live import collect
from envfix.collect.rdma import read_rdma_devices
from envfix.collect.rdma_libraries import with_rdma_libraries
from envfix.collect.sysfs import SystemFiles
from envfix.model.codec import decode, encode
from envfix.model.job import Job
from envfix.model.libraries import Library
from envfix.model.machine import Fabric
from envfix.model.network import UNLIMITED, Limit, Network, RdmaDevice, RdmaPort
from kit.hardware import driver_libraries, kernel_module, shared_library, write_tree
from kit.network import GIDS, adapter_files, process_files, verbs_library
from kit.scenarios import scenario


@pytest.fixture
def tree(tmp_path):
    return lambda files: SystemFiles(write_tree(tmp_path / "root", files))


@pytest.fixture
def machine(venv, matrix, tree):
    def look(files, libraries="", nodes=1, **variables):
        environ = {**os.environ, "LD_LIBRARY_PATH": libraries, **variables}
        env = replace(collect(venv.path, matrix, environ=environ, files=tree(files)), job=Job(nodes=nodes))
        return env, examine(env, matrix)

    return look


def test_adapters(tree):
    files = tree(adapter_files(0) | adapter_files(1, "1: DOWN", "InfiniBand", device_file=False))
    os.mkdir(f"{files.root}/sys/class/infiniband/mlx5_0/device")
    os.symlink("../../bus/pci/drivers/mlx5_core", f"{files.root}/sys/class/infiniband/mlx5_0/device/driver")
    assert read_rdma_devices(files, gids=True) == (
        RdmaDevice("mlx5_0", "mlx5_core", "28.39.1002", (RdmaPort(1, "ACTIVE", "Ethernet", 400, GIDS),), "ok"),
        RdmaDevice("mlx5_1", None, "28.39.1002", (RdmaPort(1, "DOWN", "InfiniBand", 400),), "absent"),
    )


def test_an_absent_subsystem_is_none_and_an_unreadable_one_unknown(tree):
    assert read_rdma_devices(tree({}), gids=False) is None
    assert read_rdma_devices(tree({"/sys/class/net/lo/mtu": "65536\n"}), gids=False) == ()
    assert read_rdma_devices(tree({"/sys/class/infiniband": "no folder"}), gids=False) is None
    assert (read_limits(tree({})), holds_ipc_lock(tree({})), read_service(tree({}))) == ({}, None, None)


def test_limits_and_the_capability_that_lifts_them(tree):
    assert read_limits(tree(process_files("65536", "unlimited")))["memlock"] == Limit(65536, UNLIMITED)
    assert holds_ipc_lock(tree(process_files(capabilities=0xA80425FB))) is False
    assert holds_ipc_lock(tree(process_files(capabilities=1 << 14))) is True
    assert holds_ipc_lock(tree({"/proc/self/uid_map": "0 1000 1\n1 100000 65536\n"})) is False


@pytest.mark.parametrize(
    ("group", "service"),
    [
        ("0::/system.slice/ray.service", "ray.service"),
        ("2:cpu:/\n1:name=systemd:/system.slice/system-job.slice/job@1.service", "job@1.service"),
        ("0::/system.slice/ssh.service", ""),
        ("0::/user.slice/user-1000.slice/user@1000.service/app.slice/tmux.scope", ""),
    ],
)
def test_the_service_that_sets_the_limits(tree, group, service):
    assert read_service(tree({"/proc/self/cgroup": group})) == service


def test_this_machines_interfaces():
    interfaces = {interface.name: interface for interface in read_interfaces(SystemFiles())}
    assert interfaces.keys() >= {name for _, name in socket.if_nameindex()}
    assert (interfaces["lo"].loopback, interfaces["lo"].running, interfaces["lo"].families[0]) == (
        True,
        True,
        "AF_INET",
    )


def test_memlock_from_the_files_to_the_finding(machine, tmp_path):
    libraries = verbs_library(tmp_path / "verbs", "mlx5_0")
    libraries += f":{driver_libraries(tmp_path / 'driver')}"
    env, report = machine(adapter_files() | process_files() | kernel_module("580.65.06"), libraries, nodes=2)
    assert [finding.id for finding in report.of("error")] == ["memlock-too-low"]
    assert decode(Network, encode(env.network)) == env.network
    assert machine(process_files("unlimited", "unlimited"), libraries, nodes=2)[1].ok


def test_an_unreadable_port_is_unknown(machine, tmp_path):
    files = adapter_files() | process_files()
    del files["/sys/class/infiniband/mlx5_0/ports/1/state"]
    _, report = machine(files, verbs_library(tmp_path / "verbs", "mlx5_0"), nodes=2, NCCL_NET="IB")
    assert report.of("error", "warning") == ()
    assert {"memlock-too-low", "nccl-net-unavailable"} <= {unknown.id for unknown in report.unknown}


def test_a_plugin_is_found_by_its_suffix(machine, tmp_path):
    folder = shared_library(tmp_path / "plugin" / "libnccl-net-ofi.so", "int ncclNetPlugin_v9;").parent
    files, libraries = kernel_module("580.65.06"), f"{folder}:{driver_libraries(tmp_path / 'driver')}"
    assert machine(files, libraries, NCCL_NET="Libfabric", NCCL_NET_PLUGIN="ofi")[1].ok
    _, report = machine(files, libraries, NCCL_NET="Libfabric", NCCL_NET_PLUGIN="absent")
    assert [finding.id for finding in report.of("error")] == ["nccl-net-unavailable"]


@pytest.mark.parametrize(
    ("needs", "calls", "loads", "said"),
    [
        ("libfabric.so.99", "", False, "libfabric.so.99: cannot open"),
        ("libcudart.so.12", "", True, ""),
        (None, "provided", True, ""),
        (None, "fi_absent", False, "undefined symbol: fi_absent"),
    ],
)
def test_a_plugin_counts_only_if_it_loads_beside_torch(tmp_path, needs, calls, loads, said):
    def hidden(name):
        return shared_library(tmp_path / "hidden" / name, "int provided(void) { return 0; }", f"-Wl,-soname,{name}")

    source = f"int {calls or 'rand'}(void); int ncclNetPlugin_v9(void) {{ return {calls or 'rand'}(); }}"
    options = ["-Wl,--no-as-needed", hidden(needs)] if needs else []
    plugin = shared_library(tmp_path / "plugin" / "libnccl-net.so", source, *options)
    runtime = Library("libcudart.so.12", str(hidden("libcudart.so.12")))
    env = scenario("2.9.0+cu128", variables={"NCCL_NET": "Libfabric"}, libraries=(runtime,))
    python, environ = SimpleNamespace(executable=sys.executable), {"LD_LIBRARY_PATH": str(plugin.parent)}

    network = with_rdma_libraries(Network(), SimpleNamespace(env=env, python=python, environ=environ))

    assert (network.nccl_plugin, said in network.nccl_plugin_error) == (loads, True)


@pytest.mark.usefixtures("no_driver")
@pytest.mark.parametrize(
    ("behaviour", "fabric", "first"),
    [
        ({"INIT": 802, "FABRIC": 2}, Fabric("in-progress"), [("fabric-not-ready", "error")]),
        ({"FABRIC": 3, "FABRIC_STATUS": 23}, Fabric("failed"), [("fabric-not-ready", "warning")]),
        ({"FABRIC": 3, "CLUSTER": 7}, Fabric("completed", spans_nodes=True), []),
        ({"PEERS": 0}, None, [("no-peer-access", "note")]),
    ],
)
def test_the_links_between_gpus(machine, tmp_path, behaviour, fabric, first):
    env, report = machine(kernel_module("580.65.06"), driver_libraries(tmp_path / "driver", COUNT=2, **behaviour))
    assert env.gpus[0].fabric == fabric
    findings = [
        (finding.id, finding.severity)
        for finding in report.findings
        if finding.severity != "note" or "peer" in finding.id
    ]
    assert findings[:1] == first
