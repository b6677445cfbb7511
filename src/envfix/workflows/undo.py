"""`envfix undo`."""

import os

from envfix.collect.interpreter import find_interpreter
from envfix.install.journal import state_folder
from envfix.install.lock import locked
from envfix.install.undo import forget_all, undo_last, undoables
from envfix.model.interpreter import Interpreter
from envfix.model.plan import Undoable
from envfix.model.request import PathLike


def _interpreter(python: PathLike | None) -> Interpreter:
    # A stored variable fix or a half-swapped package may run at start-up, and must not keep anyone from undoing it.
    environ = {**os.environ, "ENVFIX_NO_HOOK": "1"}
    return find_interpreter(python, environ)


def undo(python: PathLike | None = None, *, force: bool = False) -> Undoable | None:
    """Restore the state before the last apply, offline. Returns that apply, or None where there is none.

    `force` goes on although the environment has changed since, or another host left its lock.
    """
    interpreter = _interpreter(python)
    if not os.path.isdir(state_folder(interpreter)):
        return None
    with locked(interpreter, force=force):
        return undo_last(interpreter, force=force)


def history(python: PathLike | None = None) -> tuple[Undoable, ...]:
    """The applies that can be undone, oldest first."""
    return undoables(_interpreter(python))


def forget_history(python: PathLike | None = None) -> tuple[Undoable, ...]:
    """Delete the saved files of every apply, which then cannot be undone. Returns those applies."""
    interpreter = _interpreter(python)
    if not os.path.isdir(state_folder(interpreter)):
        return ()
    with locked(interpreter):
        return forget_all(interpreter)
