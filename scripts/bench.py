"""Median wall time and peak memory of envfix's commands, each beside what people use in its place."""

import argparse
import functools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bench_apply import ENVFIX, measure_apply
from bench_lock import measure_lock

ROWS = {
    "doctor": "collect_env",
    "tenfold": "doctor",
    "quick": "torchrun",
    "verify": "torchrun",
    "apply": "uv",
    "lock": "uv pip compile",
    "trial": "the command",
}
"""Each with what it is timed beside."""
ALL_REDUCE = """
import os, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
if torch.cuda.device_count() == 1:
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo")
torch.cuda.set_device(rank % torch.cuda.device_count())
dist.init_process_group("nccl")
numbers = torch.ones(4, device="cuda")
dist.all_reduce(numbers)
assert numbers.tolist() == [2] * 4
dist.destroy_process_group()
"""


def run_once(command: list[str], outputs: list[bytes] | None = None) -> tuple[float, int]:
    """Seconds, and the megabytes of the largest process that it waited for.

    With `outputs`, what it printed is added to that list, and the caller judges whether it failed.
    """
    time.sleep(1)  # for the driver to finish with the last run's processes
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if outputs is not None:
            output.seek(0)
            outputs.append(output.read())
        elif status:
            sys.exit(f"failed: {' '.join(command)}")
    return seconds, usage.ru_maxrss >> 10


def summary(runs: Sequence[tuple[float, int]]) -> tuple[float, int]:
    """The median time and the peak memory. The first run only warms the caches."""
    return statistics.median(seconds for seconds, _ in runs[1:]), max(peak for _, peak in runs)


def measure(command: list[str], runs: int, outputs: list[bytes] | None = None) -> tuple[float, int]:
    return summary([run_once(command, outputs) for _ in range(runs + 1)])


def measure_in_turns(commands: list[list[str]], runs: int) -> list[tuple[float, int]]:
    """As `measure`, so that a machine whose speed drifts slows every command alike."""
    rounds = [[run_once(command) for command in commands] for _ in range(runs + 1)]
    return [summary(of_one) for of_one in zip(*rounds, strict=True)]


def measure_verify(command: list[str], runs: int) -> tuple[float, int]:
    """As `measure`, and print each probe's range of seconds. A probe that fails is marked, and timed all the same."""
    outputs: list[bytes] = []
    figures = measure([*command, "--json"], runs, outputs)
    by_name: dict[str, list[dict]] = {}
    for output in outputs[1:]:
        for probe in json.loads(output)["probes"]:
            if probe["status"] != "skipped":
                by_name.setdefault(probe["name"], []).append(probe)
    if not any(probe["on_gpu"] for probes in by_name.values() for probe in probes):
        sys.exit("no probe ran on a GPU")
    for name, probes in by_name.items():
        seconds = [probe["seconds"] for probe in probes]
        mark = " FAILED" if any(probe["status"] == "failed" for probe in probes) else ""
        print(f"  {name:<14}{min(seconds):5.1f} to {max(seconds):4.1f} s{mark}", flush=True)
    return figures


def tenfold(python: str, folder: Path) -> str:
    """A venv that sees each package of `python` ten times: as it is, and under nine other names."""
    snapshot = json.loads(subprocess.check_output([*ENVFIX, "snapshot", "--python", python]))
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    sites = list(dict.fromkeys(Path(package["location"]) for package in snapshot["packages"]))
    copies = {folder / f"{number}-{index}": site for number in range(9) for index, site in enumerate(sites)}
    for copy, site in copies.items():
        copy.mkdir()
        prefix = f"copy{copy.name.partition('-')[0]}_"
        for entry in site.iterdir():
            if entry.suffix == ".dist-info":
                metadata = shutil.copytree(entry, copy / f"{prefix}{entry.name}") / "METADATA"
                metadata.write_bytes(metadata.read_bytes().replace(b"\nName: ", f"\nName: {prefix}".encode(), 1))
            else:
                (copy / entry.name).symlink_to(entry)
    (next(folder.glob("lib/*/site-packages")) / "all.pth").write_text(
        "".join(f"{path}\n" for path in (*sites, *copies))
    )
    return str(folder)


def measure_trial(python: str, runs: int) -> tuple[float, float]:
    """Seconds for the first trial of `fix` that needs a copy of the environment, and for a later one."""
    import envfix
    from envfix.experiments.case import Setting
    from envfix.experiments.trials import Trials, UserJob
    from envfix.experiments.workspace import Workspace
    from envfix.matrix.loading import load_matrix
    from envfix.model.change import Change

    target = envfix.Target(python=python)
    changes = [envfix.plan(envfix.Request(requirements=[f"six=={version}"]), target) for version in ("1.15", "1.16")]
    job = UserJob((python, "-c", "pass"), {**os.environ, **{f"SETTING_{number}": "1" for number in range(200)}})
    seconds = []
    with Workspace(Setting(envfix.snapshot(target), load_matrix())) as workspace:
        trials = Trials(job, workspace, 600, lambda *_: None)
        for number in range(runs + 1):
            started = time.perf_counter()
            trials.run(Change(packages=changes[number % 2].packages), again=True)
            seconds.append(time.perf_counter() - started)
    return seconds[0], statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(ROWS), help="default: all; quick and verify need a GPU")
    parser.add_argument("--python", default=shutil.which("python3"), help="an interpreter with torch")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--pypi", action="store_true", help="apply switches between real releases, not packed ones")
    options = parser.parse_args()
    if unknown := set(options.names) - set(ROWS):
        parser.error(f"there is no row named {unknown.pop()}")

    @functools.cache
    def timed(*command: str) -> tuple[float, int]:
        return measure(list(command), options.runs)

    def envfix(*arguments: str, python: str = options.python) -> tuple[float, int]:
        return timed(*ENVFIX, *arguments, "--python", python)

    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "all_reduce.py")
        script.write_text(ALL_REDUCE)
        torchrun = [options.python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        for name in options.names or ROWS:
            if name == "apply":
                for change, (own, uv) in measure_apply(options.python, options.runs, pypi=options.pypi).items():
                    print(f"{name:<8}{own:6.2f} s {change:>8}   {ROWS[name]:<15}{uv:6.2f} s", end="")
                    print(f" {'':8}   ratio {own / uv:.3f}", flush=True)
                continue
            if name == "lock":
                for case, own_time, uv_time in measure_lock(options.runs):
                    print(f"{name:<8}{case:<36}{own_time}   {ROWS[name]:<15}{uv_time}", flush=True)
                continue
            if name == "trial":
                first, later = measure_trial(options.python, options.runs)
                alone = timed(options.python, "-c", "pass")[0]
                print(f"{name:<8}{later:6.2f} s, the first {first:.2f} s   {ROWS[name]:<15}{alone:6.2f} s", flush=True)
                continue
            if name == "doctor":
                collect_env = [options.python, "-m", "torch.utils.collect_env"]
                doctor = [*ENVFIX, "doctor", "--python", options.python]
                ours, theirs = measure_in_turns([doctor, collect_env], options.runs)
            elif name == "tenfold":
                ours, theirs = envfix("doctor", python=tenfold(options.python, Path(folder, name))), envfix("doctor")
            else:
                flags = ["--quick"] if name == "quick" else []
                ours = measure_verify([*ENVFIX, "verify", *flags, "--python", options.python], options.runs)
                theirs = timed(*torchrun, str(script))
            print(f"{name:<8}{ours[0]:6.3f} s {ours[1]:5} MB   {ROWS[name]:<15}{theirs[0]:6.2f} s", end="")
            print(f" {theirs[1]:5} MB   ratio {ours[0] / theirs[0]:.4f}", flush=True)


if __name__ == "__main__":
    main()
