"""Choosing probes, running them in order, and turning their failures into findings."""

import importlib
import os
import pkgutil
import tempfile
import threading
import time
from collections.abc import Collection, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cache

from envfix.model.devices import hides_gpus
from envfix.model.findings import Evidence, Finding
from envfix.model.probes import ProbeResult, Verification
from envfix.model.request import Progress, silent
from envfix.model.snapshot import Snapshot
from envfix.model.spelling import no_such
from envfix.model.text import listed, without_credentials
from envfix.probes import early
from envfix.probes.bench import ROOM_FOR_ONE_PROBE, Bench, NotHere, Outcome, Probe
from envfix.problems.runtime import PROBE_CRASHED, PROBE_HUNG

DEFAULT_TIMEOUT = early.DEFAULT_TIMEOUT
_OUTPUT_SHOWN = 4000


@cache
def all_probes() -> dict[str, Probe]:
    """Those of `stack`, then those that any other module of this package declares."""
    package = importlib.import_module("envfix.probes")
    names = ["stack", *(module.name for module in pkgutil.iter_modules(package.__path__))]
    values = [value for name in names for value in vars(importlib.import_module(f"envfix.probes.{name}")).values()]
    return {value.name: value for value in values if isinstance(value, Probe)}


def choose(only: Collection[str] = (), *, quick: bool = False, also: Collection[str] = ()) -> list[Probe]:
    probes = all_probes()
    if unknown := [name for name in only if name not in probes]:
        raise no_such("probe", unknown[0], probes)
    usual = [probe.name for probe in probes.values() if not probe.on_request and (probe.quick or not quick)]
    return [probe for probe in probes.values() if probe.name in (only or usual) or probe.name in also]


def run_probes(
    env: Snapshot,
    probes: list[Probe],
    *,
    environ: Mapping[str, str],
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress = silent,
    cancelled: threading.Event | None = None,
) -> Verification:
    """Another thread can set `cancelled`, which ends the probes and raises `CancelledError`."""
    assert env.python is not None
    runnable = [probe for probe in probes if not _obstacle(env, probe)]
    gates = [all_probes()[name] for name in dict.fromkeys(name for probe in runnable for name in _gates(probe))]
    done: dict[str, tuple[Outcome, float]] = {}

    running: dict[str, None] = {}

    def attempt(probe: Probe) -> None:
        started = time.monotonic()
        try:
            if reason := _obstacle(env, probe) or _closed_gate(probe, done):
                raise NotHere(reason)
            running[probe.name] = None
            outcome = probe.run(bench)
        except NotHere as reason:
            outcome = Outcome("skipped", str(reason))
        running.pop(probe.name, None)
        done[probe.name] = outcome, round(time.monotonic() - min(started, outcome.started), 2)

    def run_side_by_side(wave: list[Probe]) -> None:
        pool, told = ThreadPoolExecutor(_at_once(env, bench)), list[str]()
        try:
            futures = [pool.submit(attempt, probe) for probe in wave]
            while wait(futures, 0.05).not_done:
                if cancelled and cancelled.is_set():
                    raise CancelledError
                if (names := list(running)) and names != told:
                    progress(f"probing {listed(told := names)}")
            for future in futures:
                future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    with tempfile.TemporaryDirectory(prefix="envfix-") as scratch:
        bench = Bench(env, env.python.executable, {**environ, "CUDA_CACHE_PATH": scratch}, scratch, timeout)
        try:
            # `ptx` finds the free GPUs. Nothing waits for `import`, since each probe of torch imports it anyway.
            others = sorted((one for one in probes if one not in gates and not one.alone), key=lambda one: one.quick)
            run_side_by_side([gate for gate in gates if gate.gpu])
            run_side_by_side([gate for gate in gates if not gate.gpu] + others)
            for probe in probes:
                if probe.alone:
                    run_side_by_side([probe])
        finally:
            bench.close()

    for probe in runnable:
        if reason := _closed_gate(probe, done):
            done[probe.name] = Outcome("skipped", reason), 0.0
    failed_gates = [gate for gate in gates if gate not in probes and done[gate.name][0].status == "failed"]
    shown = [(probe, *done[probe.name]) for probe in failed_gates + probes]
    return Verification(
        tuple(_result(probe, outcome, seconds) for probe, outcome, seconds in shown),
        tuple(_finding(probe, outcome) for probe, outcome, _ in shown if outcome.problem)
        + tuple(warning for _, outcome, _ in shown for warning in outcome.warnings),
    )


def _gates(probe: Probe) -> list[str]:
    return ["ptx"] * probe.gpu + ["import"] * probe.torch


def _closed_gate(probe: Probe, done: Mapping[str, tuple[Outcome, float]]) -> str:
    for name in _gates(probe):
        if name != probe.name and name in done and (gate := done[name][0]).status != "passed":
            return f"the {name} probe failed" if gate.status == "failed" else gate.detail
    return ""


def _obstacle(env: Snapshot, probe: Probe) -> str:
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


def _at_once(env: Snapshot, bench: Bench) -> int:
    """Probes run side by side only where cores are plenty and the GPUs neither crowded nor exclusive."""
    if any(gpu.exclusive for gpu in env.gpus or ()):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    room = (device.free_bytes // (4 * ROOM_FOR_ONE_PROBE) for device in bench.devices)
    return max(1, min(8, cores // max(2, len(bench.devices)), *room))


def _result(probe: Probe, outcome: Outcome, seconds: float) -> ProbeResult:
    output = without_credentials(outcome.output[-_OUTPUT_SHOWN:].strip()) if outcome.status == "failed" else ""
    detail = without_credentials(outcome.detail)
    return ProbeResult(probe.name, outcome.status, seconds, detail, probe.gpu, output, outcome.bandwidth)


def _finding(probe: Probe, outcome: Outcome) -> Finding:
    assert outcome.problem is not None
    verb = {PROBE_HUNG: "hung", PROBE_CRASHED: "crashed"}.get(outcome.problem, "failed")
    evidence = [Evidence(without_credentials(outcome.detail[:600]))]
    if verb != "failed":
        frames = [line.strip() for line in outcome.output.splitlines() if line.startswith('  File "')]
        evidence += [Evidence(frame, label="at") for frame in frames if "<frozen " not in frame][:3]
    return outcome.problem.found(f"the {probe.name} probe {verb}", *evidence, subject=probe.name)
