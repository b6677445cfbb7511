"""`envfix undo`."""

import os

from envfix.collect.interpreter import find_python, read_interpreter
from envfix.install.journal import state_folder
from envfix.install.lock import locked
from envfix.install.undo import undo_last
from envfix.model.plan import Undoable
from envfix.model.request import PathLike


def undo(python: PathLike | None = None, *, force: bool = False) -> Undoable | None:
    """Restore the state before the last apply, offline. Returns that apply, or None where there is none.

    `force` goes on although the environment has changed since, or another host left its lock.
    """
    interpreter, _ = read_interpreter(*find_python(python, os.environ), os.environ)
    if not os.path.isdir(state_folder(interpreter)):
        return None
    with locked(interpreter, force=force):
        return undo_last(interpreter, force=force)
