"""Moves files into and out of an environment as a journal lists them.

A copy lies beside each journal as recover.py. If envfix itself cannot run, `python3 recover.py` restores the state
before that change. It needs no network, and is safe to run again after an interruption.

In journal.json, paths are relative to the environment. Entry N of "files" is [path, had a file, staged file, ...];
the file that it had is kept as old/N. That backup exists only while it is whole and its place is free for it, so
the files on disk alone tell how far a swap or a restore has come.

Since format 2, the folders in "leaving" and "arriving" hold nothing but listed files, and move in one step where the
file system allows. One that left lies at its own path under whole/, with the backups of its files in it.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import sys
from collections.abc import Iterable
from typing import Any

FORMAT = 2
JOURNAL = "journal.json"
KEPT = "kept"
_STAYS = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT, errno.ENOTDIR, errno.EBUSY, errno.EACCES, errno.EROFS)
ASIDE = ".envfix-part"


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
        discard(target + ASIDE)
        shutil.copy2(source, target + ASIDE, follow_symlinks=False)
        os.replace(target + ASIDE, target)
        os.unlink(source)


def _move_folder(source: str, target: str) -> bool:
    """False where its files have to go one by one: across file systems, or from a lower layer of an image."""
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
    except OSError:
        return False
    return True


def discard(path: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        os.unlink(path)


def bytecode_of(paths: Iterable[str]) -> list[str]:
    modules: dict[str, set[str]] = {}
    for path in paths:
        if path.endswith(".py"):
            folder, _, name = path.rpartition("/")
            modules.setdefault(f"{folder}/__pycache__", set()).add(name[:-3])
    found = []
    for cache, names in modules.items():
        with contextlib.suppress(OSError):
            for name in os.listdir(cache):
                stems = (name.rsplit(".", dots)[0] for dots in range(2, name.count(".") + 1))
                if name.endswith(".pyc") and not names.isdisjoint(stems):
                    found.append(f"{cache}/{name}")
    return found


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
    os.makedirs(f"{folder}/old", exist_ok=True)
    left = tuple(f"{path}/" for path in journal["leaving"] if _move_folder(f"{root}/{path}", f"{folder}/whole/{path}"))
    for number, (path, had, _, _, _) in enumerate(journal["files"]):
        if had and not path.startswith(left):
            move(f"{root}/{path}", f"{folder}/old/{number}")
    # An empty folder would still import, as a namespace package.
    _remove_if_empty(root, [path for path in journal["emptied"] if not f"{path}/".startswith(left)])
    arriving = journal["arriving"].items()
    came = tuple(f"{staged}/" for path, staged in arriving if _move_folder(f"{folder}/{staged}", f"{root}/{path}"))
    for path in journal["created"]:
        if not os.path.isdir(f"{root}/{path}"):
            os.makedirs(f"{root}/{path}")
    for path, _, staged, _, _ in journal["files"]:
        if staged and not staged.startswith(came):
            move(f"{folder}/{staged}", f"{root}/{path}")


def restore(folder: str) -> None:
    """Put the old files back and delete the journal."""
    root, journal = environment_of(folder), read_journal(folder)
    discard(f"{folder}/{KEPT}")
    sync(folder)
    left = tuple(f"{path}/" for path in journal.get("leaving", ()) if os.path.isdir(f"{folder}/whole/{path}"))
    backups, new = {}, []
    for number, (path, had, staged, *_) in enumerate(journal["files"]):
        live = f"{root}/{path}"
        backup = f"{folder}/whole/{path}" if path.startswith(left) else f"{folder}/old/{number}"
        discard(live + ASIDE)
        if had and os.path.lexists(backup):
            backups[live] = backup
        if staged and (not had or live in backups):
            new.append(live)
    for path in (*bytecode_of(new), *new):
        discard(path)
    created = journal["created"]
    _remove_if_empty(root, [*created, *(f"{path}/__pycache__" for path in created)])
    back = tuple(f"{root}/{path}" for path in left if _move_folder(f"{folder}/whole/{path}", f"{root}/{path}"))
    for path, mode in sorted(journal["emptied"].items()):
        os.makedirs(f"{root}/{path}", exist_ok=True)
        if os.stat(f"{root}/{path}").st_mode != mode:
            os.chmod(f"{root}/{path}", mode)
    # Bytecode last: a second run deletes that of every source file still waiting.
    for live in sorted(backups, key=lambda path: path.endswith(".pyc")):
        if not live.startswith(back):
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
