"""Wheels that were unpacked for another Python or platform."""

import platform
import sys
import zipfile

import pytest

import envfix
from kit.linked import library
from kit.wheels import make_wheel

ID = "wheel-for-other-python"
OWN, MACHINE = f"3{sys.version_info.minor}", platform.machine()
MUSL = f"musllinux_1_2_{MACHINE}"
OWN_MODULE, OLD_MODULE = (f"core.cpython-{abi}-{MACHINE}-linux-gnu.so" for abi in (OWN, "39"))
OWN_TAG, OLD_TAG = (f"cp{abi}-cp{abi}-manylinux_2_17_{MACHINE}.manylinux2014_{MACHINE}" for abi in (OWN, "39"))


def wheel(folder, tag, *modules):
    files = {"imaging/__init__.py": "", **{f"imaging/{name}": library(name) for name in modules}}
    return make_wheel(folder, "imaging", "1.0", files, tag=tag)


def unpack(venv, path):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(venv.site)


def titles(venv):
    report = envfix.doctor(envfix.Target(python=venv.path, gpus=["H100@550"]))
    return [finding.title.partition(",")[0] for finding in report.findings if finding.id == ID]


@pytest.mark.parametrize(
    ("tag", "modules", "built_for"),
    [
        (OLD_TAG, [OLD_MODULE], "Python 3.9"),
        (f"cp{OWN}-cp{OWN}-macosx_11_0_arm64", [f"core.cpython-{OWN}-darwin.so"], "macosx_11_0_arm64"),
        (f"cp{OWN}-cp{OWN}-linux_s390x", [f"core.cpython-{OWN}-s390x-linux-gnu.so"], "linux_s390x"),
        (f"cp{OWN}-cp{OWN}-{MUSL}", [OWN_MODULE.replace("gnu", "musl")], MUSL),
        (f"cp{OWN}-cp{OWN}-win_amd64", [f"core.cp{OWN}-win_amd64.pyd"], "win_amd64"),
        ("cp38-abi3-manylinux2014_s390x", ["core.abi3.so"], "manylinux2014_s390x"),
        (f"cp38-abi3-manylinux2014_{MACHINE}", ["core.abi3.so"], None),
        (OWN_TAG, [OWN_MODULE], None),
        (OLD_TAG, [OLD_MODULE, OWN_MODULE], None),
        (OLD_TAG, [OLD_MODULE, "core.abi3.so"], None),
        (OLD_TAG, ["libdecoder.so"], None),
        ("py3-none-any", [OLD_MODULE], None),
    ],
)
def test_the_tag_and_the_modules_must_both_be_anothers(venv, tmp_path, tag, modules, built_for):
    unpack(venv, wheel(tmp_path, tag, *modules))
    assert titles(venv) == ([f"imaging 1.0 is built for {built_for}"] if built_for else [])


def test_apply_puts_this_pythons_wheel_in_its_place(venv, tmp_path):
    unpack(venv, wheel(tmp_path / "old", OLD_TAG, OLD_MODULE))
    wheel(tmp_path / "links", OWN_TAG, OWN_MODULE)
    target = envfix.Target(python=venv.path, gpus=["none"])
    indexes = envfix.Indexes(find_links=[str(tmp_path / "links")], offline=True, torch_index="none")
    assert envfix.apply(None, target, indexes, probes=False).outcome == "applied"
    assert ([path.name for path in venv.site.glob("imaging/*.so")], titles(venv)) == ([OWN_MODULE], [])
