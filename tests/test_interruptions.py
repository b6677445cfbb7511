"""However apply or undo is stopped, recovery leaves the environment wholly old or wholly new."""

import contextlib
import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

import envfix
from envfix.collect.interpreter import read_interpreter
from envfix.install.lock import locked
from envfix.install.transaction import Transaction
from envfix.install.undo import undo_last
from envfix.install.users import processes_using
from envfix.model.plan import Plan
from kit.hardware import write_tree
from kit.venvs import Venv
from kit.wheels import make_wheel

OLD = {"pkg/a.py": "old", "pkg/gone/b.py": "old", "pkg/was_file": "old", "pkg/was_folder/c": "old", "solo.py": "old"}
NEW = {"pkg/a.py": "new", "pkg/fresh/deep/d.py": "new", "pkg/was_file/e": "new", "pkg/was_folder": "new"}
CHANGING_CALLS = ("replace", "unlink", "rmdir", "mkdir", "fsync", "chmod")


class Scene:
    """A change that replaces, removes and adds files, and turns a file into a folder and back."""

    def __init__(self, venv):
        self.venv = venv
        self.python, _ = read_interpreter(str(venv.python), "", os.environ)
        write_tree(venv.site, OLD)
        self.old = venv.tree()
        self.change()
        self.new = venv.tree()
        self.undo()
        assert venv.tree() == self.old != self.new

    def change(self):
        with locked(self.python), Transaction(self.python) as transaction:
            live = {f"{self.venv.site}/{name}": text.encode() for name, text in NEW.items()}
            incoming = {path: transaction.stage_file(path, content) for path, content in live.items()}
            transaction.swap(Plan(), incoming, [f"{self.venv.site}/{name}" for name in OLD])
            transaction.keep()

    def undo(self):
        with locked(self.python):
            undo_last(self.python)


def stopped_at(step, action, stop, *, across_disks=False):
    """Runs `action` in a child whose step-th change to the disk calls `stop`. False if it never got that far."""
    child = os.fork()
    if child == 0:
        calls = iter(range(step))
        reached = []

        def counting(real):
            def call(*arguments, **options):
                if not reached and next(calls, None) is None:
                    reached.append(True)
                    stop()
                if across_disks and real.__name__ == "replace" and len({".envfix/" in one for one in arguments}) > 1:
                    raise OSError(errno.EXDEV, "Invalid cross-device link")
                return real(*arguments, **options)

            return call

        for name in CHANGING_CALLS:
            setattr(os, name, counting(getattr(os, name)))
        with contextlib.suppress(BaseException):
            action()
        os._exit(len(reached))
    return os.waitpid(child, 0)[1] != 0


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt():
    raise KeyboardInterrupt


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("stop", "across_disks"), [(kill, False), (kill, True), (interrupt, False), (fill_disk, True)])
@pytest.mark.parametrize("stopped", ["change", "undo"])
def test_a_stop_at_every_step(venv, stopped, stop, across_disks):
    scene = Scene(venv)
    for step in range(1000):
        if stopped == "undo":
            scene.change()
        was_stopped = stopped_at(step, getattr(scene, stopped), stop, across_disks=across_disks)
        unfinished = any(not (one.parent / "kept").exists() for one in venv.path.glob(".envfix/*/journal.json"))
        assert unfinished or venv.tree() in (scene.old, scene.new), step
        scene.undo()
        assert venv.tree() == scene.old, step
        if not was_stopped:
            break
    assert 15 < step < 999


@pytest.mark.large
def test_real_kills_at_200_seeded_moments(broken, index):
    def timed(*arguments):
        started = time.monotonic()
        assert broken.envfix(*arguments).status == 0
        return time.monotonic() - started

    broken.envfix("plan", "--output", "plan.json")
    apply = ["apply", "--yes", "--no-verify", "--plan", "plan.json"]
    old, lasts = broken.tree(), {"apply": timed(*apply)}
    new, lasts["undo"] = broken.tree(), timed("undo")
    chance = random.Random(8)
    for _ in range(200):
        command = chance.choice([apply, apply, ["undo"]])
        if command[0] == "undo":
            envfix.apply(target=envfix.Target(python=broken.path), plan=envfix.load_plan("plan.json"), probes=False)
        line = [sys.executable, "-m", "envfix", *command, "--python", broken.path]
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
        time.sleep(lasts[command[0]] * chance.uniform(0.5, 1))
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        history = envfix.history(broken.path)
        assert (history and history[-1].interrupted) or broken.tree() in (old, new)
        envfix.undo(broken.path)
        assert broken.tree() == old


def refused_whole(venv, requirement, said):
    before = venv.tree()
    run = venv.envfix(
        "apply", "--yes", "--no-verify", requirement, env={"UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "5"}
    )
    assert (run.status, venv.tree(), (venv.path / ".envfix").exists()) == (3, before, False), run.stderr
    assert said in run.stderr


def test_a_download_cut_halfway(venv, index):
    assert venv.envfix("plan", "six", "--output", "plan.json", env={"UV_NO_CACHE": "1"}).status == 0
    index.tamper = lambda _, content: content[: len(content) // 2]
    before = venv.tree()
    run = venv.envfix("apply", "--yes", "--plan", "plan.json", env={"UV_HTTP_RETRIES": "0"})
    assert (run.status, venv.tree()) == (3, before)
    assert "six" in run.stderr


def test_a_wheel_whose_paths_escape_writes_nothing_outside(venv, wheels, index, tmp_path):
    make_wheel(wheels, "sly", "1", {"sly.py": "", "../../../../../../../escaped.py": ""})
    venv.envfix("apply", "--yes", "--no-verify", "sly")
    assert not list(tmp_path.parent.rglob("escaped.py"))


def test_a_read_only_folder_inside_the_environment(broken, index):
    (broken.site / "torchvision").chmod(0o555)
    refused_whole(broken, "torch", "read-only")
    (broken.site / "torchvision").chmod(0o755)


@contextlib.contextmanager
def mounted(kind, options, folder):
    if subprocess.run(["mount", "-t", kind, "-o", options, kind, folder], capture_output=True).returncode != 0:
        pytest.skip(f"needs the right to mount {kind}")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_disk_that_is_really_full(tmp_path, wheels, index):
    make_wheel(wheels, "bulky", "1", {"bulky/data": bytes(4 << 20)})
    (tmp_path / "small").mkdir()
    with mounted("tmpfs", "size=2m", tmp_path / "small"):
        refused_whole(Venv(tmp_path / "small/venv"), "bulky", "space")


@pytest.mark.parametrize("kind", ["overlay", "tmpfs"])
def test_packages_on_another_file_system_than_the_journal(broken, index, tmp_path, kind):
    lower = shutil.copytree(broken.site, tmp_path / "lower")
    for name in ("upper", "work"):
        (tmp_path / name).mkdir()
    options = f"lowerdir={lower},upperdir={tmp_path}/upper,workdir={tmp_path}/work" if kind == "overlay" else "size=8m"
    with mounted(kind, options, broken.site):
        if kind == "tmpfs":
            shutil.copytree(lower, broken.site, dirs_exist_ok=True)
        before = broken.tree()
        assert broken.envfix("apply", "--yes", "--no-verify").status == 0
        assert broken.run("import torchvision").returncode == 0
        assert (broken.envfix("undo").status, broken.tree()) == (0, before)


def test_the_history_shows_what_each_apply_holds_and_forgetting_frees_it(venv, index):
    for requirement in ("six==1.0", "six==1.17"):
        envfix.apply(envfix.Request(requirements=[requirement]), envfix.Target(python=venv.path), probes=False)
    listed = venv.envfix("undo", "--list", "--json").json["applies"]
    assert [(one["number"], one["bytes_held"] > 0) for one in listed] == [(1, False), (2, True)]
    assert venv.envfix("undo", "--forget").status == 2
    assert venv.envfix("undo", "--forget", "--yes").status == 0
    assert (venv.versions(), (venv.path / ".envfix").exists()) == ({"six": "1.17"}, False)


def test_a_process_that_uses_the_environment_is_named(broken):
    python, _ = read_interpreter(str(broken.python), "", os.environ)
    waiting = [broken.python, "-c", "print(flush=True); input()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        assert processes_using(python) == [job.pid]
        job.communicate(b"\n")
    assert processes_using(python) == []
