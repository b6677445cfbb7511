"""Running one of the programs in a child process that cannot outlive its deadline.

The driver's children start through this module before the rest of envfix has loaded, so it must import little."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Collection, Mapping, Sequence

from envfix.probes.bare_fork import START, BareFork, nameless_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MARK = "\nenvfix-result "
_OUTPUT_KEPT = 1 << 18


class Ending:
    """How a child ended: the result that it printed, if any, its other output and its exit status."""

    def __init__(self, result: dict[str, Any] | None, output: str, status: int | None) -> None:
        self.result, self.output = result, output
        self.status = status
        """None when it had to be stopped; negative for a signal."""

    @property
    def how(self) -> str:
        if self.status is None:
            return "no answer by the deadline"
        if self.status < 0:
            return f"ended by {next((known.name for known in signal.Signals if known == -self.status), -self.status)}"
        last = self.output.strip().rpartition("\n")[2].strip()
        return f"exit status {self.status}" + (f": {last[:300]}" if last else "")


class Child:
    """A program in a child process, which starts at once. Raises OSError where the interpreter cannot be run."""

    def __init__(
        self,
        python: Sequence[str],
        program: str,
        arguments: Mapping[str, object],
        *,
        environ: Mapping[str, str],
        timeout: float,
        await_exit: bool = True,
        begun: BareFork | None = None,
    ) -> None:
        """A process that has used the driver takes a tenth of a second to exit: `await_exit=False` saves that.

        `begun` is this very program, already running.
        """
        self.started = time.monotonic()
        self._deadline, self._await_exit = self.started + timeout, await_exit
        self._left_to_exit = False
        self._output = begun.output if begun else nameless_file()  # closed by `wait`
        self._process = begun or subprocess.Popen(
            [*python, START, program, str(timeout), json.dumps(arguments)],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=environ,
            start_new_session=True,
        )

    @property
    def exited(self) -> bool:
        return self._process.poll() is not None

    @property
    def done(self) -> bool:
        """Whether `wait` would return at once."""
        return self.exited or time.monotonic() >= self._deadline or self._answered_early()

    @property
    def descriptor(self) -> int:
        """The file of its output, which a fork must keep open to `watch` it."""
        return self._output.fileno()

    def watch(self) -> Ending:
        """Wait for its result in a fork of the process that started it, where its exit cannot be seen."""
        while (result := _result_in(self._tail())[0]) is None and time.monotonic() < self._deadline:
            time.sleep(0.002)
        return Ending(result, "", None if result is None else 0)

    def _answered_early(self) -> bool:
        return not self._await_exit and _result_in(self._tail())[0] is not None

    def _tail(self) -> str:
        descriptor = self._output.fileno()
        start = max(0, os.fstat(descriptor).st_size - _OUTPUT_KEPT)
        if not hasattr(os, "pread"):  # Windows, where it is read only after the exit
            self._output.seek(start)
            return self._output.read().decode(errors="replace")
        return os.pread(descriptor, _OUTPUT_KEPT, start).decode(errors="replace")  # the child shares the position

    def stop(self) -> None:
        """Kill it and what it started. A process stuck in the driver ignores that, and is abandoned."""
        self._deadline = 0.0
        if not self._left_to_exit and not self.exited:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait(1)

    def wait(self) -> Ending:
        with self._output:
            try:
                first_done([self])
                status = self._process.poll()
                if status is None and self._answered_early():
                    self._left_to_exit = True
                    threading.Thread(target=self._process.wait, daemon=True).start()
            finally:
                self.stop()
            result, output = _result_in(self._tail())
        return Ending(result, output, status if result is None else 0)


def first_done(children: Collection[Child]) -> Child:
    """It polls, since a thread for each would keep `collect` from forking."""
    started = time.monotonic()
    while not (found := next((child for child in children if child.done), None)):
        time.sleep(min(0.05, 0.001 + (time.monotonic() - started) / 100))
    return found


def _result_in(output: str) -> tuple[dict[str, Any] | None, str]:
    before, mark, after = output.rpartition(_MARK)
    with contextlib.suppress(ValueError):
        if mark:
            return json.JSONDecoder().raw_decode(after)[0], before
    return None, output
