"""The way in which a launch can fail."""

from envfix.model.errors import EnvfixError


class CommandError(EnvfixError):
    """The command cannot be started. The exit status is a shell's."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program}: {error.strerror}")
        self.shell_status = 127 if isinstance(error, FileNotFoundError) else 126
