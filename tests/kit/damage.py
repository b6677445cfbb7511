"""Small wheels with real shared libraries, laid out like the GPU stack's, and the accidents that befall them."""

import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from kit.venvs import uv
from kit.wheels import TORCH_INIT, make_wheel, torch_wheel, vision_wheel

NCCL = "nvidia/nccl/lib/libnccl.so.2"
LOADS_NCCL = f"""
import ctypes, os
from . import nn
assert ctypes.CDLL(os.path.join(os.path.dirname(__file__), "..", "{NCCL}")).built_for() == 12, "wrong NCCL"
"""


@cache
def library(number):
    with TemporaryDirectory() as folder:
        source = f"int built_for(void) {{ return {number}; }}"
        subprocess.run(["gcc", "-shared", "-xc", "-", "-o", f"{folder}/lib.so"], input=source, text=True, check=True)
        return Path(folder, "lib.so").read_bytes()


def stack_wheels(folder):
    """torch 2.6.0 imports only with the CUDA 12 NCCL. The two NCCLs have the same size."""
    files = {
        "torch/__init__.py": TORCH_INIT + LOADS_NCCL,
        "torch/nn.py": "LAYERS = 1\n",
        "torch/lib/libc10.so": library(1),
        "torch/lib/libtorchbind_test.so": library(2),
        "torch/bin/test_api": "program",
        "torch/test/check.py": "pass\n",
        "torch/include/torch.h": "#pragma once\n",
    }
    torch_wheel(folder, "2.6.0", "cu124", requires=["filelock", "nvidia-nccl-cu12==2.21.5"], files=files)
    for major, version in ((12, "2.21.5"), (12, "2.28.9"), (13, "2.28.9")):
        make_wheel(folder, f"nvidia-nccl-cu{major}", version, {"nvidia/__init__.py": "", NCCL: library(major)})
    vision_wheel(folder, "0.23.0", "2.8.0", "cu128")


def uninstall(venv, *names):
    uv("pip", "uninstall", "--quiet", "--python", venv.python, *names)


def unpack(wheels, folder, *requirements):
    """As `pip install --target` does."""
    options = ["--no-deps", "--no-index", "--find-links", wheels, "--link-mode=copy"]
    uv("pip", "install", "--quiet", "--target", folder, *options, *requirements)
    (folder / ".lock").unlink(missing_ok=True)
    return folder


def copy_over(venv, wheels, requirement, *, metadata=True):
    """As a Dockerfile's COPY of one site-packages onto another does."""
    source = unpack(wheels, venv.path.parent / "copied", requirement)
    ignore = None if metadata else shutil.ignore_patterns("*.dist-info")
    shutil.copytree(source, venv.site, dirs_exist_ok=True, ignore=ignore)
