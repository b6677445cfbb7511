"""The journals under an environment's `.envfix` folder, one numbered folder for each apply."""

import os

from envfix.install.programs.swap import JOURNAL, KEPT
from envfix.model.interpreter import Interpreter


def state_folder(python: Interpreter) -> str:
    return os.path.join(python.scheme["data"], ".envfix")


def numbered_folders(python: Interpreter) -> list[str]:
    """Oldest first. One without a journal holds only staged files."""
    state = state_folder(python)
    try:
        numbers = sorted(int(name) for name in os.listdir(state) if name.isascii() and name.isdigit())
    except OSError:
        return []
    return [os.path.join(state, str(number)) for number in numbers]


def journals(python: Interpreter) -> list[str]:
    return [folder for folder in numbered_folders(python) if os.path.exists(os.path.join(folder, JOURNAL))]


def is_finished(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, KEPT))


def unfinished_journal(python: Interpreter) -> str | None:
    return next((folder for folder in journals(python) if not is_finished(folder)), None)
