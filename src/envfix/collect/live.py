"""One Snapshot from all the readers."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal

from envfix.collect import head_start
from envfix.collect.alternatives import with_addons_imported
from envfix.collect.comms import read_comms
from envfix.collect.driver import listed_gpus, read_driver
from envfix.collect.forked_work import forks_help
from envfix.collect.head_start import HeadStart
from envfix.collect.interpreter import interpreter_in
from envfix.collect.needs import examined
from envfix.collect.query_processes import QueryProcesses
from envfix.collect.rdma_libraries import with_rdma_libraries
from envfix.collect.reading import Reading
from envfix.collect.sysfs import SystemFiles
from envfix.matrix.store import Matrix
from envfix.model.errors import InputError
from envfix.model.paths import PathLike
from envfix.model.snapshot import Snapshot

Depth = Literal["interpreter", "without-audit", "full"]
"""How much of the environment to read: no packages, all but the files' audit and trial imports, or everything."""
WarmUp = Callable[[Snapshot, Matrix], object]


def collect(
    python: PathLike | None,
    matrix: Matrix,
    *,
    machine: bool = True,
    depth: Depth = "full",
    environ: Mapping[str, str] | None = None,
    files: SystemFiles | None = None,
    meanwhile: WarmUp | None = None,
) -> Snapshot:
    """Read the environment of `python`. `machine=False` leaves this host's devices, network and limits unknown.

    `meanwhile` is called with a partial snapshot while forks are at work, so a caller can warm up the checks.
    """
    environ = os.environ if environ is None else environ
    if machine and sys.platform != "linux":
        raise InputError("envfix can inspect only a Linux machine", "describe the target with --gpu and --driver")
    files = files or SystemFiles()
    queries = QueryProcesses(python, environ, machine=machine)
    try:
        answer = queries.interpreter.wait()
        interpreter, hooked_environ = interpreter_in(answer, queries)
        queries.repeat_after_hooks(answer)
        fork = None if depth == "interpreter" else head_start.claim(queries)
        if fork and (env := _taken_from(fork, matrix, meanwhile)):
            reading = Reading(env, interpreter, hooked_environ, files, matrix)
        else:
            from envfix.collect.inventory import first_reading

            reading = first_reading(interpreter, hooked_environ, files, matrix, on_target=machine)
            reading = reading if depth == "interpreter" else _read_here(reading, depth, meanwhile)
        env = reading.env if depth == "interpreter" else _with_trials(reading, depth)
        if queries.nvml and queries.cuda:
            by_nvml = queries.nvml.wait()
            if meanwhile and not queries.cuda.done:  # the checks load more of the matrix once they see a GPU
                meanwhile(replace(env, gpus=listed_gpus(by_nvml)), matrix)
            gpus, driver = read_driver(by_nvml, queries.cuda.wait(), files, matrix)
            env = replace(env, gpus=gpus, driver=driver)
    finally:
        queries.stop()
    return env


def _taken_from(fork: HeadStart, matrix: Matrix, meanwhile: WarmUp | None) -> Snapshot | None:
    inventory = fork.inventory()
    if inventory and meanwhile:
        meanwhile(inventory, matrix)
    return fork.whole()


def _read_here(reading: Reading, depth: Depth, meanwhile: WarmUp | None) -> Reading:
    """Read what a head start would have. Its readers are imported here, so that a run with one does without them."""
    from envfix.collect.contents import read_contents
    from envfix.collect.inventory import with_packages
    from envfix.collect.packages import read_packages
    from envfix.collect.surroundings import read_surroundings

    listed = with_packages(reading, lambda: read_packages(reading.python))

    def while_forks_read() -> Snapshot:
        env = read_surroundings(listed)
        if meanwhile and forks_help():
            meanwhile(env, reading.matrix)
        return env

    return replace(reading, env=read_contents(listed, audit=depth == "full", meanwhile=while_forks_read))


def _with_trials(reading: Reading, depth: Depth) -> Snapshot:
    """Add what only a child of the examined interpreter can tell, where the files give a reason to start one."""
    env = with_addons_imported(reading.env, reading.environ) if depth == "full" else reading.env
    env = replace(env, unmet=examined(env.unmet or (), replace(reading, env=env), importing=depth == "full"))
    reading = replace(reading, env=env)
    return replace(env, network=env.network and with_rdma_libraries(env.network, reading), comms=read_comms(reading))
