"""One Snapshot from all the readers."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace

from envfix.collect.driver import DriverQuery
from envfix.collect.host import read_host
from envfix.collect.interpreter import find_python, read_interpreter
from envfix.collect.libraries import read_libraries
from envfix.collect.packages import read_packages
from envfix.collect.sysfs import SystemFiles
from envfix.collect.torch import read_torch, with_variants
from envfix.collect.variables import read_variables
from envfix.install.journal import unfinished_journal
from envfix.matrix.store import Matrix
from envfix.matrix.torch import companion_names
from envfix.model.errors import InputError
from envfix.model.request import PathLike
from envfix.model.snapshot import Snapshot


def collect(
    python: PathLike | None,
    matrix: Matrix,
    *,
    machine: bool = True,
    environment: bool = True,
    environ: Mapping[str, str] | None = None,
    files: SystemFiles | None = None,
) -> Snapshot:
    """`machine=False` leaves this host's devices and limits unknown; `environment=False`, the packages."""
    environ = os.environ if environ is None else environ
    files = files or SystemFiles()
    if machine and sys.platform != "linux":
        raise InputError("envfix can inspect only a Linux machine", "describe the target with --gpu and --driver")
    executable, chosen_by = find_python(python, environ)
    query = DriverQuery(executable, environ) if machine else None
    try:
        env = Snapshot(
            "live" if machine else "described",
            read_host(files, environ),
            python=read_interpreter(executable, chosen_by, environ),
            variables=read_variables(environ),
        )
        if environment:
            env = _with_environment(env, matrix, environ)
        if query:
            gpus, driver = query.result(files, matrix)
            env = replace(env, gpus=gpus, driver=driver)
    finally:
        if query:
            query.abandon()
    return env


def _with_environment(env: Snapshot, matrix: Matrix, environ: Mapping[str, str]) -> Snapshot:
    assert env.python is not None
    torch = read_torch(env.python)
    return replace(
        env,
        packages=with_variants(read_packages(env.python), companion_names(matrix)),
        torch=torch,
        libraries=read_libraries(torch, environ),
        unfinished_journal=unfinished_journal(env.python),
    )
