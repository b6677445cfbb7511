"""Steps for the fixes that need root, in the words of the host's distribution."""

from envfix.model.findings import Fix
from envfix.model.machine import Host

_GPU_ACCESS = {
    "docker": "start the container with --gpus all; the host needs the NVIDIA Container Toolkit",
    "podman": "start the container with --device nvidia.com/gpu=all; the host needs the NVIDIA Container Toolkit",
    "kubernetes": "give the container a limit of nvidia.com/gpu, and the nvidia runtime class if the cluster uses one",
    "apptainer": "start the container with --nv",
    "enroot": "start the container with NVIDIA_VISIBLE_DEVICES=all and NVIDIA_DRIVER_CAPABILITIES=compute,utility",
}


def give_container_gpus(host: Host) -> Fix:
    return Fix("manual", _GPU_ACCESS[host.container or "docker"])


def install_driver(host: Host, branch: int | None, *, open_module: bool = True) -> Fix:
    driver = f"NVIDIA driver {branch}" if branch else "the NVIDIA driver"
    if host.wsl:
        return Fix("manual", f"install {driver} or newer in Windows, then run `wsl --shutdown`; never one inside WSL")
    if host.container or host.windows or not branch:
        return Fix("manual", f"install {driver} on the host")
    flavour = "open" if open_module else "proprietary"
    if "ubuntu" in host.distribution:
        command = f"sudo apt install nvidia-driver-{branch}" + "-open" * open_module
    elif {"rhel", "centos"} & set(host.distribution):
        command = f"sudo dnf module install nvidia-driver:{branch}-{'open' if open_module else 'dkms'}"
    else:
        return Fix("manual", f"install {driver} with the {flavour} kernel module, and reboot")
    return Fix("manual", f"install {driver} and reboot", (command, "sudo reboot"))
