"""Locking for an H100 with the Python that runs the tests, and installing with plain pip."""

import ensurepip
import subprocess
import sys
from pathlib import Path

import envfix

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def lock(*requirements, gpus=("H100",), driver="550", features=(), files=(), python=PYTHON, **options):
    indexes = {key: options.pop(key) for key in ("torch_index", "index_url", "find_links") if key in options}
    return envfix.lock(
        envfix.Request(requirements=requirements, requirement_files=files),
        envfix.Target(gpus=gpus, driver=driver, python_version=python, features=features),
        envfix.Indexes(**indexes),
        **options,
    )


def pip(venv, *arguments):
    """The pip that ships with Python, run from its wheel."""
    wheel = next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))
    options = ("--no-cache-dir", "--no-compile", "--disable-pip-version-check")
    done = subprocess.run([venv.python, wheel / "pip", "install", *options, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
