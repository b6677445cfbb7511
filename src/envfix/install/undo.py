"""Taking back the newest change, from its journal and saved files alone."""

import os
from typing import Any

from envfix.install.journal import is_finished, journals, numbered_folders
from envfix.install.programs import swap
from envfix.model.codec import SCHEMA, decode
from envfix.model.errors import WorkError
from envfix.model.interpreter import Interpreter
from envfix.model.plan import Plan, Undoable
from envfix.model.text import listed


def undo_last(python: Interpreter, *, force: bool = False) -> Undoable | None:
    """Call it under the lock. None where there is nothing to undo."""
    folders = journals(python)
    abandoned = [folder for folder in numbered_folders(python) if folder not in folders]
    for folder in abandoned:
        swap.forget(folder)
    if not folders or abandoned:
        # An apply killed while staging changed nothing, and undoing that must not take back the one before it.
        return None
    journal, described = _read(folders[-1])
    if not described.interrupted and not force and (changed := _changed_since(folders[-1], journal)):
        raise WorkError(
            f"the environment has changed since that apply: {listed(changed)}; nothing was undone",
            "`envfix undo --force` restores the old files over those changes",
        )
    swap.restore(folders[-1])
    return described


def _read(folder: str) -> tuple[Any, Undoable]:
    try:
        journal = swap.read_journal(folder)
        if journal["schema"] != SCHEMA:
            raise WorkError(f"the journal in {folder} is from a newer envfix", f"run python3 {folder}/recover.py")
        plan = decode(Plan, journal["plan"])
        held = sum(entry.stat(follow_symlinks=False).st_size for entry in _backups(folder))
        number = int(os.path.basename(folder))
        return journal, Undoable(number, journal["time"], not is_finished(folder), plan.packages, plan.env, held)
    except (ValueError, KeyError, TypeError) as error:
        raise WorkError(f"the journal in {folder} is damaged: {error}", f"the old files are in {folder}/old") from error


def _backups(folder: str) -> list[os.DirEntry[str]]:
    old = os.path.join(folder, "old")
    return list(os.scandir(old)) if os.path.isdir(old) else []


def _changed_since(folder: str, journal: Any) -> list[str]:
    """The packages, or else the files, that are no longer as the apply left them."""
    root = swap.environment_of(folder)
    changed = []
    for path, _, staged, size in journal["files"]:
        live = os.path.join(root, path)
        now = os.lstat(live).st_size if os.path.islink(live) or os.path.isfile(live) else None
        # Sizes, because copying an environment changes every time stamp.
        if now != size and (staged or not path.endswith(".pyc")):
            changed.append(path)
    packages = [part for path in changed for part in path.split("/") if part.endswith(".dist-info")]
    return sorted({part.removesuffix(".dist-info") for part in packages}) or changed
