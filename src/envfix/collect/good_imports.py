"""Remembering that a package imported, so that a harmless suspicion costs one import and not one on every run."""

import os
from contextlib import suppress
from pathlib import Path

from envfix.formats.binary import contents_of
from envfix.formats.cache import cache_folder
from envfix.formats.textfile import write_text
from envfix.model.errors import WorkError
from envfix.model.snapshot import Snapshot


def has_imported(name: str, env: Snapshot, suspicion: object) -> bool:
    """Whether it did so under this very suspicion, beside these packages and with these variables."""
    return os.path.exists(_marker(name, env, suspicion))


def remember_import(name: str, env: Snapshot, suspicion: object) -> None:
    with suppress(WorkError):
        write_text(_marker(name, env, suspicion), "")


def _marker(name: str, env: Snapshot, suspicion: object) -> Path:
    import hashlib

    record = contents_of(f"{env.installed[name].source}/RECORD")
    state = name, suspicion, str(env.torch), list(map(str, env.packages or ())), env.variables, record
    return cache_folder() / "imported" / hashlib.sha256(ascii(state).encode()).hexdigest()
