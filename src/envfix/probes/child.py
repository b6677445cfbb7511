"""Running one of the programs in a child process that cannot outlive its deadline."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from envfix.model.frozen import frozen

_START = os.path.join(os.path.dirname(__file__), "programs", "start.py")
_MARK = "\nenvfix-result "
_OUTPUT_KEPT = 1 << 18


@frozen
class Ending:
    result: dict[str, Any] | None
    output: str
    status: int | None
    """None when it had to be stopped; negative for a signal."""

    @property
    def how(self) -> str:
        if self.status is None:
            return "no answer by the deadline"
        if self.status < 0:
            return f"ended by {next((one.name for one in signal.Signals if one == -self.status), -self.status)}"
        last = self.output.strip().rpartition("\n")[2].strip()
        return f"exit status {self.status}" + (f": {last[:300]}" if last else "")


class Child:
    """Starts at once. Raises OSError where the interpreter cannot be run."""

    def __init__(
        self,
        python: Sequence[str],
        program: str,
        arguments: Mapping[str, object],
        *,
        environ: Mapping[str, str],
        timeout: float,
        on_exit: Callable[["Child"], None] | None = None,
    ) -> None:
        self._deadline = time.monotonic() + timeout
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `wait`)
        self._process = subprocess.Popen(
            [*python, _START, program, str(timeout), json.dumps(arguments)],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=environ,
            start_new_session=True,
        )
        self._ended = threading.Event()
        threading.Thread(target=self._watch, args=(on_exit,), daemon=True).start()

    def _watch(self, on_exit: Callable[["Child"], None] | None) -> None:
        self._process.wait()
        self._ended.set()
        if on_exit:
            on_exit(self)

    @property
    def time_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def stop(self) -> None:
        """Kill it and what it started. A process stuck in the driver ignores that, and is abandoned."""
        self._deadline = 0.0
        if not self._ended.is_set():
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._ended.wait(1)

    def wait(self) -> Ending:
        with self._output:
            try:
                in_time = self._ended.wait(self.time_left)
            finally:
                self.stop()
            self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
            output = self._output.read().decode(errors="replace")
        before, mark, after = output.rpartition(_MARK)
        if mark:
            with contextlib.suppress(ValueError):
                return Ending(json.JSONDecoder().raw_decode(after)[0], before, 0)
        return Ending(None, output, self._process.returncode if in_time else None)
