"""What a user reads after stopping a command that changes the environment."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from envfix.cli.screen import err


@contextmanager
def interruptible() -> Iterator[None]:
    """Once a change has begun, the interrupt carries the state of the environment."""
    try:
        yield
    except KeyboardInterrupt as stop:
        if str(stop):
            with suppress(OSError):  # after a hang-up there is no terminal
                err().line(("interrupted: ", "bold red"), str(stop))
        raise
