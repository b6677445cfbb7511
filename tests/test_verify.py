import subprocess

import pytest

from kit.hardware import driver_libraries
from kit.wheels import TORCH_INIT, torch_wheel

pytestmark = pytest.mark.usefixtures("no_driver")


def statuses(run):
    return {probe["name"]: probe["status"] for probe in run.json["probes"]}


def with_torch(venv, folder, extra=""):
    torch_wheel(folder, "2.6.0", "cu124", files={"torch/__init__.py": TORCH_INIT + extra})
    return venv.install("torch", links=folder)


def test_without_a_gpu_the_gpu_probes_are_skipped(venv, tmp_path):
    run = with_torch(venv, tmp_path).envfix("verify", "--json")
    assert (run.status, statuses(run)["import"]) == (0, "passed")
    assert {probe["detail"] for probe in run.json["probes"] if probe["on_gpu"]} == {"no GPU"}
    assert venv.envfix("verify", "--quick", "--require-gpu", "--json").ids() == ["no-gpu-probe"]


@pytest.mark.parametrize(
    ("fault", "problem", "said"),
    [
        ("raise ImportError('undefined symbol: x')", "probe-failed", "undefined symbol"),
        ("import ctypes; ctypes.string_at(0)", "probe-crashed", "SIGSEGV"),
        ("import os; os._exit(0)", "probe-crashed", "exit status 0"),
        ("Tensor.__matmul__ = lambda *_: 15", "wrong-result", "15.0, not 14.0"),
    ],
)
def test_any_ending_becomes_a_finding(venv, tmp_path, fault, problem, said):
    run = with_torch(venv, tmp_path, fault).envfix("verify", "--json")
    assert (run.status, run.ids(), statuses(run)["gloo"]) == (1, [problem], "skipped")
    assert said in run.json["findings"][0]["evidence"][0]["text"]


def test_a_hang_is_stopped_with_all_that_it_started_and_leaves_no_files(venv, tmp_path):
    (tmp_path / "scratch").mkdir()
    hang = f"import subprocess; subprocess.run(['sh', '-c', 'sleep 600; : {tmp_path}'])"
    run = with_torch(venv, tmp_path, hang).envfix(
        "verify", "--timeout", "3", "--json", env={"TMPDIR": str(tmp_path / "scratch")}
    )
    assert run.ids() == ["probe-hung"]
    assert "torch/__init__.py" in run.json["probes"][3]["output"]
    assert subprocess.run(["pgrep", "-f", f": {tmp_path}"]).returncode == 1
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize(
    ("behaviour", "status", "problems"),
    [
        ({}, "passed", []),
        ({"KERNEL": "0"}, "failed", ["wrong-result"]),
        ({"CONTEXT": 2}, "skipped", []),
        ({"CONTEXT": 46}, "skipped", []),
    ],
)
def test_a_wrong_gpu_fails_and_a_busy_one_is_skipped(venv, tmp_path, behaviour, status, problems):
    env = {"LD_LIBRARY_PATH": driver_libraries(tmp_path / "driver", **behaviour)}
    run = venv.envfix("verify", "--only", "ptx", "--json", env=env)
    assert (statuses(run), run.ids()) == ({"ptx": status}, problems)


def test_an_unknown_probe_is_refused(venv):
    assert "the probes are ptx" in venv.envfix("verify", "--only", "ncl").stderr
