"""A real pseudo-terminal, and what a person would see on it."""

import fcntl
import os
import select
import struct
import subprocess
import sys
import termios

from envfix.model.text import without_colour

_PATIENCE = 120


def seen(output):
    """The lines that remain once each carriage return has had its effect."""
    lines = []
    for written in without_colour(output).split("\n"):
        line = ""
        for part in written.split("\r"):
            line = part + line[len(part) :]
        lines.append(line.rstrip())
    return "\n".join(lines)


class Terminal:
    """`command` with the terminal as its controlling one. `streams` may send stdin, stdout or stderr elsewhere."""

    def __init__(self, *command, env=None, columns=80, **streams):
        self._master, side = os.openpty()
        fcntl.ioctl(side, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "NO_COLOR")}
        self._process = subprocess.Popen(
            list(map(str, command)),
            env={**inherited, "TERM": "xterm", **(env or {})},
            start_new_session=True,
            pass_fds=[side],
            preexec_fn=lambda: fcntl.ioctl(side, termios.TIOCSCTTY, 0),  # noqa: PLW1509
            **{**dict.fromkeys(("stdin", "stdout", "stderr"), side), **streams},
        )
        os.close(side)
        self._bytes = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._master)

    @property
    def output(self):
        return self._bytes.decode(errors="replace")

    def _read(self):
        assert select.select([self._master], [], [], _PATIENCE)[0], self.output
        try:
            more = os.read(self._master, 1 << 16)
        except OSError:
            return False
        self._bytes += more
        return bool(more)

    def wait_for(self, text):
        while text not in self.output:
            assert self._read(), self.output

    def type(self, keys):
        os.write(self._master, keys.encode())

    def finish(self):
        while self._read():
            pass
        return self._process.wait()


def envfix_on_terminal(*arguments, **options):
    return Terminal(sys.executable, "-m", "envfix", *arguments, **options)
