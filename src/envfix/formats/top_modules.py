"""What an installed package's metadata says about importing it."""

import glob
import mmap
import os
import re
from collections.abc import Iterable

from envfix.formats.distinfo import metadata_text
from envfix.model.packages import Package

_CODE_ROW = re.compile(r"^([\w/]+)(?:\.py|\.(?:cpython-[\w-]+|abi3)\.so),", re.M)
# What wheels ship by accident, and what runs a program when it is imported.
_NOT_FOR_IMPORT = re.compile(
    r"_.*|tests?(_.*)?|.*_tests?|testing|docs?|examples?|samples?|demos?|benchmarks?|scripts?|tools|build|bin|setup"
    r"|conftest|noxfile|versioneer|main|third_?party|sitecustomize|usercustomize"
)


def top_modules(package: Package) -> tuple[str, ...]:
    """Its outermost modules. A namespace such as `google` stands for the packages that it holds."""
    paths = _CODE_ROW.findall(metadata_text(package, "RECORD"))
    regular = {os.path.dirname(path) for path in paths if path.endswith("/__init__")}
    found = {_outermost(path, regular) for path in paths} - {""}
    declared = metadata_text(package, "top_level.txt").split()
    return _for_import(found) or _for_import(name for name in declared if _has_code(package, name))


def main_modules(package: Package) -> tuple[str, ...]:
    """The modules that are named like the package, or all of them where none is."""
    modules, name = top_modules(package), _letters(package.name)
    namesakes = tuple(module for module in modules if _letters(module) == name)
    return namesakes or tuple(module for module in modules if _letters(module) in name) or modules


def is_plain_library(package: Package, module: str) -> bool:
    """Whether this is a library that is only named like an extension module, such as one for LD_PRELOAD."""
    stem = glob.escape(f"{package.location}/{module.replace('.', '/')}")
    entry = f"PyInit_{module.rpartition('.')[2]}".encode()
    return any(not _holds(path, entry) for path in glob.glob(f"{stem}.*.so"))


def _holds(path: str, text: bytes) -> bool:
    """A file that cannot be read is left for the import to judge."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data[:4] != b"\x7fELF" or data.find(text) >= 0
    except (OSError, ValueError):
        return True


def documented_names(package: Package, module: str) -> list[str]:
    """The names that the examples in its README take from `module`."""
    readme, escaped = metadata_text(package, "METADATA"), re.escape(module)
    imported = re.findall(rf"\bfrom {escaped} import \(?\s*([\w, ]+)", readme)
    called = re.findall(rf"\b{escaped}\.(\w+)[.(]", readme)
    return list(dict.fromkeys(re.findall(r"\w+", " ".join(imported + called))))


def plugin_groups(package: Package) -> list[str]:
    """The groups of entry points through which other packages load it, such as `pytest11`."""
    groups = re.findall(r"^\[(.+)\]", metadata_text(package, "entry_points.txt"), re.M)
    return [group for group in groups if group not in ("console_scripts", "gui_scripts")]


def is_requested(package: Package) -> bool:
    """Whether pip installed it by name. conda and older uv mark every package so, which tells nothing."""
    return os.path.exists(f"{package.source}/REQUESTED") and metadata_text(package, "INSTALLER").strip() == "pip"


def _outermost(path: str, regular: set[str]) -> str:
    parts = path.split("/")
    prefixes = ("/".join(parts[:length]) for length in range(1, len(parts)))
    top_level = path if len(parts) == 1 else ""
    return next((prefix for prefix in prefixes if prefix in regular), top_level).replace("/", ".")


def _has_code(package: Package, module: str) -> bool:
    """An editable package keeps its code elsewhere, so its word is taken."""
    stem = f"{package.location}/{module}"
    return package.origin == "editable" or os.path.exists(f"{stem}/__init__.py") or os.path.exists(f"{stem}.py")


def _for_import(modules: Iterable[str]) -> tuple[str, ...]:
    return tuple(
        module
        for module in sorted(modules)
        if all(part.isidentifier() and not _NOT_FOR_IMPORT.fullmatch(part) for part in module.split("."))
    )


def _letters(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())
