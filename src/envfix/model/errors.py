"""The ways in which a command can stop, and the exit status of each."""

from enum import IntEnum

from envfix.model.text import without_credentials


class Exit(IntEnum):
    FINE = 0
    FAILED = 1
    BAD_INPUT = 2
    CANNOT_WORK = 3
    REFUSED_TO_START = 125
    INTERRUPTED = 130


class EnvfixError(Exception):
    """A failure with a message for the user and, where there is one, the way forward."""

    status = Exit.CANNOT_WORK

    def __init__(self, message: str, hint: str = "") -> None:
        self.message, self.hint = without_credentials(message), without_credentials(hint)
        super().__init__(self.message)


class InputError(EnvfixError):
    """Bad usage or unreadable input."""

    status = Exit.BAD_INPUT


class WorkError(EnvfixError):
    """The network, permissions or the disk kept envfix from its work."""


class NoSolutionError(EnvfixError):
    """No set of packages satisfies the request on the target."""

    status = Exit.FAILED
