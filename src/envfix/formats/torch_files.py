"""What the files of a torch wheel say about its build."""

import re
from typing import Literal

from envfix.formats.binary import Bytes, strings_starting
from envfix.model.arch import Arch
from envfix.model.packages import Torch
from envfix.model.versions import parse_version, series

_ARCH_LIST = re.compile(rb"(?:(?:sm|compute)_\d{2,3}[af]? ?)+")
# The constructor of c10::Error that takes a std::string, whose mangled name differs between the two ABIs.
_ERROR_CONSTRUCTOR = b"_ZN3c105ErrorC2ENS_14SourceLocationE"


def _constants(source: str) -> dict[str, str | None]:
    lines = re.findall(r"^(\w+)\s*(?::[^=\n]+)?=\s*(?:None|['\"]([^'\"\n]*)['\"])", source, re.M)
    return {name: value or None for name, value in lines}


def describe_torch(version_py: str) -> Torch | None:
    constants = _constants(version_py)
    version = parse_version(constants.get("__version__") or "")
    if version is None:
        return None
    cuda = parse_version(constants.get("cuda") or "")
    backend: Literal["cuda", "cpu", "rocm", "xpu"] | None = None
    if constants.get("hip") or constants.get("rocm"):
        backend = "rocm"
    elif constants.get("xpu") or version.local == "xpu":
        backend = "xpu"
    elif "cuda" in constants:
        backend = "cuda" if cuda else "cpu"
    return Torch(version, backend, series(cuda) if cuda and backend == "cuda" else None)


def variant_in(version_py: str) -> str | None:
    """The label in a companion's `__version__`, which keeps it even where the wheel's name does not."""
    match = re.search(r"\+(cu\d+|cpu|rocm|xpu)", _constants(version_py).get("__version__") or "")
    return match[1] if match else None


def arch_list(libtorch_python: Bytes) -> tuple[Arch, ...] | None:
    """What `torch.cuda.get_arch_list()` gives. The fatbins would overstate it: a few kernels get extra targets."""
    for start in (b"sm_", b"compute_"):
        lists = [text for text in strings_starting(libtorch_python, start) if _ARCH_LIST.fullmatch(text)]
        if lists:
            return tuple(map(Arch.parse, re.findall(r"[a-z]+_\d+[af]?", max(lists, key=len).decode())))
    return None


def uses_cxx11_abi(libc10: Bytes) -> bool | None:
    if libc10.find(_ERROR_CONSTRUCTOR + b"NSt7__cxx11", 0) >= 0:
        return True
    return False if libc10.find(_ERROR_CONSTRUCTOR + b"Ss", 0) >= 0 else None
