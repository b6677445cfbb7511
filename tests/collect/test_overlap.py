"""What runs side by side for speed gives the results that it would give in turn."""

import json
import os
import subprocess
import sys

import pytest

import envfix
from envfix.probes import suite
from kit.hardware import driver_libraries
from kit.wheels import TORCH_INIT, torch_wheel

FORKED_WORK = """
import os, threading
from envfix.collect.forked_work import ForkedWork
me = os.getpid()
{before}
with ForkedWork(lambda: {work}) as work:
    print(work.result())
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("before", "work", "said"),
    [
        ("", "os.getpid() == me", "False"),
        ("threading.Thread(target=threading.Event().wait, daemon=True).start()", "os.getpid() == me", "True"),
        ("", "os.getpid() == me or os.kill(os.getpid(), 9)", "True"),
        ("held = os.open('/', 0); held = os.dup2(held, 99)", "os.path.exists('/proc/self/fd/99')", "False"),
        ("", "1 / 0", "ZeroDivisionError: division by zero"),
    ],
)
def test_forked_work_is_done_here_where_a_fork_is_unsafe_or_fails(before, work, said):
    done = subprocess.run(
        [sys.executable, "-c", FORKED_WORK.format(before=before, work=work)], capture_output=True, text=True
    )
    assert (done.stdout + done.stderr).splitlines()[-1] == said


def test_one_core_finds_the_same(broken):
    alone = broken.envfix("snapshot", preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])).json
    both = broken.envfix("snapshot").json
    assert {**alone, "network": None, "time": None} == {**both, "network": None, "time": None}


@pytest.mark.usefixtures("no_driver")
@pytest.mark.parametrize(
    ("arguments", "starts"),
    [(["doctor"], 1), (["verify", "--quick"], 2), (["doctor", "--gpu=H100"], 0), (["doctor", "--help"], 0)],
)
def test_the_driver_is_started_no_more_often_than_needed(venv, tmp_path, arguments, starts):
    log = tmp_path / "starts"
    log.touch()
    folder = driver_libraries(tmp_path / "driver", INIT=f'system("echo >>{log}")', MAJOR=8)
    assert venv.envfix(*arguments, env={"LD_LIBRARY_PATH": folder}).status == 0
    assert len(log.read_text()) == starts


@pytest.mark.usefixtures("no_driver")
def test_a_stop_during_the_head_start_ends_the_drivers_children(venv, tmp_path):
    pids = tmp_path / "pids"
    folder = driver_libraries(tmp_path / "driver", INIT=f'system("echo $PPID >{pids}") + sleep(60)')
    stop = f"""
import os, runpy, sys, time
def stop(event, arguments):
    if event == "import" and arguments[0] == "typer":
        while not os.path.exists({str(pids)!r}) or not os.path.getsize({str(pids)!r}):
            time.sleep(0.01)
        os.kill(os.getpid(), 15)
sys.addaudithook(stop)
runpy.run_module("envfix", run_name="__main__")
"""
    run = venv.envfix("doctor", start=[sys.executable, "-c", stop], env={"LD_LIBRARY_PATH": folder})
    assert (run.status, run.stderr, os.path.exists(f"/proc/{int(pids.read_text())}")) == (130, "", False)


def test_a_closed_stdout_is_no_bug(venv):
    assert venv.envfix("doctor", "--gpu=H100", preexec_fn=lambda: os.close(1)).status == 0


def test_a_probe_that_ran_beside_a_failed_import_does_not_count(venv, tmp_path, monkeypatch):
    torch_wheel(tmp_path, "2.6.0", "cu124", files={"torch/__init__.py": TORCH_INIT + "raise ImportError('no')"})
    venv.install("torch", links=tmp_path)
    monkeypatch.setattr(suite, "_at_once", lambda *_: 8)
    result = envfix.verify(venv.path, only=["gloo"])
    assert [(probe.name, probe.status) for probe in result.probes] == [("import", "failed"), ("gloo", "skipped")]
    assert [finding.subject for finding in result.findings if finding.id == "probe-failed"] == ["import"]


def test_a_second_doctor_in_one_process_sees_a_change(venv, wheels):
    def errors():
        return {finding.id for finding in envfix.doctor(envfix.Target(python=venv.path, gpus=["A100@550"])).of("error")}

    venv.install("torch==2.6.0", links=wheels)
    assert errors() == set()
    library = next(venv.site.glob("torch/lib/libtorch_python.so"))
    whole, status = library.read_bytes(), library.stat()
    library.write_bytes(bytes(len(whole)))
    os.utime(library, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert errors() != set()
    library.write_bytes(whole)
    assert errors() == set()


WATCHED_DOCTOR = """
import atexit, json, os, runpy, sys
me, opened = os.getpid(), []
def watch(event, arguments):
    if event == "open":
        opened.append(os.path.basename(str(arguments[0])))
        if os.getpid() != me and opened[-1] == {fatal!r}:
            os._exit(1)
sys.addaudithook(watch)
atexit.register(lambda: print(json.dumps([opened, list(sys.modules)]), file=sys.stderr))
runpy.run_module("envfix", run_name="__main__")
"""
NOT_FOR_THE_MAIN_PROCESS = {
    "ctypes",
    "hashlib",
    "envfix.collect.comms_libraries",
    "envfix.collect.contents",
    "envfix.collect.loader",
    "envfix.collect.packages",
    "envfix.collect.records",
    "envfix.collect.toolchain",
    "envfix.collect.undeclared",
    "envfix.matrix.images",
    "envfix.matrix.symptoms",
    "envfix.model.diff",
    "envfix.model.plan",
    "envfix.model.probes",
    "envfix.resolve.commands",
    "envfix.resolve.rebuild_offer",
    "envfix.target.stored",
}


def watched_doctor(venv, fatal=None):
    """The run, with the files that its main process opened and the modules that it loaded. A fork dies at `fatal`."""
    run = venv.envfix("doctor", "--json", start=[sys.executable, "-c", WATCHED_DOCTOR.format(fatal=fatal)])
    return run, *json.loads(run.stderr)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.usefixtures("no_driver")
def test_a_healthy_doctor_leaves_the_packages_to_the_head_start_and_loads_little(venv, wheels):
    venv.install("torch==2.6.0", links=wheels)
    run, opened, modules = watched_doctor(venv)
    assert (run.status, run.json["stack"] != []) == (0, True)
    assert not {"METADATA", "RECORD"} & set(opened)
    assert not [name for name in opened if name.startswith("symptoms_")]
    assert not NOT_FOR_THE_MAIN_PROCESS & set(modules)


@pytest.mark.parametrize(
    ("module", "not_loaded"),
    [
        ("envfix.__main__", {"subprocess", "json", "re", "enum", "collections"}),
        ("envfix.collect.query_processes", {"typing", "dataclasses", "shutil", "envfix.model.text"}),
    ],
)
def test_little_is_loaded_before_the_children_start(module, not_loaded):
    code = f"import sys, {module}; print(*sys.modules)"
    path = {"PYTHONPATH": os.path.dirname(os.path.dirname(envfix.__file__))}
    loaded = subprocess.check_output([sys.executable, "-S", "-c", code], env=path, text=True).split()
    assert module in loaded
    assert not not_loaded & set(loaded)


@pytest.mark.parametrize("fatal", ["METADATA", "RECORD"])
def test_a_head_start_that_dies_before_either_answer_changes_nothing(broken, fatal):
    run, opened, _ = watched_doctor(broken, fatal)
    assert fatal in opened
    assert (run.status, run.json) == (1, broken.envfix("doctor", "--format=json").json)


def test_the_head_start_finds_the_same(broken):
    with_head_start = broken.envfix("doctor", "--json")
    assert with_head_start.ids()
    assert with_head_start.json == broken.envfix("doctor", "--format=json").json


@pytest.mark.usefixtures("no_driver")
@pytest.mark.parametrize(
    "hook", ["import os; os.environ['CUDA_VISIBLE_DEVICES'] = '0'", "import ctypes; ctypes.CDLL({library!r})"]
)
def test_the_driver_is_asked_after_the_start_up_hooks_that_affect_it(venv, tmp_path, hook):
    usual = driver_libraries(tmp_path / "usual", INIT='getenv("CUDA_VISIBLE_DEVICES") ? 0 : 100')
    hooked = driver_libraries(tmp_path / "hooked")
    (venv.site / "hook.pth").write_text(hook.format(library=f"{hooked}/libcuda.so.1"))
    driver = venv.envfix("snapshot", env={"LD_LIBRARY_PATH": usual}).json["driver"]
    assert driver["cuda_init"]["outcome"] == "ok"
