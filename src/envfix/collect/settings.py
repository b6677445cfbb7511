"""The files that can set NCCL's variables."""

import os
from collections.abc import Iterator

from envfix.collect.reading import Reading
from envfix.collect.variables import read_variables
from envfix.model.settings import ConfiguredValue, Settings

_SYSTEM_FILE = "/etc/nccl.conf"
_MOST_BYTES = 1 << 20


def read_settings(reading: Reading) -> Settings | None:
    # With a described target these are the build machine's files, and say nothing about the job.
    named = reading.environ.get("NCCL_CONF_FILE")
    paths = [named or _own_file(), _SYSTEM_FILE] if reading.on_target else [named]
    values: dict[str, ConfiguredValue] = {}
    for path in filter(None, paths):
        for name, value in _assignments(reading.files.root, path):
            values.setdefault(name, value)
    return Settings(values)


def _own_file() -> str | None:
    """NCCL asks the password database for the home folder, and ignores HOME."""
    import pwd

    try:
        return os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".nccl.conf")
    except KeyError:
        return None


def _assignments(root: str, path: str) -> Iterator[tuple[str, ConfiguredValue]]:
    """NCCL splits a line at its first `=` and trims nothing: quotes, spaces and carriage returns stay."""
    if not os.path.isfile(root + path):  # opening a pipe would wait for ever
        return
    try:
        with open(root + path, "rb") as file:
            lines = file.read(_MOST_BYTES).decode(errors="replace").split("\n")
    except OSError:
        return
    for number, line in enumerate(lines, 1):
        name, equals, text = line.partition("=")
        # Only NCCL and its plugins read their variables late enough to see these.
        if equals and name.startswith(("NCCL_", "OFI_NCCL_", "FI_", "UCX_")):
            for value in read_variables({name: text}).values():
                yield name, ConfiguredValue(value, f"{path}:{number}")
