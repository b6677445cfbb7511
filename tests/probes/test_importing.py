import os

import pytest

import envfix
from envfix.collect.live import collect
from envfix.probes.importing import import_packages
from kit.linked import library
from kit.venvs import Venv
from kit.wheels import TORCH_INIT, make_wheel, torch_wheel

pytestmark = pytest.mark.usefixtures("no_driver")

LAZY = """
import importlib
__all__ = {names}
def __getattr__(name):
    if name not in __all__:
        raise AttributeError(name)
    try:
        return importlib.import_module(f"{{__name__}}.late")
    except Exception as error:
        raise RuntimeError("Failed to import") from error
"""


def lazy(name, late, names=("Model",)):
    return {f"{name}/__init__.py": LAZY.format(names=list(names)), f"{name}/late.py": late}


# name: (its files, or the text of its one module; requirements; how its import ends)
PACKAGES = {
    "base": ("", [], "passed"),
    "stale": ("from base import gone", ["base"], "raised"),
    "onstale": ("import stale", ["stale"], "raised"),
    "crasher": ("import ctypes; ctypes.string_at(0)", ["torch"], "crashed"),
    "quitter": ("import sys; sys.exit(0)", [], "raised"),
    "undeclared": ("import absent_module", ["setuptools; extra == 'dev'"], "raised"),
    "lazybroken": (lazy("lazybroken", "from base import gone"), ["base"], "raised"),
    "transformers": (lazy("transformers", "import absent_module", ["Trainer"]), [], "raised"),
    "lazybackend": (lazy("lazybackend", "import absent_module"), [], "passed"),
    "backend": ("import fancy_engine", ["fancy-engine; extra == 'fancy'"], "skipped"),
    "plugin": (
        {"plugin.py": "import pytest", "plugin-1.dist-info/entry_points.txt": "[pytest11]\np = plugin\n"},
        [],
        "skipped",
    ),
    "gpuonly": ("raise RuntimeError('Found no NVIDIA driver on your system')", ["torch"], "skipped"),
    "goesfirst": ("import sys; assert 'torch' not in sys.modules; import torch", ["torch"], "passed"),
    "untidy": ({"other_name/__init__.py": "", "tests/__init__.py": "1 / 0", "setup.py": "1 / 0"}, [], "passed"),
    "manyparts": ({"manyparts/core/__init__.py": "", "manyparts/old/__init__.py": "1 / 0"}, [], "skipped"),
    "hooked": ({"hooked.py": "", "hooked_preload.abi3.so": library("hooked_preload.abi3.so")}, [], "passed"),
    "nested": (
        {"nested.pth": "nested_root", "nested_root/inner/__init__.py": "assert __name__ == 'inner'"},
        [],
        "passed",
    ),
    "zoo": ("import os; os.environ['KEEPER']", [], "passed"),
    "keeper": ("import os; os.environ['KEEPER'] = '1'; import zoo", ["zoo", "undeclared"], "passed"),
    "spaced": ({"cloud/spaced/__init__.py": "1 / 0"}, [], "raised"),
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    torch_wheel(folder, "2.6.0", "cu124")
    for name, (code, requires, _) in PACKAGES.items():
        make_wheel(
            folder, name, "1", {f"{name}/__init__.py": code} if isinstance(code, str) else code, requires=requires
        )
    return Venv(folder / "venv").install(*PACKAGES, links=folder)


@pytest.mark.slow
def test_faults_fail_with_their_cause_and_look_alikes_do_not(mixed, matrix):
    results = import_packages(collect(mixed.path, matrix), PACKAGES, environ=os.environ)
    assert {name: result.status for name, result in results.items()} == {name: row[2] for name, row in PACKAGES.items()}
    assert (results["onstale"].at_fault, results["onstale"].provider) == ("stale", "base")
    assert "SIGSEGV" in results["crasher"].message
    assert str(results["lazybroken"]).startswith("importing lazybroken.Model: ImportError: cannot import name 'gone'")


def test_a_framework_is_imported_once_for_all_that_stand_on_it(venv, tmp_path):
    counting = TORCH_INIT + f"open({str(tmp_path / 'loads')!r}, 'a').write('.')"
    torch_wheel(tmp_path, "2.6.0", "cu124", files={"torch/__init__.py": counting})
    for name in "abc":
        make_wheel(tmp_path, name, "1", {f"{name}.py": "import torch"}, requires=["torch"])
    venv.install(*"abc", links=tmp_path)
    imports, native = envfix.verify(venv.path, only=["imports", "native"]).probes
    assert (imports.imported, native.status) == (("a", "b", "c", "torch"), "skipped")
    assert (tmp_path / "loads").read_text() == "."


def test_verify_fails_on_a_crash_and_names_each_cause_once(mixed):
    verification = envfix.verify(mixed.path, only=["imports"])
    (probe,) = verification.probes
    assert [finding.id for finding in verification.findings if finding.subject == "imports"] == ["probe-crashed"]
    assert probe.detail.startswith("importing crasher: ended by SIGSEGV")
    assert probe.detail.count("cannot import name 'gone'") == 1
    assert "base" not in probe.imported, "only others asked for it"


def test_a_hang_costs_only_its_own_package(venv, matrix, tmp_path):
    modules = {"sleeper": "import time; time.sleep(600)", "quick": ""}
    for name, code in modules.items():
        make_wheel(tmp_path, name, "1", {f"{name}.py": code})
    venv.install(*modules, links=tmp_path)
    results = import_packages(collect(venv.path, matrix), modules, environ=os.environ, timeout=1.5)
    assert {name: result.status for name, result in results.items()} == {"sleeper": "hung", "quick": "passed"}


@pytest.mark.parametrize(
    ("others", "variables", "status"),
    [(["torch"], {}, "skipped"), (["torch"], {"KERAS_BACKEND": "tensorflow"}, "raised"), ([], {}, "raised")],
)
def test_a_back_end_that_the_program_may_choose_itself_is_not_judged(venv, tmp_path, matrix, others, variables, status):
    torch_wheel(tmp_path, "2.6.0", "cu124")
    choice = "import os; __import__(os.environ.get('KERAS_BACKEND', 'tensorflow'))"
    make_wheel(tmp_path, "keras", "3", {"keras/__init__.py": choice})
    make_wheel(tmp_path, "onboth", "1", {"onboth.py": "import keras, tensorflow"}, requires=["keras"])
    make_wheel(tmp_path, "onkeras", "1", {"onkeras.py": "import keras"}, requires=["keras"])
    venv.force("keras", "onkeras", "onboth", *others, links=tmp_path)
    names = ["keras", "onkeras", "onboth"]
    results = import_packages(collect(venv.path, matrix), names, environ={**os.environ, **variables})
    assert results.pop("onboth").status == "raised"
    assert {result.status for result in results.values()} == {status}
    assert ("KERAS_BACKEND=torch" in results["keras"].cause) == (status == "skipped")


def test_a_listed_submodule_is_imported_and_the_failure_points_to_fix(venv, tmp_path):
    files = {f"tensorboard/{folder}__init__.py": "" for folder in ("", "compat/", "compat/proto/")}
    make_wheel(tmp_path, "tensorboard", "2", {**files, "tensorboard/compat/proto/event_pb2.py": "raise TypeError"})
    venv.force("tensorboard", links=tmp_path)
    (finding,) = envfix.verify(venv.path, only=["imports"]).findings
    assert "`envfix fix -- python -c 'import tensorboard.compat.proto.event_pb2'`" in finding.fix.summary
