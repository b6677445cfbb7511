"""Taking back the newest change, from its journal and saved files alone."""

import os
from typing import Any

from envfix.install.drift import changed_since, installed_since, uninstall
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
    newcomers = installed_since(python, journal, described.packages)
    changed = [os.path.basename(path).removesuffix(".dist-info") for path in newcomers]
    if not described.interrupted:
        changed = changed or changed_since(folders[-1], journal)
    if changed and not force:
        raise WorkError(
            f"the environment has changed since that apply: {listed(changed)}; nothing was undone",
            "`envfix undo --force` restores the old files over those changes",
        )
    for dist_info in newcomers:
        uninstall(dist_info, python)
    swap.restore(folders[-1])
    return described


def undoables(python: Interpreter) -> tuple[Undoable, ...]:
    return tuple(_read(folder)[1] for folder in journals(python))


def forget_all(python: Interpreter) -> tuple[Undoable, ...]:
    """Call it under the lock. The oldest goes first, so that what a kill leaves can still be undone in order."""
    applies = undoables(python)
    if any(one.interrupted for one in applies):
        raise WorkError("an interrupted apply still needs its saved files", "run `envfix undo` first")
    for folder in numbered_folders(python):
        swap.forget(folder)
    return applies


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
