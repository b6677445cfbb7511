"""Importing packages, each in a process of its own, and judging what fails."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

from packaging.utils import canonicalize_name

from envfix.formats.top_modules import documented_names, is_plain_library, main_modules, plugin_groups, top_modules
from envfix.matrix.imports import BackendVariable, FrameworkModule, main_names, main_submodules, wants_gpu
from envfix.matrix.loading import load_matrix
from envfix.model.dependencies import requirement_graph, with_dependants, with_requirements
from envfix.model.devices import hides_gpus
from envfix.model.imports import ImportResult
from envfix.model.packages import Package, is_optional, requirement_name
from envfix.model.snapshot import Snapshot
from envfix.probes.child import Child
from envfix.probes.early import DEFAULT_TIMEOUT
from envfix.probes.import_forks import Importer, ImportJob

_MOST_AT_ONCE = 16
_GPU_IS_TAKEN = re.compile(r"CUDA (error: )?out of memory|busy or unavailable")


def import_packages(
    env: Snapshot,
    names: Iterable[str],
    *,
    environ: Mapping[str, str],
    timeout: float = DEFAULT_TIMEOUT,
    on_start: Callable[[Child], None] | None = None,
) -> dict[str, ImportResult]:
    """Import these installed packages side by side, each within `timeout` seconds, and touch their main names.

    Those that stand on a framework are forked from one process that has imported it. One that fails there is tried
    again alone, so neither the fork nor the order can raise a false alarm.
    """
    assert env.python is not None
    judge, children = _Judge(env), _Children(on_start)
    python = env.python.executable
    importer = Importer(python, environ, timeout, children.add)
    jobs = {name: _job(env, name) for name in names}
    results = {name: ImportResult(name, "skipped", message="it has no module to import") for name in jobs}
    groups = _by_framework(env, [job for job in jobs.values() if job.modules and hasattr(os, "fork")])
    cores = 1 if any(gpu.exclusive for gpu in env.gpus or ()) else _cores()

    def run(group: Sequence[ImportJob], shared: Sequence[str], at_once: int) -> None:
        for name, failures in importer.failures(group, shared, at_once).items():
            results[name] = judge.result(jobs[name], failures)

    def run_after_dependant(name: str, dependant: str) -> None:
        failures = importer.failures([jobs[name]], jobs[dependant].modules)[name]
        if not judge.result(jobs[name], failures).failed:
            results[name] = ImportResult(name, "passed")

    def run_with_other_backend(name: str) -> None:
        """A program may choose it in its first lines, so a package that then imports is not judged."""
        if setting := _other_backend(env, results[name], environ):
            chosen = Importer(python, {**environ, setting[0]: setting[1]}, timeout, children.add)
            again = judge.result(jobs[name], chosen.failures([jobs[name]], ())[name])
            unjudged = replace(results[name], status="skipped", message=f"it needs {'='.join(setting)}", at_fault="")
            results[name] = again if again.failed else unjudged

    pool = ThreadPoolExecutor(cores)
    try:
        list(pool.map(lambda shared: run(groups[shared], shared, cores), groups))
        doubtful = [job for shared, group in groups.items() if shared for job in _doubtful(group, results)]
        list(pool.map(lambda job: run([job], (), 1), doubtful))
        dependants = _working_dependants(env, results)
        list(pool.map(run_after_dependant, dependants, dependants.values()))
        list(pool.map(run_with_other_backend, [name for name in results if results[name].failed]))
    finally:
        children.stop()
        pool.shutdown(cancel_futures=True)
    return results


def _other_backend(env: Snapshot, failure: ImportResult, environ: Mapping[str, str]) -> tuple[str, str] | None:
    """The variable and value that choose an installed back end, where the import missed the default one."""
    for row in load_matrix().rows(BackendVariable):
        lacks_default = failure.absent and failure.wanted.partition(".")[0] == row.default
        installed = [name for name in row.others if name in env.installed]
        if row.package == failure.at_fault and lacks_default and installed and row.variable not in environ:
            return row.variable, installed[0]
    return None


def _doubtful(group: Sequence[ImportJob], results: Mapping[str, ImportResult]) -> list[ImportJob]:
    """The jobs to try again alone. Where all hung, their framework did, and would again for each."""
    if all(results[job.package].status == "hung" for job in group):
        return []
    return [job for job in group if results[job.package].failed]


def _working_dependants(env: Snapshot, results: Mapping[str, ImportResult]) -> dict[str, str]:
    """For each package that raised, one that requires it and imports. Some load only after it, as unsloth-zoo does."""
    graph = requirement_graph(env)
    return {
        name: dependant
        for dependant, result in results.items()
        if result.status == "passed"
        for name in graph[dependant] & results.keys()
        if results[name].status == "raised" and not results[name].attribute
    }


def standing_on_frameworks(env: Snapshot) -> dict[str, set[str]]:
    """For each installed framework's module: its package, and those that require it or are compiled against it."""
    graph = {name: set(needs) for name, needs in requirement_graph(env).items()}
    for name in _linked_to_torch(env):
        graph.setdefault(name, set()).add("torch")
    return {
        row.module: with_dependants(graph, installed)
        for row in load_matrix().rows(FrameworkModule)
        if (installed := env.installed.keys() & row.packages)
    }


def _linked_to_torch(env: Snapshot) -> set[str]:
    return {addon.name for addon in (env.linking.addons if env.linking else ()) if addon.links_torch}


def _job(env: Snapshot, name: str) -> ImportJob:
    package = env.installed[name]
    compiled = env.linking.native.get(name, ()) if env.linking else ()
    found = (*main_modules(package), *compiled)
    loadable = [module for module in found if not is_plain_library(package, module)]
    modules = tuple(dict.fromkeys(_as_imported(env, package, module) for module in loadable))
    parts = tuple(module for module in modules if module not in compiled) if len(main_modules(package)) > 1 else ()
    documented = tuple(found for module in modules for found in documented_names(package, module))
    if modules and name in _linked_to_torch(env) and "torch" in env.installed:
        modules = ("torch", *modules)  # its binaries find torch's libraries only once those are loaded
    if modules:
        modules += tuple(module for module in main_submodules(load_matrix(), name) if _has_source(package, module))
    return ImportJob(name, modules, main_names(load_matrix(), name), documented, parts)


def _has_source(package: Package, module: str) -> bool:
    return os.path.isfile(f"{package.location}/{module.replace('.', '/')}.py")


def _as_imported(env: Snapshot, package: Package, module: str) -> str:
    """The module's name from the innermost folder on sys.path, where a .pth file has added one of the package's."""
    path = f"{package.location}/{module.replace('.', '/')}"
    roots = [root for root in (env.python.sys_path if env.python else ()) if path.startswith(f"{root}/")]
    return os.path.relpath(path, max(roots, key=len, default=package.location)).replace("/", ".")


def _by_framework(env: Snapshot, jobs: Sequence[ImportJob]) -> dict[tuple[str, ...], list[ImportJob]]:
    """Group the jobs by the module to import before they are forked. Sharing pays only for two or more."""
    groups: dict[tuple[str, ...], list[ImportJob]] = {}
    for module, packages in standing_on_frameworks(env).items():
        group = [job for job in jobs if job.package in packages]
        if len(group) > 1:
            groups[(module,)] = group
            jobs = [job for job in jobs if job.package not in packages]
    return {**groups, (): list(jobs)} if jobs else groups


def _cores() -> int:
    return min(_MOST_AT_ONCE, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1)


class _Children:
    """The children of several threads, which all end when their caller is interrupted."""

    def __init__(self, on_start: Callable[[Child], None] | None) -> None:
        self._on_start = on_start
        self._started: list[Child] = []
        self._stopped = False

    def add(self, child: Child) -> None:
        self._started.append(child)
        if self._stopped:
            child.stop()
            raise CancelledError
        if self._on_start:
            self._on_start(child)

    def stop(self) -> None:
        self._stopped = True
        for child in self._started:
            child.stop()


class _Judge:
    """Tells a fault of the environment from a package that wants something optional."""

    def __init__(self, env: Snapshot) -> None:
        self._env = env

    def result(self, job: ImportJob, failures: Sequence[ImportResult]) -> ImportResult:
        named = [
            replace(failure, at_fault=self._owner(failure.raised_in), provider=self._owner(failure.wanted))
            for failure in failures
        ]
        faults = [failure for failure in named if not self._is_excused(job, failure)]
        if set(job.modules) - {"torch", *(failure.module for failure in named)}:  # some of the package works
            faults = [fault for fault in faults if fault.module not in job.parts]
        if faults:
            return faults[0]
        unloaded = next((failure for failure in named if not failure.attribute), None)
        return replace(unloaded, status="skipped") if unloaded else ImportResult(job.package, "passed")

    @cached_property
    def _owners(self) -> dict[str, str]:
        return {module: name for name, package in self._env.installed.items() for module in top_modules(package)}

    def _owner(self, module: str) -> str:
        while module and module not in self._owners:
            module = module.rpartition(".")[0]
        return self._owners[module] if module else ""

    def _is_excused(self, job: ImportJob, failure: ImportResult) -> bool:
        if failure.status != "raised":
            return False
        if _GPU_IS_TAKEN.search(failure.message):
            return True
        if not self._has_gpu() and wants_gpu(load_matrix(), failure.message):
            return True
        if not failure.absent or failure.provider or self._lacks_requirement(job.package):
            return False
        if failure.attribute and not job.main_names:
            return True  # loading a name late is how packages keep a back end optional
        return self._is_optional(job.package, failure.wanted.partition(".")[0])

    def _has_gpu(self) -> bool:
        env = self._env
        return env.driver is not None and env.driver.works and not hides_gpus(env.variable("CUDA_VISIBLE_DEVICES"))

    def _lacks_requirement(self, name: str) -> bool:
        """Whether the package, or one that it needs, requires something that is not installed."""
        env = self._env
        packages = (env.installed[needed] for needed in with_requirements(requirement_graph(env), [name]))
        return any(need.name not in env.installed for package in packages for need in package.needs(env.markers))

    def _is_optional(self, name: str, module: str) -> bool:
        """Whether an extra of the package brings `module`, or the package is a plugin for it."""
        package = self._env.installed[name]
        extras = {requirement_name(line) for line in package.requires or () if is_optional(line)}
        # Extras for development often list setuptools, and nobody installs those to use a package.
        is_back_end = canonicalize_name(module) in extras - {"setuptools"}
        return is_back_end or any(re.split(r"[.\d]", group)[0] == module for group in plugin_groups(package))
