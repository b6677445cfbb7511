"""Real torch from PyPI: gigabytes, but no GPU."""

import pytest

pytestmark = pytest.mark.large


def test_a_real_broken_environment_is_repaired_and_restored(venv):
    venv.install("torch==2.6.0", "numpy", "pillow").force("torchvision==0.20.1", "nvidia-nccl-cu12==2.18.1")
    before = venv.tree()
    doctor = venv.envfix("doctor", "--json")
    assert doctor.status == 1
    assert {f["subject"] for f in doctor.json["findings"] if f["severity"] == "error"} == {
        "torchvision",
        "nvidia-nccl-cu12",
    }

    applied = venv.envfix("apply", "--yes", "--json")
    assert (applied.status, applied.changes) == (0, {"torchvision": "0.21.0", "nvidia-nccl-cu12": "2.21.5"})
    assert venv.run("import torch, torchvision").returncode == 0
    assert venv.envfix("plan", "--json").changes == {}

    assert venv.envfix("undo", env={"UV_OFFLINE": "1", "XDG_CACHE_HOME": "/nonexistent"}).status == 0
    assert venv.tree() == before
    assert "ncclCommRegister" in venv.run("import torch").stderr


def test_an_empty_venv_gets_the_newest_cuda_12_build_on_pypi(venv):
    run = venv.envfix("apply", "--yes", "torch", "--gpu", "H200", "--driver", "550.163.01", "--torch-index", "none")
    assert run.status == 0, run.stderr
    assert venv.run("import torch; print(torch.__version__)").stdout == "2.10.0+cu128\n"
