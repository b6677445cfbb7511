"""Unmet requirements, with real wheels in a real environment."""

import os
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import envfix
from envfix.collect.live import collect
from envfix.collect.requirements import evidently_met
from envfix.model.needs import Unmet
from envfix.workflows.explain import explain_text
from kit.scenarios import findings, package, scenario
from kit.sources import RECORDING, make_sdist
from kit.wheels import TORCH_INIT, make_wheel, torch_wheel

ID = "requirement-unmet"
LAZY = """
__all__ = ["AutoTokenizer"]

def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    from hub import download
    return download
"""


def module_wheel(folder, name, version, code="", requires=(), files=None):
    top = name.replace("-", "_")
    contents = {f"{top}/__init__.py": code, f"{top}-{version}.dist-info/top_level.txt": top, **(files or {})}
    return make_wheel(folder, name, version, contents, requires=requires)


@pytest.fixture
def links(tmp_path):
    folder = tmp_path / "links"
    files = {"torch/__init__.py": "from typing_extensions import TypeIs\n" + TORCH_INIT}
    torch_wheel(folder, "2.6.0", "cu124", requires=["typing-extensions>=4.10"], files=files)
    module_wheel(folder, "typing-extensions", "4.5")
    module_wheel(folder, "typing-extensions", "4.12", "TypeIs = 1")
    module_wheel(folder, "hub", "0.9", "download = 1")
    module_wheel(folder, "hub", "1.0")
    module_wheel(folder, "hub", "0.1", requires=["typing-extensions"])
    module_wheel(folder, "transformers", "4.0", LAZY, ["hub<1", "torch; extra == 'torch'"])
    module_wheel(folder, "transformers", "5.0", LAZY.replace("from hub import download", "download = 1"), ["hub>=1"])
    return folder


def target(venv):
    return envfix.Target(python=venv.path, gpus=["H100"], driver="550")


def indexes(links):
    return envfix.Indexes(find_links=[str(links)], offline=True, torch_index="none")


def told(venv):
    return [finding for finding in envfix.doctor(target(venv)).findings if finding.id == ID]


def planned(venv, links, *requirements):
    plan = envfix.plan(envfix.Request(requirements=requirements), target(venv), indexes(links))
    return {change.name: change.new for change in plan.packages}, [finding.id for finding in plan.manual]


def test_torch_that_dies_on_an_old_requirement_is_an_error_that_apply_cures(venv, links, matrix):
    venv.force("torch", "typing-extensions==4.5", links=links)

    (finding,) = told(venv)
    assert finding.severity == "error"
    assert "needs typing-extensions>=4.10, but typing-extensions 4.5 is installed" in finding.title
    assert "cannot import name 'TypeIs'" in finding.evidence[1].text
    before_a_job = collect(venv.path, matrix, machine=False, depth="without-audit", environ=os.environ)
    assert [unmet.trial for unmet in before_a_job.unmet] == ["untried"]

    assert envfix.apply(None, target(venv), indexes(links), probes=False).outcome == "applied"
    assert venv.run("import torch").returncode == 0
    assert told(venv) == []


@pytest.mark.slow
def test_a_lazy_package_is_touched_and_the_smaller_cure_is_taken(venv, links):
    venv.force("transformers==4.0", "hub==1.0", links=links)
    assert venv.run("import transformers").returncode == 0
    assert [(finding.severity, finding.subject) for finding in told(venv)] == [("error", "hub")]
    assert planned(venv, links) == ({"hub": "0.9"}, [])
    assert planned(venv, links, "hub>=1") == ({"transformers": "5.0"}, [])
    (links / "other").mkdir()
    assert planned(venv, links / "other") == ({}, [ID])

    module_wheel(links, "datasets", "1.0", requires=["hub"])
    module_wheel(links, "datasets", "2.0", requires=["hub>=1"])
    venv.force("datasets", links=links)
    assert planned(venv, links) == ({"transformers": "5.0"}, [])


def test_a_source_is_read_although_its_build_tool_is_installed(venv, links, monkeypatch):
    monkeypatch.setenv("UV_NO_CACHE", "1")
    module_wheel(links, "builder", "1.0", "from hub import download as READY", ["hub==0.9"])
    make_sdist(links, "grammar", "1.0", "from builder import READY\n" + RECORDING, build_requires=["builder"])
    make_sdist(links, "hopeless", "1.0", "from builder import READY\n1 / 0", build_requires=["builder"])
    venv.force("builder", "hub==0.9", links=links)
    assert planned(venv, links, "grammar") == ({"grammar": "1.0"}, [])
    by_url = make_sdist(
        links.parent, "lexer", "1.0", "import builder; builder.READY\n" + RECORDING, build_requires=["builder"]
    )
    assert planned(venv, links, f"lexer @ {by_url.as_uri()}") == ({"lexer": "1.0"}, [])
    with pytest.raises(envfix.EnvfixError, match="ZeroDivisionError"):
        planned(venv, links, "hopeless")

    module_wheel(links, "trainer", "1.0", requires=["torch", "hopeless"])
    venv.force("torch", "typing-extensions", "trainer", links=links)
    assert planned(venv, links) == ({}, [ID])


def test_what_needs_a_later_release_goes_back_only_where_the_other_is_held(venv, links):
    module_wheel(links, "transformers", "4.5", requires=["hub>=1", "torch; extra == 'torch'"])
    venv.force("transformers==4.5", "hub==0.9", links=links)
    assert planned(venv, links) == ({"hub": "1.0"}, [])
    assert planned(venv, links, "hub<1") == ({"transformers": "4.0"}, [])


def test_no_cure_moves_to_a_prerelease(venv, links):
    module_wheel(links, "config", "1.3", requires=["hub<1", "torch; extra == 'torch'"])
    module_wheel(links, "config", "1.4rc1", requires=["hub"])
    venv.force("config==1.3", "hub==1.0", links=links)
    assert planned(venv, links, "hub>=1") == ({}, [ID])


def test_jaxs_plugin_follows_a_cure_that_moves_jaxlib(venv, links):
    for version in ("0.5.3", "0.6.2"):
        module_wheel(links, "jaxlib", version)
        module_wheel(links, "jax-cuda12-plugin", version)
        module_wheel(links, "jax", version, requires=[f"jaxlib=={version}"])
    module_wheel(links, "flax", "1.0", requires=["jax>=0.6"])
    venv.force("flax", "jax==0.5.3", "jaxlib==0.5.3", "jax-cuda12-plugin==0.5.3", links=links)
    plan = envfix.plan(None, envfix.Target(python=venv.path, gpus=["none"]), indexes(links))
    moved = {change.name: change.new for change in plan.packages}
    assert moved == dict.fromkeys(("jax", "jaxlib", "jax-cuda12-plugin"), "0.6.2")


def test_a_package_that_moves_is_not_given_what_its_old_release_lacked(venv, links):
    module_wheel(links, "trainer", "1.0", requires=["files", "torch; extra == 'gpu'"])
    module_wheel(links, "files", "1.0", requires=["hub>=1"])
    venv.force("trainer", "files", "hub==0.1", links=links)
    assert planned(venv, links) == ({"hub": "1.0"}, [])


def test_what_still_imports_is_a_warning_and_what_is_outside_the_stack_a_note(venv, links):
    ignored = ["absent; extra == 'more'", "absent; sys_platform == 'win32'", "typing-extensions~=4.0"]
    module_wheel(links, "trainer", "1.0", requires=["torch", "files[http]", *ignored])
    module_wheel(links, "files", "1.0", requires=["files[http]; extra == 'http'", "hub>=1; extra == 'http'"])
    module_wheel(links, "linter", "1.0", "import hub", ["hub>=1", "torch; extra == 'tests'"])
    venv.force("torch", "typing-extensions", "trainer", "files", "linter", "hub==0.9", links=links)

    warning, note = told(venv)
    assert (warning.severity, note.severity) == ("warning", "note")
    assert warning.title == "trainer 1.0 needs hub>=1 through files[http], but hub 0.9 is installed"
    assert [line.text for line in note.evidence] == ["linter 1.0 needs hub>=1, but hub 0.9 is installed"]


def test_outside_the_stack_a_broken_import_is_a_warning_and_a_good_one_is_tried_once(
    venv, links, tmp_path, monkeypatch
):
    count = tmp_path / "count"
    module_wheel(links, "audio", "1.0", "from hub import download", ["hub<1"])
    module_wheel(links, "linter", "1.0", f"open({str(count)!r}, 'a').write('.')", ["typing-extensions<4.6"])
    venv.force("torch", "typing-extensions", "audio", "linter", "hub==1.0", links=links)

    for _ in range(2):
        assert [(finding.severity, finding.subject) for finding in told(venv)] == [("warning", "hub"), ("note", "")]
    assert count.read_text() == "."
    venv.force("hub==0.9", links=links)
    assert [finding.severity for finding in told(venv)] == ["note"]
    assert count.read_text() == ".."
    monkeypatch.setenv("LINTER_IMPLEMENTATION", "python")
    told(venv)
    assert count.read_text() == "..."


@pytest.mark.parametrize(
    ("code", "blamed"), [("raise ImportError('no display')", set()), ("import PIL", {"pillow"}), ("import hub", set())]
)
def test_a_failure_that_names_no_need_must_fit_its_kind(venv, links, code, blamed):
    requires = ["pillow", "hub>=1"] if "display" not in code else ["pillow"]
    module_wheel(links, "scanner", "1.0", code, requires)
    venv.force("scanner", "hub==0.9", links=links)
    assert {finding.subject for finding in told(venv) if finding.severity != "note"} == blamed


@pytest.mark.parametrize(
    ("other", "module", "code", "severity", "kind"),
    [
        ("hub-headless", "hub", "download = 1", "note", "manual"),
        ("hub-gpu-cu12", "hub", "download = 1", "note", "manual"),
        ("hub-headless", "hub", "", "error", "manual"),
        ("hub-binary", "hub_binary", "", "error", "confirm"),
        ("hub-tools", "hub", "download = 1", "warning", "confirm"),
    ],
)
def test_another_build_of_a_missing_package_is_not_overwritten(venv, links, other, module, code, severity, kind):
    make_wheel(links, other, "1.0", {f"{module}/__init__.py": code})
    module_wheel(links, "trainer", "1.0", "from hub import download", ["torch", "hub"])
    module_wheel(links, "plots", "1.0")
    venv.force("torch", "typing-extensions", "trainer", other, links=links)
    assert (told(venv)[0].severity, told(venv)[0].fix.kind) == (severity, kind)
    assert ("hub" in planned(venv, links, "plots")[0]) == (kind == "confirm")


@pytest.mark.usefixtures("no_driver")
@pytest.mark.parametrize(("code", "status"), [("import absent", "failed"), ("", "passed"), ("1 / 0", "passed")])
def test_verify_fails_a_dependency_only_for_what_it_lacks(venv, links, code, status):
    module_wheel(links, "algebra", "1.0", code, ["absent"])
    module_wheel(links, "trainer", "1.0", "", ["algebra"])
    venv.force("trainer", "algebra", links=links)
    (probe,) = envfix.verify(venv.path, only=["imports"]).probes
    assert probe.status == status


def test_a_failure_for_another_cause_confirms_nothing(venv, links):
    module_wheel(links, "trainer", "1.0", "import torch", ["torch", "hub>=1"])
    venv.force("torch", "typing-extensions==4.5", "trainer", "hub==0.9", links=links)
    assert {finding.subject: finding.severity for finding in told(venv)} == {
        "typing-extensions": "error",
        "hub": "warning",
    }


def test_breaks_that_only_the_files_show(venv, links):
    old, new = b"\0numpy.core._multiarray_umath\0", b"\0numpy._core._multiarray_umath\0"
    old = Path("/bin/true").read_bytes() + old
    fails = "raise ImportError('numpy.core.multiarray failed to import')"
    module_wheel(links, "numpy", "2.1")
    module_wheel(links, "old-vision", "1.0", fails, ["numpy"], {"old_vision/core.abi3.so": old})
    module_wheel(links, "new-vision", "1.0", fails, ["numpy"], {"new_vision/core.abi3.so": old + new})
    module_wheel(links, "clip", "1.0", "from .model import *", ["torch"], {"clip/model.py": "import pkg_resources"})
    module_wheel(links, "careful", "1.0", "try:\n    import pkg_resources\nexcept ImportError:\n    pass", ["torch"])
    venv.force("torch", "typing-extensions", "numpy", "old-vision", "new-vision", "clip", "careful", links=links)

    found = {
        finding.subject: (finding.severity, finding.title.split()[0], len(finding.evidence)) for finding in told(venv)
    }
    assert found == {"setuptools": ("error", "clip", 2), "numpy": ("warning", "old-vision", 2)}


def with_unmet(count, **fields):
    env = scenario("2.6.0+cu124", "H100", "550.54.15", package("trainer 1.0", **fields))
    unmet = [Unmet("trainer", f"part{number}", "", in_stack=True, trial="imports") for number in range(count)]
    env = replace(env, unmet=(Unmet("trainer", "vital", "", in_stack=True, trial="breaks"), *unmet))
    return [finding.severity for finding in findings(env, "error", "warning", "note") if finding.id == ID]


def test_harmless_ones_fold_where_they_are_many_or_a_vendors():
    assert with_unmet(2) == ["error", "warning", "warning"]
    assert with_unmet(9) == ["error", "note"]
    assert with_unmet(2, origin="vendor") == ["error", "note"]


def test_torchs_own_pins_are_left_to_their_checks(broken):
    assert told(broken) == []


def test_a_pasted_list_is_quiet():
    assert explain_text("torch 2.6.0\ntyping_extensions 4.5.0\n").of("error", "warning") == ()


def test_the_quick_comparison_never_passes_what_packaging_refuses():
    versions = ["0", "1", "1.0", "1.0.1", "1.10", "1.9", "2.0.0", "10", "1.0rc1", "1.0.post1", "1.0+cpu", "1!0.5"]
    passed = 0
    for operator, bound, version in product(["<", "<=", ">", ">=", "==", "!="], versions[:-2], versions):
        line = f"name ({operator}{bound}, !=1.9)"
        if evidently_met(line, version):
            passed += 1
            assert Requirement(line).specifier.contains(version, prereleases=True), (line, version)
    assert passed > 100


@pytest.mark.parametrize(
    ("ranges", "advice"),
    [
        (["<1"], "install hub<1; or upgrade app0"),
        ([">=2"], "install hub>=2"),
        ([">=2", ">=2,<3"], "install a release of hub that meets each of these"),
    ],
)
def test_the_advice_suits_every_package_and_offers_an_upgrade_only_where_it_can_help(ranges, advice):
    unmet = tuple(Unmet(f"app{index}", "hub", wanted, in_stack=True) for index, wanted in enumerate(ranges))
    env = scenario("2.6.0+cu124", "H100", "550.163.01", *map(package, ("hub 1.0", "app0 1", "app1 1")))
    (finding,) = [finding for finding in findings(replace(env, unmet=unmet)) if finding.id == ID]
    assert finding.fix.summary == advice
