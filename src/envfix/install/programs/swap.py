"""Moves files into and out of an environment as a journal lists them.

A copy lies beside each journal as recover.py. If envfix itself cannot run, `python3 recover.py` restores the state
before that change. It needs no network, and is safe to run again after an interruption.

In journal.json, paths are relative to the environment. Entry N of "files" is [path, had a file, staged file, ...];
the file that it had is kept as old/N. That backup exists only while it is whole and its place is free for it, so
the files on disk alone tell how far a swap or a restore has come.
"""

from __future__ import annotations

import contextlib
import errno
import glob
import json
import os
import shutil
import sys
from typing import Any

JOURNAL = "journal.json"
KEPT = "kept"
_STAYS = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT, errno.ENOTDIR, errno.EBUSY, errno.EACCES, errno.EROFS)
_ASIDE = ".envfix-part"


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move(source: str, target: str) -> None:
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        discard(target + _ASIDE)
        shutil.copy2(source, target + _ASIDE, follow_symlinks=False)
        os.replace(target + _ASIDE, target)
        os.unlink(source)


def discard(path: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        os.unlink(path)


def bytecode_of(path: str) -> list[str]:
    folder, name = os.path.split(path)
    cache = os.path.join(folder, "__pycache__")
    if not name.endswith(".py") or not os.path.isdir(cache):
        return []
    return glob.glob(glob.escape(os.path.join(cache, name[:-3])) + ".*.pyc")


def environment_of(folder: str) -> str:
    return os.path.dirname(os.path.dirname(os.path.abspath(folder)))


def read_journal(folder: str) -> Any:
    with open(os.path.join(folder, JOURNAL), encoding="utf-8") as file:
        return json.load(file)


def _remove_if_empty(root: str, folders: list[str]) -> None:
    for path in sorted(folders, reverse=True):
        try:
            os.rmdir(os.path.join(root, path))
        except OSError as error:
            if error.errno not in _STAYS:
                raise


def swap(folder: str, journal: Any) -> None:
    root = environment_of(folder)
    os.makedirs(os.path.join(folder, "old"), exist_ok=True)
    for number, (path, had, *_) in enumerate(journal["files"]):
        if had:
            move(os.path.join(root, path), os.path.join(folder, "old", str(number)))
    _remove_if_empty(root, list(journal["emptied"]))  # an empty folder would still import, as a namespace package
    for path in journal["created"]:
        os.makedirs(os.path.join(root, path), exist_ok=True)
    for path, _, staged, *_ in journal["files"]:
        if staged:
            move(os.path.join(folder, staged), os.path.join(root, path))


def restore(folder: str) -> None:
    """Put the old files back and delete the journal."""
    root, journal = environment_of(folder), read_journal(folder)
    discard(os.path.join(folder, KEPT))
    sync(folder)
    backups = {}
    for number, (path, had, staged, *_) in enumerate(journal["files"]):
        live, backup = os.path.join(root, path), os.path.join(folder, "old", str(number))
        discard(live + _ASIDE)
        if had and os.path.lexists(backup):
            backups[live] = backup
        if staged and (not had or live in backups):
            for stale in bytecode_of(live):
                discard(stale)
            discard(live)
    created = journal["created"]
    _remove_if_empty(root, [*created, *(os.path.join(path, "__pycache__") for path in created)])
    for path, mode in sorted(journal["emptied"].items()):
        if not os.path.isdir(os.path.join(root, path)):
            os.mkdir(os.path.join(root, path))
        if os.stat(os.path.join(root, path)).st_mode != mode:
            os.chmod(os.path.join(root, path), mode)
    # Bytecode last: a second run deletes that of every source file still waiting.
    for live in sorted(backups, key=lambda path: path.endswith(".pyc")):
        os.makedirs(os.path.dirname(live), exist_ok=True)
        move(backups[live], live)
    forget(folder)


def forget(folder: str) -> None:
    """The journal goes first, so that a half-deleted folder is never taken for a change to undo."""
    discard(os.path.join(folder, JOURNAL))
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    later = [
        name
        for name in os.listdir(os.path.dirname(here))
        if name.isdigit() and int(name) > int(os.path.basename(here)) and os.path.exists(f"{here}/../{name}/{JOURNAL}")
    ]
    if later:
        sys.exit(f"Change {max(later, key=int)} came later; run its recover.py first.")
    if os.path.exists(os.path.join(here, JOURNAL)):
        restore(here)
    print(f"{environment_of(here)} is as it was before change {os.path.basename(here)}.")
