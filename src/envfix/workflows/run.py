"""`envfix run`."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from envfix.collect.environment import find_python, is_own_tool
from envfix.launch.variables import changed
from envfix.model.codec import encode
from envfix.model.errors import EnvfixError, Exit, InputError
from envfix.model.findings import Finding
from envfix.model.paths import PathLike
from envfix.model.ran import Preflight, Ran
from envfix.target.project import ignored, stated_features

if TYPE_CHECKING:
    from envfix.launch.recording import Recording

_DISTRIBUTED = {"multi-node", "rma", "deepep", "flight-recorder"}


def run(
    command: Sequence[str],
    *,
    python: PathLike | None = None,
    features: Sequence[str] = (),
    parallel: Mapping[str, int] | None = None,
    ignore: Sequence[str] = (),
    confirm: Callable[[Finding], bool] | None = None,
    yes: bool = False,
    force: bool = False,
    explain: bool = True,
    announce: Callable[[Preflight], None] | None = None,
) -> Ran:
    """Check the command's environment, fix its variables, and run it with this process's stdin, stdout and stderr.

    A fix that changes a choice is made with `yes`, or where `confirm` agrees; the ranks of a job are never asked.
    `announce` hears what was found, once on each node. `explain=False` replaces this process with the command.
    """
    if sys.platform != "linux":
        raise InputError("envfix can run a job only on Linux")
    from envfix.launch.command import read_command, without_env_prefix
    from envfix.launch.process import become, raise_memlock, supervise
    from envfix.launch.sharing import Node, circumstances
    from envfix.launch.stacks import hook_variables

    if isinstance(command, str) or not command or not command[0]:
        raise InputError("there is no command to run", "for example: envfix run -- python train.py")
    words, environ = without_env_prefix(command, os.environ)
    if "PATH" in environ:
        environ["PATH"] = os.pathsep.join(
            folder for folder in environ["PATH"].split(os.pathsep) if not is_own_tool(folder)
        )
    stated, silenced = stated_features(features), ignored(ignore)
    chosen = None if python is None else find_python(python, environ)[0]
    notes = list(
        filter(None, [chosen and _put_first_on_path(os.path.dirname(chosen), words[0], environ), raise_memlock()])
    )
    node = Node(words, environ)

    def check() -> Preflight:
        from envfix.experiments.preflight import preflight

        read = read_command(words, environ)
        job = replace(read.job, features=stated, parallel=dict(parallel or {}))
        ask = None if node.has_ranks else confirm
        agree = (lambda _finding: True) if yes else ask
        try:
            read = replace(read, job=job, python=chosen or read.python)
            return preflight(read, environ, node, ignore=silenced, confirm=agree)
        except Exception as error:  # that envfix cannot look is no reason to hold a job back
            reason = error.message if isinstance(error, EnvfixError) else repr(error)
            return Preflight(notes=(f"nothing was checked: {reason}",))

    key = (chosen, stated, dict(parallel or {}), sorted(silenced), yes, circumstances(environ))
    found, _ = node.once(key, Preflight, check)
    recording = _recording(found, words, environ, stated_distributed=bool(parallel or _DISTRIBUTED & set(stated)))
    if recording and recording.note:
        notes.append(recording.note)
    found = replace(found, notes=(*notes, *found.notes))
    if announce and sys.stderr and node.once(encode(found), bool, lambda: True)[1]:
        with suppress(OSError):  # a log on a full disk loses these lines, not the job
            announce(found)
    if found.blocking and not force:
        return Ran(found, Exit.REFUSED_TO_START, started=False)
    environ = {"PYTHONFAULTHANDLER": "1", **(recording.variables if recording else {}), **changed(environ, found.env)}
    if not explain or sys.__stdout__ is None or sys.__stderr__ is None:  # a closed stream cannot be relayed
        become(words, environ)
    if recording:
        status, tail = supervise(words, environ | hook_variables(environ), recording.watch)
    else:
        status, tail = supervise(words, environ)
    ran = Ran(found, status, tail=tail) if status >= 0 else Ran(found, 128 - status, signal=-status, tail=tail)
    with suppress(OSError):  # the job's status matters more than its dumps
        if recording and (folder := recording.collect(status, tail)):
            from envfix.review.hung_job import why_it_hung
            from envfix.workflows.explain import explain as explain_files

            findings = why_it_hung(folder, recording.spread, lambda: explain_files(folder, ignore=ignore))
            return replace(ran, findings=findings, hang_folder=str(folder))
    if status == 0:
        return ran
    from envfix.review.failed_job import why_it_failed

    # The ranks of a failed job would all read the environment at once, so they go by their output alone.
    here = not node.has_ranks and not read_command(words, environ).elsewhere
    return replace(ran, findings=why_it_failed(ran, environ if here else None, ignore))


def _recording(
    found: Preflight, words: Sequence[str], environ: Mapping[str, str], *, stated_distributed: bool
) -> "Recording | None":
    """None unless the job may be distributed. With several GPUs, any script can start ranks of its own."""
    from envfix.launch.command import read_command
    from envfix.launch.recording import Recording
    from envfix.launch.spread import read_spread

    if found.recorder is None:
        return None
    spread = read_spread(read_command(words, environ), words, environ)
    if not (spread.is_distributed or stated_distributed or found.gpus > 1):
        return None
    return Recording(found.recorder, spread, changed(environ, found.env))


def _put_first_on_path(folder: str, program: str, environ: dict[str, str]) -> str | None:
    """Have `--python .venv -- python train.py` run the Python that was examined."""
    own = shutil.which(program, path=folder)
    if own in (None, shutil.which(program, path=environ.get("PATH"))):
        return None
    environ["PATH"] = os.pathsep.join([folder, environ.get("PATH") or os.defpath])
    return f"put {folder} first on PATH"
