"""The child processes that query the interpreter and the driver.

They start before the rest of envfix has loaded, so this module must import little."""

import importlib.util
import os
import re
import sys
from collections.abc import Mapping
from functools import partial

from envfix.collect.environment import HINT, find_python
from envfix.model.errors import InputError
from envfix.probes.bare_fork import DRIVER_TIMEOUT, BareFork
from envfix.probes.child import Ending
from envfix.probes.early import start

_INTERPRETER_TIMEOUT = 60.0
_READ_BY_DRIVER = ("CUDA", "LD_", "NV", "__NV")


class QueryProcesses:
    """Start the children. `interpreter`, `cuda` and `nvml` give their answers; the last two need `machine`."""

    def __init__(
        self,
        python: str | os.PathLike[str] | None,
        environ: Mapping[str, str],
        *,
        machine: bool,
        early: bool = False,
        cuda: BareFork | None = None,
    ) -> None:
        """With `early`, the children are kept for the next caller that asks the same. `cuda` has begun already.

        Without it, envfix waits for the driver's children to exit, or a job that `run` starts would inherit them.
        """
        self.executable, self.chosen_by = find_python(python, environ)
        ask = partial(start, environ=environ, early=early)
        self._environ = environ
        self.cuda = self.nvml = None
        try:
            if machine:
                ask_driver = partial(ask, timeout=_driver_timeout(environ), await_exit=not early)
                # Under the examined interpreter, whose own RPATH decides which libcuda loads. Its start-up hooks
                # can take a quarter of the time and seldom matter, so they are left out at first.
                self.cuda = ask_driver([self.executable, "-S"], "cuda_init", {}, begun=cuda)
                self._ask_with_hooks = partial(ask_driver, [self.executable], "cuda_init", {})
                bindings = importlib.util.find_spec("pynvml")
                folder = os.path.dirname(bindings.origin or "") if bindings else ""
                self.nvml = ask_driver([sys.executable, "-I", "-S"], "nvml", {"bindings_folder": folder})
            self.interpreter = ask([self.executable], "interpreter", {}, timeout=_INTERPRETER_TIMEOUT)
        except OSError as error:
            raise InputError(f"cannot run the interpreter {self.executable}: {error.strerror}", HINT) from error

    def repeat_after_hooks(self, answer: Ending) -> None:
        """Start CUDA anew with the interpreter's start-up hooks, if its `answer` shows that they affect the driver."""
        if self.cuda is None or answer.result is None:
            return
        changed = self._environ.items() ^ answer.result["environ"].items()
        if answer.result["has_libcuda"] or any(name.startswith(_READ_BY_DRIVER) for name, _ in changed):
            self.cuda.stop()
            self.cuda.wait()
            self.cuda = self._ask_with_hooks()

    def stop(self) -> None:
        for child in filter(None, (self.interpreter, self.cuda, self.nvml)):
            child.stop()


def _driver_timeout(environ: Mapping[str, str]) -> float:
    text = environ.get("ENVFIX_DRIVER_TIMEOUT") or str(DRIVER_TIMEOUT)
    if not re.fullmatch(r"[0-9]{1,5}(\.[0-9]+)?", text) or not float(text):
        raise InputError(f"ENVFIX_DRIVER_TIMEOUT must be a number of seconds, not {text!r}")
    return float(text)
