"""Median wall time and peak memory of envfix's commands, each beside what people use in its place."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENVFIX = [sys.executable, "-I", "-m", "envfix"]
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


def measure(command: list[str], runs: int) -> tuple[float, int]:
    """Seconds, and the megabytes of the largest process."""
    seconds, peak = [], 0
    for _ in range(runs):
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - started)
        peak = max(peak, usage.ru_maxrss >> 10)
        if status:
            sys.exit(f"failed: {' '.join(command)}")
    return statistics.median(seconds), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="doctor|quick|verify", help="default: all; the last two need a GPU")
    parser.add_argument("--python", default=shutil.which("python3"), help="an interpreter with torch")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "all_reduce.py")
        script.write_text(ALL_REDUCE)
        torchrun = [options.python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        others = {
            "collect_env": [options.python, "-m", "torch.utils.collect_env"],
            "torchrun": [*torchrun, str(script)],
        }
        pairs = {
            "doctor": (["doctor"], "collect_env"),
            "quick": (["verify", "--quick", "--require-gpu"], "torchrun"),
            "verify": (["verify", "--require-gpu"], "torchrun"),
        }
        measure([*ENVFIX, "snapshot", "--python", options.python], 1)  # writes envfix's own bytecode
        baselines: dict[str, tuple[float, int]] = {}
        for name in options.names or pairs:
            arguments, other = pairs[name]
            if other not in baselines:
                baselines[other] = measure(others[other], options.runs)
            seconds, peak = measure([*ENVFIX, *arguments, "--python", options.python], options.runs)
            theirs, their_peak = baselines[other]
            print(f"{name:<7}{seconds:6.2f} s {peak:5} MB   {other:<12}{theirs:6.2f} s {their_peak:5} MB", end="")
            print(f"   ratio {seconds / theirs:.3f}", flush=True)


if __name__ == "__main__":
    main()
