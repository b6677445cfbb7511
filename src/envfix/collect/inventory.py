"""The facts that every reader starts from: the host, the variables, the packages and torch."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from envfix.collect.host import read_host
from envfix.collect.reading import Reading
from envfix.collect.sysfs import SystemFiles
from envfix.collect.torch import read_torch, with_variants
from envfix.collect.variables import read_variables
from envfix.matrix.store import Matrix
from envfix.matrix.torch import companion_names
from envfix.model.interpreter import Interpreter
from envfix.model.packages import Package
from envfix.model.snapshot import Snapshot


def first_reading(
    python: Interpreter, environ: Mapping[str, str], files: SystemFiles, matrix: Matrix, *, on_target: bool
) -> Reading:
    host, variables = read_host(files, environ), read_variables(environ)
    env = Snapshot("live" if on_target else "described", host, python=python, variables=variables)
    return Reading(env, python, environ, files, matrix)


def with_packages(reading: Reading, listed: Callable[[], tuple[Package, ...]]) -> Reading:
    """`listed` gives the packages, and is called last since it may wait for a fork."""
    torch, companions = read_torch(reading.python), companion_names(reading.matrix)
    return replace(reading, env=replace(reading.env, packages=with_variants(listed(), companions), torch=torch))
