"""What a wheel of torch or a companion says about itself, read without downloading it."""

import re
import zipfile
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from envfix.formats.torch_files import arch_list, describe_torch, uses_cxx11_abi, variant_in
from envfix.index.listing import ListedWheel
from envfix.index.remote_wheel import metadata_of, open_wheel
from envfix.index.settings import IndexSettings
from envfix.model.packages import Package, Torch

_LARGEST_MEMBER = 1 << 28


@dataclass(frozen=True)
class WheelFacts:
    variant: str | None
    requires: tuple[Requirement, ...]
    """Those that apply on the wheel's own platform."""
    torch: Torch | None = None


def read_torch(listed: ListedWheel, settings: IndexSettings) -> WheelFacts:
    with open_wheel(listed.link.url, settings) as wheel:
        requires = _requirements(wheel, listed)
        torch = describe_torch(_member(wheel, "torch/version.py").decode(errors="replace"))
        if torch and torch.cuda:
            bindings = _member(wheel, "torch/lib/libtorch_python.so") or _member(wheel, "torch/lib/torch_python.dll")
            abi = uses_cxx11_abi(_member(wheel, "torch/lib/libc10.so"))
            torch = replace(torch, archs=arch_list(bindings), cxx11_abi=abi)
    return WheelFacts(torch.variant if torch else None, requires, torch)


def read_companion(name: str, listed: ListedWheel, settings: IndexSettings) -> WheelFacts:
    with open_wheel(listed.link.url, settings) as wheel:
        requires = _requirements(wheel, listed)
        return WheelFacts(variant_in(_member(wheel, f"{name}/version.py").decode(errors="replace")), requires)


def _member(wheel: zipfile.ZipFile, name: str) -> bytes:
    try:
        info = wheel.getinfo(name)
    except KeyError:
        return b""
    return wheel.read(info) if info.file_size <= _LARGEST_MEMBER else b""


def _requirements(wheel: zipfile.ZipFile, listed: ListedWheel) -> tuple[Requirement, ...]:
    system, _, machine = (listed.platform or "").partition("-")
    windows = system == "windows"
    markers = {
        "os_name": "nt" if windows else "posix",
        "sys_platform": "win32" if windows else "linux",
        "platform_system": system.title(),
        "platform_machine": "AMD64" if windows else machine,
    }
    if python := re.fullmatch(r"cp3(\d+)", min(tag.interpreter for tag in listed.tags)):
        markers |= {"python_version": f"3.{python[1]}", "python_full_version": f"3.{python[1]}.0"}
    lines = tuple(re.findall(r"^Requires-Dist: *(.+)$", metadata_of(wheel), re.M))
    return tuple(Package("", str(listed.version), requires=lines).needs(markers))
