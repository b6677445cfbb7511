import json
import subprocess
from pathlib import Path

from kit.venvs import Venv, uv

ROOT = Path(__file__).parents[1]


def test_the_built_wheel_works_outside_the_checkout(tmp_path):
    uv("build", "--quiet", "--out-dir", tmp_path / "dist", ROOT)
    tool = Venv(tmp_path / "tool").install(next((tmp_path / "dist").glob("gpu_envfix-*.whl")))
    arguments = ["matrix", "--gpu", "V100", "--driver", "580", "--python-version", "3.12", "--json"]
    done = subprocess.run([tool.path / "bin/envfix", *arguments], capture_output=True, check=True)
    assert json.loads(done.stdout)["builds"][0]["variant"] == "cu126"
