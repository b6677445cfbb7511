"""Wheels that any installer accepts. Those named like the GPU stack are laid out like it, without the gigabytes."""

import base64
import hashlib
import platform
import zipfile
from pathlib import Path

TAG = f"py3-none-manylinux_2_17_{platform.machine()}"
HOPPER_AND_OLDER = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"
TURING_AND_NEWER = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"

# Enough of torch for the import probe.
TORCH_INIT = """
from .version import __version__

class Tensor(list):
    def __matmul__(self, other):
        return sum(a * b for a, b in zip(self, other))
    def numpy(self):
        return self
    def tolist(self):
        return list(self)

tensor = from_numpy = Tensor

def arange(stop):
    return Tensor(map(float, range(int(stop))))
"""
VISION_INIT = """
import torch
from .version import __version__
if not torch.__version__.startswith({series!r}):
    raise RuntimeError("operator torchvision::nms does not exist")

class ops:
    nms = staticmethod(lambda *_: torch.Tensor([0, 2]))
"""


def make_wheel(folder, name, version, files=None, *, requires=(), scripts=None, tag=TAG):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    files = dict({f"{module}/__init__.py": f"__version__ = {version!r}\n"} if files is None else files)
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files[f"{info}/METADATA"] = "\n".join([*headers, *(f"Requires-Dist: {line}" for line in requires)]) + "\n"
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: false\nTag: {tag}\n"
    if scripts:
        files[f"{info}/entry_points.txt"] = "[console_scripts]\n" + "".join(f"{k} = {v}\n" for k, v in scripts.items())
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder) / f"{module}-{version}-{tag}.whl"
    record = []
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record.append(f"{member},sha256={digest},{len(data)}\n")
            wheel.writestr(zipfile.ZipInfo(member), data)
        wheel.writestr(zipfile.ZipInfo(f"{info}/RECORD"), "".join(record) + f"{info}/RECORD,,\n")
    return path


def torch_wheel(folder, version, variant, archs=HOPPER_AND_OLDER, *, labelled=False, requires=(), files=None):
    """`labelled` names it as the PyTorch index does; PyPI's file names hide the variant."""
    cuda = f"{variant[2:-1]}.{variant[-1]}" if variant.startswith("cu") else None
    hip = "6.2" if variant.startswith("rocm") else None
    contents = {
        "torch/__init__.py": TORCH_INIT,
        "torch/distributed.py": "def is_available():\n    return False\n",
        "torch/version.py": f"__version__ = '{version}+{variant}'\ncuda = {cuda!r}\nhip = {hip!r}\n",
        "torch/lib/libtorch_python.so": b"\0sm_count\0" + (archs.encode() if cuda else b"") + b"\0",
        **(files or {}),
    }
    label = f"{version}+{variant}" if labelled else version
    return make_wheel(folder, "torch", label, contents, requires=requires, scripts={"torchrun": "torch:arange"})


def vision_wheel(folder, version, torch, variant, *, labelled=False, init=VISION_INIT):
    files = {
        "torchvision/__init__.py": init.format(series=torch.rpartition(".")[0] + "."),
        "torchvision/version.py": f"__version__ = '{version}+{variant}'\n",
    }
    label = f"{version}+{variant}" if labelled else version
    return make_wheel(folder, "torchvision", label, files, requires=[f"torch=={torch}"])


def nccl_wheel(folder, version, major=12):
    files = {"nvidia/__init__.py": "", "nvidia/nccl/lib/VERSION": f"{version} for CUDA {major}"}
    return make_wheel(folder, f"nvidia-nccl-cu{major}", version, files)


def small_pypi(folder):
    """A few releases with the pins that the real ones have."""
    for torch, variant, archs, vision, nccl, major in (
        ("2.5.1", "cu124", HOPPER_AND_OLDER, "0.20.1", "2.21.5", 12),
        ("2.6.0", "cu124", HOPPER_AND_OLDER, "0.21.0", "2.21.5", 12),
        ("2.10.0", "cu128", f"sm_70 {TURING_AND_NEWER}", "0.25.0", "2.27.5", 12),
        ("2.11.0", "cu130", TURING_AND_NEWER, "0.26.0", "2.28.9", 13),
    ):
        torch_wheel(folder, torch, variant, archs, requires=["filelock", f"nvidia-nccl-cu{major}=={nccl}"])
        vision_wheel(folder, vision, torch, variant)
        nccl_wheel(folder, nccl, major)
    torch_wheel(folder, "2.2.2", "cu121")
    nccl_wheel(folder, "2.18.1")
    nccl_wheel(folder, "2.28.9")
    for name, versions in {"filelock": ("3.0", "3.9"), "numpy": ("1.26.4", "2.1.0"), "six": ("1.0", "1.17")}.items():
        for version in versions:
            make_wheel(folder, name, version)


def small_torch_index(folder):
    """One folder of wheels for each variant, with a copy of a common package such as the real index has."""
    pins = ["filelock", "nvidia-nccl-cu12==2.28.9"]
    torch_wheel(folder / "cu128", "2.11.0", "cu128", TURING_AND_NEWER, labelled=True, requires=pins)
    vision_wheel(folder / "cu128", "0.26.0", "2.11.0", "cu128", labelled=True)
    make_wheel(folder / "cu128", "filelock", "99.0")
    torch_wheel(folder / "cpu", "2.11.0", "cpu", labelled=True)
