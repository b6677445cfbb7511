"""Real shared libraries, laid out and linked as those of NVSHMEM, DeepEP and torchcomms are."""

import subprocess

from kit.wheels import make_wheel

NO_HOST_NAME = "Failed to load hostname (DEVICE_NAME) from {}"
FALLBACK = "DEVICE_NAME not found in {}. Falling back to gethostname()={}"


def library(path, *options, text="", source=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    code = f'const char *message(void) {{ return "{text}"; }}\n{source}'
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", path, f"-Wl,-soname,{path.name}"]
    subprocess.run([*command, "-Wl,--no-as-needed", *options], input=code, text=True, check=True)
    return path


def installed(site, name, version, *requires):
    info = site / f"{name}-{version}.dist-info"
    info.mkdir()
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
    (info / "METADATA").write_text("\n".join(headers) + "\n")


def nvshmem(folder, version, plugins=("bootstrap_uid", "transport_ibgda")):
    host = library(folder / "libnvshmem_host.so.3", "-Wl,-rpath,$ORIGIN", text=f"NVSHMEM v{version}")
    for name in plugins:
        library(folder / f"nvshmem_{name}.so.3")
    return host


def deepep(site, host, device, *options, version="1.2.1"):
    """With the constant that libnvshmem_device.a leaves in an extension."""
    installed(site, "deep_ep", version)
    path = site / ("deep_ep_cpp.so" if version < "2" else "deep_ep/_C.so")
    if host is None:
        return library(path, text="NVSHMEM is disabled during compilation")
    constant = "static const int _ZL27nvshmemi_device_lib_version[] __attribute__((used))"
    source = f"{constant} = {{{device.replace('.', ',')}}};"
    return library(path, host, f"-Wl,--enable-new-dtags,-rpath,{host.parent}", *options, source=source)


def torchcomms(venv, links, version="0.2.0", text=NO_HOST_NAME):
    built = library(links.parent / "_comms_ncclx.so", text=text)
    files = {"torchcomms/__init__.py": "", "torchcomms/_comms_ncclx.so": built.read_bytes()}
    make_wheel(links, "torchcomms", version, files)
    return venv.force(f"torchcomms=={version}", links=links)
