"""Installing a lock aside on this machine, and importing its packages."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.collect.host import read_host
from envfix.collect.interpreter import find_interpreter
from envfix.collect.live import collect
from envfix.collect.sysfs import SystemFiles
from envfix.collect.variables import read_variables
from envfix.formats.cache import writable_cache_folder
from envfix.index.settings import IndexSettings
from envfix.index.uv import run_uv
from envfix.install.aside import install_aside
from envfix.launch.variables import changed
from envfix.locking.formats.base import LockTask
from envfix.locking.machines import python_of
from envfix.locking.request import LockRequest
from envfix.model.dependencies import requirement_graph, with_requirements
from envfix.model.errors import InputError, WorkError
from envfix.model.imports import ImportResult
from envfix.model.lock import Lock
from envfix.model.paths import PathLike
from envfix.model.snapshot import Snapshot
from envfix.model.text import counted
from envfix.probes.importing import import_packages, standing_on_frameworks

_STAYING_VARIABLES = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
"""The interpreter may need the first to start, and the second says which GPUs are this user's."""


def interpreter_for(target: Snapshot, named: PathLike | None) -> str:
    """An interpreter on this machine that can stand for the target's, or else a refusal."""
    here, wanted = read_host(SystemFiles(), os.environ), target.host
    elsewhere = "run it on such a machine or in such a container, or lock without --verify"
    if here.platform != wanted.platform or sys.platform != "linux":
        raise InputError(f"--verify cannot run packages for {wanted.platform} on {here.platform}", elsewhere)
    if here.glibc and wanted.glibc and here.glibc < wanted.glibc:
        raise InputError(f"--verify cannot run packages for glibc {wanted.glibc} on glibc {here.glibc}", elsewhere)
    series = python_of(target)
    for candidate in filter(None, (named, sys.executable, series)):
        try:
            found = run_uv(
                ["python", "find", "--no-project", os.fspath(candidate)], IndexSettings(offline=True)
            ).strip()
        except WorkError:
            continue
        python = find_interpreter(found)
        if target.python and python.abi == target.python.abi:
            return found
    hint = f"install it, as with `uv python install {series}`, or lock without --verify"
    raise InputError(f"--verify needs Python {series}, and this machine has none", hint)


@dataclass(frozen=True)
class Installed:
    """A lock in a throwaway environment."""

    lock: Lock
    env: Snapshot
    """With the target's GPUs and driver."""
    environ: Mapping[str, str]


class Scratch:
    """A folder of throwaway environments. Their files are hard links into uv's cache wherever uv can make those."""

    def __init__(self, folder: Path, base: str, task: LockTask, request: LockRequest) -> None:
        self.folder, self._base, self._task, self._request = folder, base, task, request
        self._made: dict[frozenset[tuple[str, str | None]], Installed] = {}

    def install(self, lock: Lock) -> Installed:
        pins = frozenset((pin.name, pin.version) for pin in lock.plan.packages)
        if pins not in self._made:
            self._made[pins] = self._install(lock)
        return replace(self._made[pins], lock=lock)

    def _install(self, lock: Lock) -> Installed:
        task, environ = self._task, changed(_plain_environ(), lock.plan.env)
        task.progress(f"installing {counted(len(lock.plan.packages), 'package')} aside")

        def read(folder: Path) -> Snapshot:
            return collect(folder, task.matrix, machine=False, depth="without-audit", environ=environ)

        folder = Path(tempfile.mkdtemp(dir=self.folder), "venv")
        env = install_aside(folder, self._base, lock.plan, self._request.settings, read, task.progress)
        return Installed(lock, replace(env, gpus=task.fleet[0].gpus, driver=task.fleet[0].driver), environ)

    def keep_only(self, *wanted: Installed) -> None:
        """Delete the other environments: without hard links, each takes gigabytes."""
        for pins, installed in list(self._made.items()):
            if installed.env.python and all(installed.env is not other.env for other in wanted):
                shutil.rmtree(Path(installed.env.python.prefix).parent, ignore_errors=True)
                del self._made[pins]

    def imports(self, installed: Installed) -> list[ImportResult]:
        """Import what the `imports` probe does. Each package comes after those that it requires."""
        env, graph = installed.env, requirement_graph(installed.env)
        asked = {requirement.name for requirement in self._request.wanted.requirements}
        names = asked.union(*standing_on_frameworks(env).values()) & env.installed.keys()
        self._task.progress(f"importing {counted(len(names), 'package')}")
        results = import_packages(env, sorted(names), environ=installed.environ)
        return sorted(results.values(), key=lambda result: len(with_requirements(graph, [result.package])))


@contextmanager
def scratch(base: str, task: LockTask, request: LockRequest) -> Iterator[Scratch]:
    """In the cache's folder, which is usually on the same disk as uv's."""
    parent = Path(writable_cache_folder(), "verify")
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Scratch(Path(folder), base, task, request)


def _plain_environ() -> dict[str, str]:
    """This shell's variables, less those for Python and the GPU stack, which the target will not have."""
    own = read_variables(os.environ).keys() - set(_STAYING_VARIABLES)
    return {name: value for name, value in os.environ.items() if name not in own and not name.startswith("PYTHON")}
