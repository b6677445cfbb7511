"""Releases of torch as an index holds them, and a shipped matrix that lacks some."""

import random
import re
import shutil

from envfix.matrix import store
from kit.wheels import TURING_AND_NEWER, make_wheel

X86, ARM, WINDOWS = "manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "win_amd64"
_NEW_ABI = b"\0_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_string\0"


def publish_torch(
    folder, version, variant, archs=TURING_AND_NEWER, *, on=X86, pythons="cp312", requires=(), label="", ballast=0
):
    cuda = f"{variant[2:-1]}.{variant[-1]}" if variant != "cpu" else None
    files = {"torch/__init__.py": "", "torch/version.py": f"__version__ = '{version}+{variant}'\ncuda = {cuda!r}\n"}
    code = b"\0" + archs.encode() + b"\0"
    if on == WINDOWS:
        files["torch/lib/torch_python.dll"] = code
    else:
        files |= {"torch/lib/libtorch_python.so": code, "torch/lib/libc10.so": _NEW_ABI}
    files["torch/lib/libtorch_cuda.so"] = random.Random(0).randbytes(ballast)
    for abi in pythons.split():
        make_wheel(folder, "torch", version + label, files, requires=requires, tag=f"{abi.rstrip('t')}-{abi}-{on}")


def publish_companion(folder, name, version, variant, needs):
    files = {f"{name}/__init__.py": "", f"{name}/version.py": f"__version__ = '{version}+{variant}'\n"}
    make_wheel(folder, name, version, files, requires=[needs], tag=f"py3-none-{X86}")


def ship_without(series, folder, monkeypatch):
    """Make envfix ship a copy of the matrix that has never heard of this series."""
    path = shutil.copytree(store.SHIPPED, folder) / "torch.toml"
    row = rf'^  {{ (version|series) = "{re.escape(series)}[".].*\n'
    path.write_text(re.sub(row, "", path.read_text(), flags=re.M))
    monkeypatch.setattr(store, "SHIPPED", folder)
    return folder
