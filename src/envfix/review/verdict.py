"""The verdict that closes a report: what was judged, and what could not be. Pure."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from envfix.checks.cuda_users import cuda_users
from envfix.checks.frameworks.remedies import is_dependency
from envfix.model.findings import Evidence, Finding, Gap, Report, Verdict, VerdictStatus
from envfix.model.snapshot import Fleet, Snapshot
from envfix.model.text import counted, listed
from envfix.problems.catalogue import root_causes_first
from envfix.problems.cluster import SNAPSHOT_UNREADABLE
from envfix.problems.driver import NO_GPU
from envfix.problems.frameworks import FRAMEWORK_LACKS_GPU, FRAMEWORK_LIBRARY_MISSING, FRAMEWORK_NEEDS_DRIVER
from envfix.problems.libraries import LIBRARY_MISSING
from envfix.problems.torch import CPU_ONLY_TORCH, DRIVER_TOO_OLD, NO_GPU_CODE, OTHER_BACKEND, TORCH_MISSING

_MAIN_QUESTION = {
    *(TORCH_MISSING.id, CPU_ONLY_TORCH.id, DRIVER_TOO_OLD.id, NO_GPU_CODE.id, LIBRARY_MISSING.id),
    *(FRAMEWORK_NEEDS_DRIVER.id, FRAMEWORK_LACKS_GPU.id),
}
"""While one of these is unknown, so is whether the packages run on the GPU."""
_WAIVED_BY = {"gpu": NO_GPU.id, "no-cuda-user": TORCH_MISSING.id, "backend": OTHER_BACKEND.id}
"""Whoever ignores the note has accepted the gap."""


def concluded(
    report: Report, judged: str, gaps: Iterable[Gap], ignore: Collection[str] = (), *, no_faults: str = ""
) -> Report:
    """Give the report its verdict. `no_faults` replaces the all-clear, for evidence that cannot prove one."""
    open_gaps = tuple(gap for gap in dict.fromkeys(gaps) if _WAIVED_BY.get(gap.cause) not in ignore)
    tally = ", ".join(counted(len(report.of(kind)), kind) for kind in ("error", "warning") if report.of(kind))
    sentences = [f"{tally}." if tally else no_faults]
    if open_gaps:
        sentences += _gaps_in_words(open_gaps)
    elif not tally and not no_faults:
        sentences.append("No problems found.")
    if judged:
        sentences.append(f"Checked {'only ' if open_gaps else ''}{judged}.")
    text = " ".join(filter(None, sentences))
    return replace(report, verdict=Verdict(_status(report, open_gaps), text, judged, open_gaps))


def merged(parts: Mapping[str, Report], ignore: Collection[str]) -> Report:
    """One report on several parts of a file, each with its verdict. A finding names its parts, unless it is in all."""
    where: dict[Finding, list[str]] = {}
    for name, part in parts.items():
        for finding in part.findings:
            where.setdefault(finding, []).append(name)
    findings = [
        replace(finding, evidence=(Evidence(listed(names), label="in"), *finding.evidence))
        if len(names) < len(parts)
        else finding
        for finding, names in where.items()
    ]
    verdicts = [part.verdict for part in parts.values() if part.verdict]
    report = Report(
        root_causes_first(findings),
        tuple(dict.fromkeys(unknown for part in parts.values() for unknown in part.unknown)),
        tuple(dict.fromkeys(line for part in parts.values() for line in part.stack)),
    )
    judged = "; and ".join(dict.fromkeys(verdict.judged for verdict in verdicts))
    return concluded(report, judged, [gap for verdict in verdicts for gap in verdict.gaps], ignore)


def _gaps_in_words(gaps: Iterable[Gap]) -> list[str]:
    """One sentence for each remedy."""
    by_remedy: dict[str, list[str]] = {}
    for gap in gaps:
        by_remedy.setdefault(gap.remedy, []).append(f"{gap.what} ({gap.reason})")
    return [f"Could not check {' or '.join(parts)}: {remedy}." for remedy, parts in by_remedy.items()]


def _status(report: Report, gaps: tuple[Gap, ...]) -> VerdictStatus:
    if report.of("error"):
        return "failed"
    if gaps:
        return "unchecked"
    return "warned" if report.of("warning") else "passed"


def with_environment_verdict(report: Report, fleet: Fleet, ignore: Collection[str]) -> Report:
    gaps = [gap for env in fleet for gap in (*hardware_gaps(env), *_package_gaps(env))]
    gaps = gaps or [*undecided_gaps(report), *(gap for env in fleet for gap in _framework_gaps(env, report))]
    if unread := [finding.subject for finding in report.findings if finding.id == SNAPSHOT_UNREADABLE.id]:
        gaps.append(Gap("node", "every node", f"{listed(unread)} cannot be read", "take those snapshots again"))
    return concluded(report, _environment_in_words(fleet), gaps, ignore)


def hardware_gaps(env: Snapshot) -> Iterator[Gap]:
    """What is unknown of the GPU and the driver. `--gpu none` is an answer; a machine that has no GPU is not."""
    driver_is_known = env.driver is not None and bool(env.driver.version or env.driver.cuda)
    if env.gpus is None or (not env.gpus and env.origin == "live"):
        reason = "none is known" if env.gpus is None else "this machine shows none"
        options = "--gpu NAME" if driver_is_known else "--gpu NAME --driver VERSION"
        yield Gap("gpu", "against a GPU", reason, f"name the target with {options}, or --gpu none for a CPU job")
    elif env.gpus and not driver_is_known:
        yield Gap("driver", "against the driver", "its version is not known", "give --driver VERSION")


def _package_gaps(env: Snapshot) -> Iterator[Gap]:
    cpu_job = env.gpus == () and env.origin != "live"
    if env.packages is None:
        yield Gap("packages", "the packages", "they are not known", "name the environment with --python")
    elif env.torch and env.torch.backend in ("rocm", "xpu"):
        yield Gap("backend", f"torch {env.torch}", "envfix knows only CUDA builds", "use its vendor's tools")
    elif not (env.torch or "torch" in env.installed or cuda_users(env) or cpu_job):
        remedy = "if the job runs in another environment, name it with --python; for a CPU job, give --gpu none"
        yield Gap("no-cuda-user", "a GPU stack", "neither torch nor another user of CUDA was seen", remedy)
    elif env.python and env.python.chosen_by == "--python-version" and env.origin != "text" and env.packages:
        reason = "the packages are installed for another"
        yield Gap("python", f"for Python {env.python.version}", reason, "check their requirements with -r FILE")


def _framework_gaps(env: Snapshot, report: Report) -> Iterator[Gap]:
    """A doubt on another user of CUDA is a gap, unless that only came as a dependency beside torch."""
    if not env.gpus:
        return
    users, remedy = cuda_users(env), "run `envfix verify` on the target"
    if not env.torch and users and not any(user.major or user.archs for user in users):
        yield Gap("undecided", listed([user.label for user in users]), "no CUDA release was seen in its files", remedy)
    for finding in report.of("note") if env.origin != "live" else ():
        if finding.id == FRAMEWORK_LIBRARY_MISSING.id and not (env.torch and is_dependency(env, finding.subject)):
            yield Gap("undecided", finding.subject, "it needs CUDA libraries from the target's system", remedy)


def undecided_gaps(report: Report) -> Iterator[Gap]:
    """The first reason, if any, for which the checks left the main question open."""
    if reasons := [unknown.reason for unknown in report.unknown if unknown.id in _MAIN_QUESTION]:
        yield Gap("undecided", "that it runs on the GPU", reasons[0], "run `envfix verify` on the target")


def frameworks_in_words(fleet: Fleet) -> list[str]:
    """torch of any kind, and the other users of CUDA, apart from the add-ons of a torch."""
    labels = [f"torch {env.torch}" for env in fleet if env.torch]
    labels += [user.label for env in fleet for user in cuda_users(env) if user.is_framework or not env.torch]
    return list(dict.fromkeys(labels))


def hardware_in_words(fleet: Fleet) -> str:
    """Such as `, for H100 on driver 580`; empty where nothing is known."""
    gpus = list(dict.fromkeys(gpu.name for env in fleet for gpu in env.gpus or ()))
    drivers = list(dict.fromkeys(str(env.driver.version) for env in fleet if env.driver and env.driver.version))
    if all(env.gpus == () and env.origin != "live" for env in fleet):
        return ", for a machine with no GPU"
    parts = [listed(gpus), f"driver {listed(drivers)}" if drivers else ""]
    return f", for {' on '.join(filter(None, parts))}" if any(parts) else ""


def _environment_in_words(fleet: Fleet) -> str:
    if all(env.packages is None for env in fleet):
        return f"the machine{hardware_in_words(fleet)}"
    packages = counted(len({name for env in fleet for name in env.installed}), "package")
    if all(env.origin == "text" for env in fleet):
        packages = f"the versions of {packages}"
    frameworks = frameworks_in_words(fleet)
    return packages + (f" with {listed(frameworks)}" if frameworks else "") + hardware_in_words(fleet)
