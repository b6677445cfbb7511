"""`envfix undo`."""

import os
from collections.abc import Callable

from envfix.collect.interpreter import find_interpreter
from envfix.collect.packages import read_packages
from envfix.install.journal import journals, state_folder
from envfix.install.lock import locked
from envfix.install.undo import forget_all, undo_last, undoables
from envfix.model.interpreter import Interpreter
from envfix.model.paths import PathLike
from envfix.model.plan import Undoable


def _interpreter(python: PathLike | None) -> Interpreter:
    # A stored variable fix or a half-swapped package may run at start-up, and must not keep anyone from undoing it.
    environ = {**os.environ, "ENVFIX_NO_HOOK": "1"}
    return find_interpreter(python, environ)


def undo(
    python: PathLike | None = None, *, force: bool = False, confirm: Callable[[Undoable], bool] | None = None
) -> Undoable | None:
    """Restore the state before the last apply, offline. Returns that apply, or None where there is none.

    `force` goes on although the environment has changed since, or another host left its lock. `confirm` is
    asked if the undo would break a package that was installed later; without it or `force`, that is an error.
    """
    interpreter = _interpreter(python)
    if not os.path.isdir(state_folder(interpreter)):
        return None
    with locked(interpreter, force=force, frees_space=True):
        return undo_last(interpreter, read_packages(interpreter), force=force, confirm=confirm)


def count_undoable(python: PathLike | None = None) -> int:
    return len(journals(_interpreter(python)))


def history(python: PathLike | None = None) -> tuple[Undoable, ...]:
    """The applies that can be undone, oldest first."""
    return undoables(_interpreter(python))


def forget_history(python: PathLike | None = None) -> tuple[Undoable, ...]:
    """Delete the saved files of every apply, which then cannot be undone. Returns those applies."""
    interpreter = _interpreter(python)
    if not os.path.isdir(state_folder(interpreter)):
        return ()
    with locked(interpreter, frees_space=True):
        return forget_all(interpreter)
