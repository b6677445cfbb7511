"""`doctor` starts the driver in a bare fork, which gives what an ordinary child gives."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from kit.hardware import driver_libraries

pytestmark = pytest.mark.usefixtures("no_driver")


@pytest.fixture(params=["--symlinks", "--copies"])
def python(request, tmp_path):
    """A link to envfix's own interpreter, which the fork stands in for, or another file, which it must start."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", request.param, tmp_path / "examined"], check=True)
    return tmp_path / "examined/bin/python"


def doctor(venv, python, folder, *flags, env=(), **options):
    return venv.envfix("doctor", *flags, "--python", python, env={"LD_LIBRARY_PATH": folder, **dict(env)}, **options)


@pytest.mark.parametrize("init", [0, 802, "(abort(), 0)", "(exit(3), 0)", "sleep(60)"])
def test_every_answer_of_the_driver_is_reported_alike(venv, python, tmp_path, init):
    folder = driver_libraries(tmp_path / "driver", INIT=init)
    deadline = {"ENVFIX_DRIVER_TIMEOUT": "1"} if init == "sleep(60)" else {}
    forked, ordinary = (doctor(venv, python, folder, flag, env=deadline) for flag in ("--json", "--format=json"))
    assert (forked.status, forked.stderr) == (1 if init else 0, "")
    assert forked.json == ordinary.json


def test_the_driver_starts_under_the_examined_interpreter_with_no_file_of_the_callers(venv, python, tmp_path):
    seen = tmp_path / "seen"
    folder = driver_libraries(
        tmp_path / "driver", INIT=f'system("readlink /proc/$PPID/exe /proc/$PPID/fd/* >{seen}")&0'
    )
    with open(tmp_path / "held", "w") as held:
        assert doctor(venv, python, folder, pass_fds=[held.fileno()]).status == 0
    executable, *files = seen.read_text().splitlines()
    assert executable == os.path.realpath(python)
    assert held.name not in files


def test_a_driver_that_envfixs_own_hooks_loaded_is_not_the_one_asked(venv, python, tmp_path):
    own, usual = driver_libraries(tmp_path / "own", INIT=803), driver_libraries(tmp_path / "usual")
    hooked = f"import ctypes, runpy; ctypes.CDLL('{own}/libcuda.so.1'); runpy.run_module('envfix', run_name='__main__')"
    assert doctor(venv, python, usual, start=[sys.executable, "-c", hooked]).status == 0


@pytest.mark.parametrize(
    "prepare", [lambda: os.close(0), lambda: os.close(2), lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)]
)
def test_closed_streams_and_ignored_children_change_nothing(venv, python, tmp_path, prepare):
    folder = driver_libraries(tmp_path / "driver")
    assert (
        doctor(venv, python, folder, "--json", preexec_fn=prepare).json == doctor(venv, python, folder, "--json").json
    )


def test_nothing_outlives_a_doctor_that_gives_up_early(venv, tmp_path):
    folder = driver_libraries(tmp_path / "driver", INIT="sleep(60)")
    broken = tmp_path / "broken"
    broken.write_text("#!/bin/sh\nsleep 1; exit 127\n")
    broken.chmod(0o755)
    assert doctor(venv, broken, folder).status == 2
    assert doctor(venv, venv.python, folder, env={"ENVFIX_DRIVER_TIMEOUT": "1e2"}).status == 2
    deadline = time.monotonic() + 10
    while (left := processes_with(folder)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert left == []


def processes_with(text):
    found = []
    for variables in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [variables.parent.name] if text.encode() in variables.read_bytes() else []
    return found
