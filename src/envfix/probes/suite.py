"""Choosing probes, running them in order, and turning their failures into findings."""

import importlib
import os
import pkgutil
import shlex
import tempfile
import threading
import time
from collections.abc import Collection, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache

from envfix.model.devices import hides_gpus
from envfix.model.findings import Evidence, Finding, Fix
from envfix.model.probes import ProbeResult, Verification
from envfix.model.request import CountedStep, Progress, silent
from envfix.model.snapshot import Snapshot
from envfix.model.spelling import no_such
from envfix.model.text import listed, without_credentials
from envfix.probes import declared, early
from envfix.probes.runner import ROOM_FOR_ONE_PROBE, Outcome, Probe, ProbeRunner, ProbeSkipped, Scope
from envfix.problems.runtime import PROBE_CRASHED, PROBE_FAILED, PROBE_HUNG

DEFAULT_TIMEOUT = early.DEFAULT_TIMEOUT
_OUTPUT_SHOWN = 4000


@cache
def all_probes() -> dict[str, Probe]:
    """Every probe in `declared`, by name. Those of `stack` come first."""
    probes: dict[str, Probe] = {}
    for name in ["stack", *(module.name for module in pkgutil.iter_modules(declared.__path__))]:
        module = importlib.import_module(f"{declared.__name__}.{name}")
        probes |= {value.name: value for value in vars(module).values() if isinstance(value, Probe)}
    return probes


def choose(only: Collection[str] = (), *, quick: bool = False, also: Collection[str] = ()) -> list[Probe]:
    """The probes named in `only`, or else the usual ones; and those named in `also`."""
    probes = all_probes()
    if unknown := [name for name in only if name not in probes]:
        raise no_such("probe", unknown[0], probes)
    usual = [probe.name for probe in probes.values() if not probe.on_request and (probe.quick or not quick)]
    chosen = [probe for probe in probes.values() if probe.name in (only or usual) or probe.name in also]
    return [replace(probe, named=probe.name in only) for probe in chosen]


def run_probes(
    env: Snapshot,
    probes: list[Probe],
    *,
    environ: Mapping[str, str],
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress = silent,
    cancelled: threading.Event | None = None,
    packages: frozenset[str] | None = None,
    named: frozenset[str] = frozenset(),
) -> Verification:
    """Run the probes and their gates. Another thread can set `cancelled`, which ends them with `CancelledError`.

    `packages` limits which ones are imported, and `named` adds to those that the user asked for.
    """
    assert env.python is not None
    probes = [probe for probe in probes if probe.named or _is_installed(env, probe)]
    runnable = [probe for probe in probes if not _obstacle(env, probe)]
    gates = [all_probes()[name] for name in dict.fromkeys(name for probe in runnable for name in _gates(probe))]
    scope = Scope(frozenset(probe.name for probe in (*probes, *gates)), packages, named)
    with tempfile.TemporaryDirectory(prefix="envfix-") as scratch:
        variables = {**early.ONE_THREAD, **environ, "CUDA_CACHE_PATH": scratch}
        runner = ProbeRunner(env, env.python.executable, variables, scratch, timeout, scope=scope)
        scheduler = _Scheduler(runner, len(scope.probes), progress, cancelled)
        try:
            for wave in _waves(probes, gates):
                scheduler.run_side_by_side(wave)
        finally:
            runner.close()

    done = scheduler.done
    for probe in runnable:
        if reason := _closed_gate(probe, done):
            done[probe.name] = Outcome("skipped", reason), 0.0
    failed_gates = [gate for gate in gates if gate not in probes and done[gate.name][0].status == "failed"]
    shown = [(probe, *done[probe.name]) for probe in failed_gates + probes if _is_listed(probe, done[probe.name][0])]
    results = [_result(probe, outcome, seconds) for probe, outcome, seconds in shown]
    failures = [_finding(probe, outcome) for probe, outcome, _ in shown if outcome.problem]
    warnings = [warning for _, outcome, _ in shown for warning in outcome.warnings]
    return Verification(tuple(results), (*failures, *warnings))


def _is_installed(env: Snapshot, probe: Probe) -> bool:
    return probe.installed is None or probe.installed(env)


def _is_listed(probe: Probe, outcome: Outcome) -> bool:
    """A library that proved to be a CPU build is left out like one that is not installed."""
    return probe.named or not outcome.result.get("no_cuda_build")


def _waves(probes: list[Probe], gates: list[Probe]) -> list[list[Probe]]:
    """Group the probes into those that may run side by side, in the order in which the groups run.

    `ptx` comes first, since it finds the free GPUs. Nothing waits for `import`: each probe of torch imports it anyway.
    """
    gpu_gates = [gate for gate in gates if gate.gpu]
    other_gates = [gate for gate in gates if not gate.gpu]
    together = [probe for probe in probes if probe not in gates and not probe.alone]
    slow_first = sorted(together, key=lambda probe: (probe.gpu, probe.quick))  # importing all packages takes longest
    return [gpu_gates, other_gates + slow_first, *([probe] for probe in probes if probe.alone)]


class _Scheduler:
    """Runs probes in threads, reports progress, and keeps each probe's outcome and seconds in `done`."""

    def __init__(self, runner: ProbeRunner, total: int, progress: Progress, cancelled: threading.Event | None) -> None:
        self._runner = runner
        self._total = total
        self._progress = progress
        self._cancelled = cancelled
        self._running: dict[str, None] = {}
        self.done: dict[str, tuple[Outcome, float]] = {}

    def run_side_by_side(self, wave: list[Probe]) -> None:
        pool = ThreadPoolExecutor(_at_once(self._runner.env, self._runner))
        announced: list[str] = []
        try:
            futures = [pool.submit(self._attempt, probe) for probe in wave]
            while wait(futures, 0.05).not_done:
                if self._cancelled and self._cancelled.is_set():
                    raise CancelledError
                names = list(self._running)
                if names and names != announced:
                    self._progress(CountedStep.of(f"probing {listed(names)}", len(self.done), self._total))
                    announced = names
            for future in futures:
                future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _attempt(self, probe: Probe) -> None:
        started = time.monotonic()
        try:
            if reason := _obstacle(self._runner.env, probe) or _closed_gate(probe, self.done):
                raise ProbeSkipped(reason)
            self._running[probe.name] = None
            outcome = probe.run(self._runner)
        except ProbeSkipped as reason:
            outcome = Outcome("skipped", str(reason))
        self._running.pop(probe.name, None)
        self.done[probe.name] = outcome, round(time.monotonic() - min(started, outcome.started), 2)


def _gates(probe: Probe) -> list[str]:
    """The names of the probes that must pass for this one to count."""
    gates = []
    if probe.gpu:
        gates.append("ptx")
    if probe.torch:
        gates.append("import")
    return gates


def _closed_gate(probe: Probe, done: Mapping[str, tuple[Outcome, float]]) -> str:
    """Why a gate that has already run makes this probe skip; empty if none does."""
    for name in _gates(probe):
        if name == probe.name or name not in done:
            continue
        gate, _ = done[name]
        if gate.status == "failed":
            return f"the {name} probe failed"
        if gate.status != "passed":
            return gate.detail
    return ""


def _obstacle(env: Snapshot, probe: Probe) -> str:
    """Why the probe cannot run in this environment; empty if it can."""
    if not _is_installed(env, probe):
        return "no GPU build of it is installed"
    if probe.torch and env.torch is None and "torch" not in env.installed:
        return "torch is not installed"
    if not probe.gpu:
        return ""
    call = env.driver.cuda_init if env.driver else None
    if call is None:
        return "this machine is not the target"
    if call.outcome != "ok" and not env.gpus:
        return "no GPU"
    if call.outcome == "hang":
        return "the driver does not answer"
    if call.outcome != "ok" and hides_gpus(env.variable("CUDA_VISIBLE_DEVICES")):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    if probe.torch and env.torch and env.torch.backend not in ("cuda", None):
        return "torch is not a CUDA build"
    return ""


def _at_once(env: Snapshot, runner: ProbeRunner) -> int:
    """Probes run side by side only where cores are plenty and the GPUs neither crowded nor exclusive."""
    if any(gpu.exclusive for gpu in env.gpus or ()):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    room = (device.free_bytes // (4 * ROOM_FOR_ONE_PROBE) for device in runner.devices)
    return max(1, min(8, cores // max(2, len(runner.devices)), *room))


def _result(probe: Probe, outcome: Outcome, seconds: float) -> ProbeResult:
    output = without_credentials(outcome.output[-_OUTPUT_SHOWN:].strip()) if outcome.status == "failed" else ""
    detail = without_credentials(outcome.detail)
    imported = tuple(result.package for result in outcome.imports if result.status == "passed")
    broken = {result.package: without_credentials(result.cause) for result in outcome.imports if result.failed}
    return ProbeResult(
        probe.name, outcome.status, seconds, detail, probe.gpu, output, outcome.bandwidth, (), imported, broken
    )


def _finding(probe: Probe, outcome: Outcome) -> Finding:
    assert outcome.problem is not None
    verb = {PROBE_HUNG: "hung", PROBE_CRASHED: "crashed"}.get(outcome.problem, "failed")
    evidence = [Evidence(without_credentials(outcome.detail[:600]))]
    if verb != "failed":
        frames = [line.strip() for line in outcome.output.splitlines() if line.startswith('  File "')]
        evidence += [Evidence(frame, label="at") for frame in frames if "<frozen " not in frame][:3]
    return outcome.problem.found(f"the {probe.name} probe {verb}", *evidence, fix=_search(outcome), subject=probe.name)


def _search(outcome: Outcome) -> Fix | None:
    """Point a failed import to `fix` too, since `doctor` has no cause to give where every requirement is met."""
    failed = next((result for result in outcome.imports if result.status == "raised" and result.module), None)
    if failed is None or outcome.problem is not PROBE_FAILED:
        return None
    code = f"from {failed.module} import {failed.attribute}" if failed.attribute else f"import {failed.module}"
    search = shlex.join(["envfix", "fix", "--", "python", "-c", code])
    return Fix("manual", f"{PROBE_FAILED.remedy}; if it finds none, `{search}` searches for a cure")
