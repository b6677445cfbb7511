"""Starting a program with a bare fork, since even importing `subprocess` would delay the driver's start.

This is the first thing that `doctor` does, so the module imports only what the interpreter has loaded already."""

from __future__ import annotations

import atexit
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

_SIGKILL = 9  # `signal` is slow to import
START = os.path.join(os.path.dirname(__file__), "programs", "start.py")
DRIVER_TIMEOUT = 60.0
"""Without persistence mode, waking eight GPUs takes tens of seconds."""


def nameless_file() -> IO[bytes]:
    """In memory on Linux, where it needs neither a writable folder nor the modules behind `tempfile`."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("envfix"), "w+b")
    import tempfile

    return tempfile.TemporaryFile()


def can_fork() -> bool:
    """Whether this process has one thread, and the three standard streams that a fork replaces."""
    return all((sys.__stdin__, sys.__stdout__, sys.__stderr__)) and len(os.listdir("/proc/self/task")) == 1


class BareFork:
    """A program without arguments under `python -S`, in a session of its own. `Child` takes it for a `Popen`."""

    def __init__(self, python: str, program: str, timeout: float) -> None:
        self.output = nameless_file()
        self._status: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            try:
                _redirect(self.output.fileno())
                _run(python, program, str(timeout))
            finally:
                os._exit(127)
        atexit.register(self._kill)  # in case the command ends before a `Child` has taken it over

    def _kill(self) -> None:
        from contextlib import suppress

        with suppress(ProcessLookupError):  # another thread may be waiting for it
            if self.poll() is None:
                os.kill(self.pid, _SIGKILL)

    def poll(self) -> int | None:
        if self._status is None:
            try:
                ended, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # SIGCHLD is ignored, so nothing was kept of it
                ended, status = self.pid, 0
            self._status = os.waitstatus_to_exitcode(status) if ended else None
        return self._status

    def wait(self, timeout: float = float("inf")) -> int | None:
        deadline = time.monotonic() + timeout
        while self.poll() is None and time.monotonic() < deadline:
            time.sleep(0.005)
        return self._status


def _redirect(output: int) -> None:
    """Leave the session, and keep no file open but `output` and an empty input."""
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__


def _run(python: str, program: str, deadline: str) -> None:
    """Start `python`, unless this process is that very file and would load the driver as a new one does."""
    with open("/proc/self/maps", "rb") as maps:
        is_untouched = b"/libcuda.so" not in maps.read()
    if not (is_untouched and os.path.realpath(python) == os.readlink("/proc/self/exe")):
        os.execv(python, [python, "-S", START, program, deadline, "{}"])
    from envfix.probes.programs import start

    start.run(program, deadline, "{}")
