"""DeepSpeed's git_version_info_installed.py, read without running it."""

import re

from packaging.version import Version

from envfix.model.toolchain import PrebuiltOps
from envfix.model.versions import parse_version

_VERSION = r"""['"](\d[^'"\n]{0,80})['"]"""


def prebuilt_ops(text: str, source: str = "") -> PrebuiltOps | None:
    """None where no op was built, or only for another accelerator: DeepSpeed then compiles them at first use."""
    table = re.search(r"^installed_ops *=(.*)", text, re.M)
    ops = tuple(re.findall(r"'(\w+)': *(?:True|[1-9])", table[1])) if table else ()
    accelerator = re.search(r"^accelerator_name *= *'(\w*)'", text, re.M)
    version = _version(r"^version *= *", text)
    if not ops or version is None or (accelerator and accelerator[1] != "cuda"):
        return None
    return PrebuiltOps(version, ops, _version(r"'version': *", text), _version(r"'cuda_version': *", text), source)


def _version(before: str, text: str) -> Version | None:
    """0.0 stands for a build that saw no torch, or no CUDA."""
    match = re.search(before + _VERSION, text, re.M)
    return parse_version(match[1]) if match and match[1] != "0.0" else None
