"""The children that ask the interpreter and the driver. They work while envfix loads, so this imports little."""

import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Mapping

from envfix.collect.environment import HINT, find_python
from envfix.model.errors import InputError
from envfix.probes.child import Child

_INTERPRETER_TIMEOUT = 60.0
# Without persistence mode, waking eight GPUs takes tens of seconds.
_DRIVER_TIMEOUT = "60"


class Questions:
    def __init__(self, python: str | os.PathLike[str] | None, environ: Mapping[str, str], *, machine: bool) -> None:
        self.about = python, dict(environ), machine
        self.executable, self.chosen_by = find_python(python, environ)
        self.cuda = self.nvml = None
        if machine:
            timeout = _driver_timeout(environ)
            # Under the examined interpreter, whose own RPATH and start-up hooks decide which libcuda loads.
            self.cuda = self._start("cuda_init", environ, timeout, await_exit=False)
            bindings = importlib.util.find_spec("pynvml")
            arguments = {"bindings_folder": os.path.dirname(bindings.origin or "") if bindings else ""}
            own = [sys.executable, "-I", "-S"]
            self.nvml = Child(own, "nvml", arguments, environ=environ, timeout=timeout, await_exit=False)
        self.interpreter = self._start("interpreter", environ, _INTERPRETER_TIMEOUT, await_exit=True)

    def _start(self, program: str, environ: Mapping[str, str], timeout: float, *, await_exit: bool) -> Child:
        try:
            return Child([self.executable], program, {}, environ=environ, timeout=timeout, await_exit=await_exit)
        except OSError as error:
            raise InputError(f"cannot run the interpreter {self.executable}: {error.strerror}", HINT) from error

    def abandon(self) -> None:
        for child in filter(None, (self.interpreter, self.cuda, self.nvml)):
            child.stop()


_asked_early: list[Questions] = []


def ask_early(python: str | None) -> None:
    """For a command that is about to examine this machine. What is wrong with `python` is said when it does."""
    with contextlib.suppress(InputError, OSError):
        _asked_early.append(Questions(python, os.environ, machine=True))


def ask(python: str | os.PathLike[str] | None, environ: Mapping[str, str], *, machine: bool) -> Questions:
    """An early answer serves once, and only the very same question."""
    while _asked_early:
        early = _asked_early.pop()
        if early.about == (python, dict(environ), machine):
            return early
        early.abandon()
    return Questions(python, environ, machine=machine)


def _driver_timeout(environ: Mapping[str, str]) -> float:
    text = environ.get("ENVFIX_DRIVER_TIMEOUT") or _DRIVER_TIMEOUT
    if not re.fullmatch(r"[0-9]{1,5}(\.[0-9]+)?", text) or not float(text):
        raise InputError(f"ENVFIX_DRIVER_TIMEOUT must be a number of seconds, not {text!r}")
    return float(text)
