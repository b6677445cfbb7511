"""From what the user typed to the job that the trials run, and the environment that it uses."""

import math
import os
import re
import resource
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from envfix.collect.environment import is_own_tool
from envfix.collect.live import collect
from envfix.experiments.trials import UserJob
from envfix.launch.command import read_command, without_env_prefix
from envfix.launch.trial import PassRule
from envfix.matrix.store import Matrix
from envfix.model.errors import InputError
from envfix.model.paths import PathLike
from envfix.model.snapshot import Snapshot

_OWN_LIMITS = (resource.RLIMIT_NOFILE, resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE)
_KEEP_PYTHON_FROM_STARTING = ("PYTHON", "LD_")


def pass_rule(until: str | None, ok_after: float | None, timeout: float | None, budget: float) -> PassRule:
    for option, seconds in (("--ok-after", ok_after), ("--timeout", timeout), ("--budget", budget)):
        if seconds is not None and not 0 < seconds < math.inf:
            raise InputError(f"{option} takes a number of seconds above 0")
    if ok_after and timeout and timeout <= ok_after:
        raise InputError("--timeout would stop every run before --ok-after could pass it", "make --timeout the longer")
    try:
        pattern = None if until is None else re.compile(until, re.M)
    except re.error as error:
        raise InputError(f"--until takes a regular expression: {error}") from error
    if pattern and pattern.search(""):
        raise InputError("--until matches empty output, so every run would pass")
    return PassRule(pattern, ok_after, timeout)


def user_job(command: Sequence[str], python: str | None, rule: PassRule) -> UserJob:
    """With `python`, a bare `python` or `torchrun` is that environment's."""
    if isinstance(command, str) or not command or not command[0]:
        raise InputError("there is no command to run", "for example: envfix fix -- python train.py")
    words, environ = without_env_prefix(command, os.environ)
    folders = [folder for folder in environ.get("PATH", os.defpath).split(os.pathsep) if not is_own_tool(folder)]
    if python and os.path.dirname(python) not in folders[:1]:
        folders.insert(0, os.path.dirname(python))
    environ["PATH"] = os.pathsep.join(folders)
    if shutil.which(words[0], path=environ["PATH"]) is None:
        raise InputError(f"cannot run {words[0]}: there is no such program, or it is not executable")
    return UserJob(tuple(words), environ, rule=rule)


def environment_of(job: UserJob, python: PathLike | None, matrix: Matrix) -> Snapshot:
    """The named environment, else that of the command's own Python, else the active one."""
    python = python or read_command(job.command, job.environ).python
    try:
        return collect(python, matrix, environ=job.environ)
    except InputError:  # the very fault may be a variable that keeps Python from starting
        plain = {name: value for name, value in job.environ.items() if not name.startswith(_KEEP_PYTHON_FROM_STARTING)}
        return collect(python, matrix, environ=plain)


@contextmanager
def own_limits_raised() -> Iterator[None]:
    """A limit that breaks the job must not break the search. Each trial gets the user's limits back."""
    before = {kind: resource.getrlimit(kind) for kind in _OWN_LIMITS}
    for kind, (_, hard) in before.items():
        resource.setrlimit(kind, (hard, hard))
    try:
        yield
    finally:
        for kind, limits in before.items():
            resource.setrlimit(kind, limits)
