"""Hardware that a test machine lacks: /proc and /sys trees, and driver libraries compiled with gcc."""

import subprocess
from pathlib import Path

LIBCUDA = r"""
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int cuInit(unsigned flags) { return INIT; }
int cuGetErrorString(int code, const char **text) { *text = "simulated"; return 0; }
int cuDriverGetVersion(int *version) { *version = LEVEL; return 0; }
int cuDeviceGetCount(int *count) { *count = COUNT; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, NAME); return 0; }
int cuDeviceGetAttribute(int *value, int what, int device) { *value = what == 75 ? MAJOR : what == 76 ? MINOR : what == 124 ? DMA_BUF : 0; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return CONTEXT; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuCtxSynchronize(void) { return 0; }
int cuMemGetInfo_v2(size_t *available, size_t *total) { *available = *total = 1UL << 34; return 0; }
static unsigned *memory;
int cuMemAlloc_v2(void **address, size_t size) { *address = memory = calloc(1, size + 4096); return 0; }
int cuDeviceCanAccessPeer(int *value, int device, int peer) { *value = PEERS; return 0; }
int cuCtxEnablePeerAccess(void *context, unsigned flags) { return PEERS_ENABLE; }
int cuCtxDisablePeerAccess(void *context) { return 0; }
int cuMemcpyPeer(void *to, void *there, void *from, void *here, size_t size) { memcpy(to, from, COPIED); return 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuModuleLoadData(void **module, const char *ptx) { return 0; }
int cuModuleGetFunction(void **function, void *module, const char *name) { return 0; }
int cuLaunchKernel(void) { for (unsigned i = 0; i < 1024; i++) memory[i] = KERNEL; return 0; }
"""  # noqa: E501
NVML = r"""
#include <string.h>
int nvmlInitWithFlags(unsigned flags) { return NVML_INIT; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, VERSION); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = COUNT; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned long index, unsigned long *handle) { *handle = (index & 0xff) + 1; return 0; }
int nvmlDeviceGetName(void *handle, char *name, unsigned size) { strcpy(name, NAME); return 0; }
int nvmlDeviceGetCudaComputeCapability(void *handle, int *major, int *minor) { *major = MAJOR; *minor = MINOR; return 0; }
int nvmlDeviceGetGpuFabricInfo(void *handle, unsigned char *info) { info[0] = CLUSTER; info[16] = FABRIC_STATUS; info[24] = FABRIC; return 0; }
"""  # noqa: E501


def shared_library(path, source, *options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", str(path), *map(str, options)]
    subprocess.run(command, input=source, text=True, check=True)
    return Path(path)


def driver_libraries(folder, version="580.65.06", cuda="13.0", *, libcuda_version=None, **behaviour):
    """A folder for LD_LIBRARY_PATH. `behaviour` overrides the C expressions below, such as INIT=803."""
    major, minor = cuda.split(".")
    macros = {
        "INIT": 0,
        "NVML_INIT": 0,
        "CONTEXT": 0,
        "KERNEL": "memory[i] * memory[i] + 7",
        "COUNT": 1,
        "PEERS": 1,
        "PEERS_ENABLE": 0,
        "COPIED": "size",
        "DMA_BUF": 0,
        "FABRIC": 0,
        "FABRIC_STATUS": 0,
        "CLUSTER": 0,
        "NAME": '"NVIDIA H100 80GB HBM3"',
        "MAJOR": 9,
        "MINOR": 0,
        "VERSION": f'"{version}"',
        "LEVEL": int(major) * 1000 + int(minor) * 10,
        **behaviour,
    }
    for name, source, number in (("libcuda", LIBCUDA, libcuda_version or version), ("libnvidia-ml", NVML, version)):
        options = [f"-Wl,-soname,{name}.so.1", *(f"-D{key}={value}" for key, value in macros.items())]
        library = shared_library(Path(folder, f"{name}.so.{number}"), source, *options)
        Path(folder, f"{name}.so.1").symlink_to(library.name)
    return str(folder)


def write_tree(root, files):
    for name, content in files.items():
        path = Path(root, name.lstrip("/"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return str(root)


def pci_gpu(device_id="2330", address="0000:17:00.0"):
    folder = f"/sys/bus/pci/devices/{address}"
    return {f"{folder}/vendor": "0x10de\n", f"{folder}/class": "0x030200\n", f"{folder}/device": f"0x{device_id}\n"}


def kernel_module(version, *, open_module=True):
    flavour = "Open Kernel Module for x86_64" if open_module else "x86_64 Kernel Module"
    return {
        "/proc/driver/nvidia/version": f"NVRM version: NVIDIA UNIX {flavour}  {version}  Release Build\n"
        "GCC version:  gcc version 12.3.0\n",
        "/proc/modules": "nvidia 1 0 - Live 0x0\n",
    }
