"""The real GPU, where there is one."""

import functools
import os
import shutil
import subprocess
import sys

from kit.venvs import Venv

_ASK = "import sysconfig, torch; assert torch.cuda.is_available(); print(sysconfig.get_path('purelib'))"


@functools.cache
def torch_on_gpu():
    """An interpreter whose torch sees a GPU, and its site-packages; or None."""
    if not os.path.exists("/dev/nvidiactl") and not os.path.exists("/dev/dxg"):
        return None
    for python in filter(None, (os.environ.get("ENVFIX_TEST_PYTHON"), shutil.which("python3"), sys.executable)):
        done = subprocess.run([python, "-c", _ASK], capture_output=True, text=True)
        if done.returncode == 0:
            return python, done.stdout.strip()
    return None


def layered_venv(path):
    """An empty venv that also sees the machine's torch."""
    python, site = torch_on_gpu()
    venv = Venv(path, python)
    (venv.site / "machine.pth").write_text(site + "\n")
    return venv
