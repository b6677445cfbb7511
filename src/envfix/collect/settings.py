"""What the variables point at, and the files that can set them too."""

import os
import re
from collections.abc import Iterator

from envfix.collect.reading import Reading
from envfix.collect.sysfs import text_of
from envfix.collect.variables import read_variables
from envfix.model.settings import ArchWords, ConfiguredValue, Settings

_SYSTEM_FILE = "/etc/nccl.conf"


def read_settings(reading: Reading) -> Settings | None:
    torch, environ = reading.env.torch, reading.environ
    words = read_arch_words(torch.path) if torch and environ.get("TORCH_CUDA_ARCH_LIST") else None
    cache = environ.get("TRITON_CACHE_DIR", "").strip()
    blocked = reading.on_target and cache and not _writable(cache)
    return Settings(_nccl_conf(reading), words, ("TRITON_CACHE_DIR",) if blocked else ())


def read_arch_words(torch_folder: str) -> ArchWords | None:
    """From torch's source, because vendors patch the list and every release extends it."""
    source = text_of(os.path.join(torch_folder, "utils", "cpp_extension.py"))
    function = source.partition("\ndef _get_cuda_arch_flags(")[2].partition("\ndef ")[0]
    numbers = re.search(r"^ +supported_arches = \[([^\]]*)\]$", function, re.M)
    if numbers is None:
        return None
    names = re.findall(r"""^ +\(['"]([A-Z][\w+]*)['"], ['"]([\w.;+]+)['"]\),""", function, re.M)
    return ArchWords(tuple(re.findall(r"\d+\.\d[a-z]?", numbers[1])), dict(names), '"native"' in function)


def _writable(folder: str) -> bool:
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


def _nccl_conf(reading: Reading) -> dict[str, ConfiguredValue]:
    # With a described target these are the build machine's files, and say nothing about the job.
    named = reading.environ.get("NCCL_CONF_FILE")
    paths = [named or _own_file(), _SYSTEM_FILE] if reading.on_target else [named]
    values: dict[str, ConfiguredValue] = {}
    for path in filter(None, paths):
        for name, value in _assignments(reading.files.root, path):
            values.setdefault(name, value)
    return values


def _own_file() -> str | None:
    """NCCL asks the password database for the home folder, and ignores HOME."""
    import pwd

    try:
        return os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".nccl.conf")
    except KeyError:
        return None


def _assignments(root: str, path: str) -> Iterator[tuple[str, ConfiguredValue]]:
    """NCCL splits a line at its first `=` and trims nothing: quotes, spaces and carriage returns stay."""
    for number, line in enumerate(text_of(root + path).split("\n"), 1):
        name, equals, text = line.partition("=")
        # Only NCCL and its plugins read their variables late enough to see these.
        if equals and name.startswith(("NCCL_", "OFI_NCCL_", "FI_", "UCX_")):
            for value in read_variables({name: text}).values():
                yield name, ConfiguredValue(value, f"{path}:{number}")
