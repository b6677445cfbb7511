"""`envfix verify` as one of the ranks that a launcher started."""

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from envfix.checks.job.cluster import compare
from envfix.collect.environment import find_python
from envfix.collect.live import collect
from envfix.matrix.loading import load_matrix
from envfix.model.errors import EnvfixError
from envfix.model.findings import Evidence
from envfix.model.paths import PathLike
from envfix.model.probes import Verification
from envfix.model.ranks import Place
from envfix.model.request import Progress, silent
from envfix.model.snapshot import Snapshot
from envfix.probes.cluster.collectives import NAME
from envfix.probes.cluster.job import Job
from envfix.probes.cluster.member import Member
from envfix.probes.cluster.messages import NodeReport
from envfix.probes.cluster.torch_process import TorchProcess
from envfix.probes.cluster.wire import Meeting
from envfix.probes.suite import DEFAULT_TIMEOUT, choose
from envfix.problems.catalogue import root_causes_first
from envfix.problems.runtime import NO_GPU_PROBE, PROBE_FAILED
from envfix.target.project import ignored, stated_features, with_features
from envfix.verification.node import check_timeout, verify_node

_ACROSS_NODES = {NAME, "nccl", "distributed", "gloo", "bandwidth"}


def verify_job(
    place: Place,
    report: Callable[[Verification], int],
    python: PathLike | None = None,
    *,
    only: Sequence[str] = (),
    quick: bool = False,
    require_gpu: bool = False,
    bandwidth: bool = False,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
    port: int | None = None,
    progress: Progress = silent,
) -> int:
    """Verify this rank's part of the job, and return the exit status. Takes over the stop signals.

    One rank calls `report`. The others wait for that, and return the status that it gave.
    """
    check_timeout(timeout)
    chosen = choose(only, quick=quick, also=["bandwidth"] if bandwidth else [])
    probes = [probe for probe in chosen if probe.name != NAME]
    stated, silenced = stated_features(features), ignored(ignore)
    local_gpu = any(probe.gpu for probe in probes)

    def inspect(cancelled: threading.Event) -> NodeReport:
        try:
            # Every node would walk the same shared disk for the audit of all files.
            env = with_features(collect(python, load_matrix(), depth="without-audit"), stated)
            found = verify_node(
                env, probes, require_gpu=require_gpu and local_gpu, silenced=(), timeout=timeout, cancelled=cancelled
            )
        except Exception as error:  # rank 0 reports it; this rank leaving would only end the others
            reason = error.message if isinstance(error, EnvfixError) else repr(error)
            finding = PROBE_FAILED.found("the environment could not be examined", Evidence(reason))
            return NodeReport(Verification((), (finding,)), error=reason)
        return _node_report(env, found)

    def finish(result: Verification) -> int:
        findings = list(result.findings)
        ran_on_gpu = any(probe.on_gpu and probe.status != "skipped" for probe in result.probes)
        if require_gpu and not local_gpu and not ran_on_gpu:
            findings.append(NO_GPU_PROBE.found("no probe ran on a GPU"))
        return report(
            replace(result, findings=root_causes_first(finding for finding in findings if finding.id not in silenced))
        )

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())
    meeting = Meeting.of(place.job, os.environ.get("ENVFIX_JOB_SECRET", ""), port, timeout)
    job = Job(
        place,
        meeting,
        stop,
        local_seconds=timeout * (len(probes) + 3),
        collectives=not _ACROSS_NODES.isdisjoint(only) if only else not quick,
        on_cpu=_ACROSS_NODES.intersection(only) == {"gloo"},
        compare=lambda fleet: compare(fleet, load_matrix()),
        report=finish,
        progress=progress,
    )
    with tempfile.TemporaryDirectory(prefix="envfix-", ignore_cleanup_errors=True) as scratch:
        torch_process = TorchProcess(place, lambda: find_python(python, os.environ)[0], os.environ, scratch, timeout)
        member = Member(place, meeting, stop, inspect, torch_process)
        return job.lead(member) if place.rank == 0 else job.follow(member)


def _node_report(env: Snapshot, found: Verification) -> NodeReport:
    """What this node sends to rank 0: its results, the facts that nodes are compared by, and its backend."""
    packages = tuple(replace(package, requires=None, location="", metadata="") for package in env.installed.values())
    compared = replace(env, packages=packages, linking=None, files=None, toolchain=None, comms=None)
    if env.torch is None and "torch" not in env.installed:
        return NodeReport(found, compared)
    has_gpu = env.driver is not None and env.driver.works and env.driver.visible_gpus != 0
    on_gpu = has_gpu and (env.torch is None or env.torch.backend in ("cuda", None))
    return NodeReport(found, compared, "nccl" if on_gpu else "gloo")
