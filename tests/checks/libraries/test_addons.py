"""Compiled add-ons, judged from real binaries."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

import envfix
from envfix.matrix.addons import is_idle
from envfix.matrix.gpus import parse_gpu
from envfix.matrix.loading import load_matrix
from envfix.model.arch import Arch
from envfix.model.libraries import Addon, Linking
from envfix.model.packages import Torch
from kit import linked
from kit.linked import TORCH_CALL, after, c10, cudart, examine, fatbin_source, faults, library, write
from kit.scenarios import findings, package, scenario
from kit.venvs import Venv
from kit.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("no_driver")
NEWER_CALL = "_ZN2at4_ops5newer4callEv"
LOADS = "import ctypes, torch\nctypes.cdll[__path__[0] + '/_C.so']\n"


def extension(calls=TORCH_CALL, source="", **needs):
    linked_to = {**c10(NEWER_CALL), **needs}
    return library("_C.so", "", calls, needs=tuple(linked_to.items()), source=source)


def for_cuda(major, name="lib.so"):
    return library(name, "", "cudaMalloc", needs=tuple(cudart(major).items()))


def other_abi(folder):
    """From g++, which mangles the constructor for the new string while this torch has the old."""
    source = """#include <string>
    namespace c10 { struct SourceLocation {}; struct Error { Error(SourceLocation, std::string); }; }
    struct Own : c10::Error { Own() : Error({}, "") {} }; void make() { Own(); }"""
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-xnone", "-Wl,--no-as-needed", "libc10.so", "-o", "abi.so"]
    subprocess.run(command, input=source, text=True, check=True, cwd=write(folder, c10()))
    return (folder / "abi.so").read_bytes()


def needing(soname, version):
    newer = library(soname, "from_the_future", version=version, options=("-nostdlib",))
    return library("_C.so", "", "from_the_future", needs=((soname, newer), *c10().items()), options=("-nostdlib",))


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """One environment with an add-on of every kind."""
    folder = linked.linked_torch(tmp_path_factory.mktemp("addons"))
    sound, driver = extension(), library("libcuda.so.1")
    own = library("libown.so", "_ZN5torch3ownEv")
    binaries = {
        "sound": sound,
        "othertorch": extension(NEWER_CALL),
        "otherabi": other_abi(tmp_path_factory.mktemp("abi")),
        "othercuda": extension(**cudart(11)),
        "newglibc": needing("libc.so.6", "GLIBC_2.99"),
        "newcxx": needing("libstdc++.so.6", "GLIBCXX_3.4.99"),
        "lonely": extension(**{"libnvshmem_host.so.3": library("libnvshmem_host.so.3")}),
        "cut": sound[:6000],
        "ampere": extension(source=fatbin_source((2, 80, 0))),
        "withptx": extension(source=fatbin_source((2, 80, 0), (1, 80, 0))),
        "needsdriver": extension(**{"libcuda.so.1": driver}),
    }
    for name, binary in binaries.items():
        make_wheel(folder, name, "1.0", {f"{name}/__init__.py": LOADS, f"{name}/_C.so": binary})
    more = {
        "alternatives": {f"alternatives/libquant_cuda{major}0.so": for_cuda(major) for major in (11, 12)},
        "providers": {"providers/core.abi3.so": library("core"), "providers/libgpu.so": for_cuda(11)},
        "optional": {"optional/_C.so": sound, "optional/_av.so": extension(**{"libav.so.9": library("libav.so.9")})},
        "sibling": {"sibling/lib/libown.so": own, "sibling/_C.so": extension("_ZN5torch3ownEv", **{"libown.so": own})},
        "byhand": {
            "byhand/__init__.py": "from ctypes import CDLL\nload = lambda path: CDLL(path)\n",
            "byhand/_C.so": extension(**cudart(11)),
        },
        "leftover": {
            "leftover/libcudart.so.11.dir/README": "",
            "leftover/lib/libcudart.so.11": cudart(11)["libcudart.so.11"],
        },
        "strays": {
            "strays/libscript.so": "INPUT(-lc)",
            "strays/_C.cpython-27-x86_64-linux-gnu.so": extension(NEWER_CALL),
        },
        "flash-attn": {"flash_attn_2_cuda.so": extension(NEWER_CALL)},
    }
    for name, files in more.items():
        make_wheel(folder, name, "1.0", files)
    make_wheel(folder, "pinned", "1.0", {"pinned/_C.so": extension(NEWER_CALL)}, requires=["torch==2.6.0"])
    vision = {"torchvision/_C.so": extension(NEWER_CALL)}
    make_wheel(folder, "torchvision", "0.21.0", vision, requires=["torch==2.6.0"])
    venv = Venv(folder / "venv").install("torch", links=folder)
    venv.force(*binaries, *more, "pinned", "torchvision", links=folder)
    env, _ = examine(venv)
    env = replace(env, gpus=(parse_gpu(load_matrix(), "H100"),), driver=None)
    return venv, env, {finding.subject: finding for finding in findings(env)}


@pytest.mark.parametrize(
    ("name", "problem", "message"),
    [
        ("othertorch", "addon-torch-mismatch", "undefined symbol"),
        ("otherabi", "addon-abi-mismatch", "undefined symbol"),
        ("othercuda", "addon-cuda-mismatch", "libcudart.so.11: cannot open"),
        ("newglibc", "addon-system-too-old", "GLIBC_2.99"),
        ("newcxx", "addon-system-too-old", "GLIBCXX_3.4.99"),
        ("lonely", "addon-library-missing", "libnvshmem_host.so.3: cannot open"),
    ],
)
def test_an_addon_that_the_loader_refuses(crowded, name, problem, message):
    venv, _, found = crowded
    assert message in venv.run(f"import {name}").stderr
    assert (found[name].id, found[name].severity) == (problem, "error")


def test_each_faulty_addon_is_told_once_and_no_other(crowded):
    _, env, found = crowded
    told_above = {"othertorch", "otherabi", "othercuda", "newglibc", "newcxx", "lonely"}
    assert len(findings(env)) == len(found)
    assert {name: (finding.severity, finding.id) for name, finding in found.items() if name not in told_above} == {
        "cut": ("error", "addon-corrupt"),
        "ampere": ("error", "addon-no-gpu-code"),
        "providers": ("warning", "addon-cuda-mismatch"),
        "flash-attn": ("error", "addon-torch-mismatch"),
        "pinned": ("error", "addon-torch-mismatch"),
        "torchvision": ("error", "companion-mismatch"),
    }


def test_the_fix_is_a_matching_release_or_an_exact_command(crowded):
    venv, _, found = crowded
    assert found["flash-attn"].fix.commands == (
        f"FLASH_ATTENTION_FORCE_BUILD=TRUE MAX_JOBS=4 TORCH_CUDA_ARCH_LIST=9.0 uv pip install --python {venv.python} "
        "--no-cache --reinstall --no-build-isolation --no-deps --no-binary flash-attn flash-attn==1.0",
    )
    assert [(intent.action, intent.specifier) for intent in found["pinned"].fix.packages] == [("require", "!=1.0")]


def test_a_described_target_is_judged_by_its_own_glibc(crowded):
    _, env, _ = crowded
    addons = tuple(replace(addon, faults=()) for addon in env.linking.addons if addon.name == "newglibc")
    described = replace(env, origin="described", linking=replace(env.linking, addons=addons))
    for glibc, expected in (("2.35", True), ("2.99", False)):
        told = findings(replace(described, host=replace(env.host, glibc=Version(glibc))))
        assert any(finding.id == "addon-system-too-old" for finding in told) == expected


@pytest.fixture
def small(venv, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # `large` tests share one that knows the real torch
    folder = linked.linked_torch(tmp_path / "w")

    def add(name, files, version="1.0", **options):
        make_wheel(folder, name, version, files, **options)
        return venv.force(f"{name}=={version}", links=folder)

    venv.install("torch", links=folder)
    return add


@pytest.mark.large
def test_apply_finds_the_release_that_fits(small, tmp_path):
    for version, torch, call in (("1.0", "2.5.1", TORCH_CALL), ("2.0", "2.6.0", NEWER_CALL)):
        files = {"fast/__init__.py": LOADS, "fast/_C.so": extension(call)}
        venv = small("fast", files, version, requires=[f"torch=={torch}"])
    run = venv.envfix("apply", "--yes", "--offline", "--find-links", tmp_path / "w", "--json")
    assert (run.status, run.changes) == (0, {"fast": "1.0"}), run.stderr
    assert venv.run("import fast").returncode == 0


def test_an_old_library_on_the_path_is_blamed_rather_than_the_addon(small, tmp_path):
    new, old = (library("libcxx.so.6", "grow", version=f"GLIBCXX_3.4.{number}") for number in (32, 20))
    binary = library("_C.so", "", "grow", needs=(("libcxx.so.6", new), *c10().items()))
    venv = small("fast", {"fast/__init__.py": LOADS, "fast/_C.so": binary})
    folders = [write(tmp_path / name, {"libcxx.so.6": data}) for name, data in (("old", old), ("new", new))]
    variables = {"LD_LIBRARY_PATH": ":".join(folders), "LD_PRELOAD": "libcxx.so.6"}
    assert "GLIBCXX_3.4.32" in venv.run("import fast", variables).stderr
    (finding,) = examine(venv, **variables)[1].of("error")
    assert venv.run("import fast", after(finding, **variables)).returncode == 0


@pytest.mark.parametrize(
    ("built", "torch", "cuda", "expected"),
    [
        (True, "2.4", "12.4", ["deepspeed-ops-mismatch"]),
        (True, "2.5", "12.1", ["deepspeed-ops-mismatch"]),
        (True, "2.5", "12.4", []),
        (False, "0.0", "0.0", []),
    ],
)
def test_deepspeeds_prebuilt_ops_insist_on_their_torch(small, built, torch, cuda, expected):
    info = f"version='0.19.5'\ninstalled_ops={{'async_io': False, 'fused_adam': {built}}}\n"
    info += f"torch_info={{'version': '{torch}', 'cuda_version': '{cuda}', 'nccl_version': '2.21'}}\n"
    venv = small("deepspeed", {"deepspeed/git_version_info_installed.py": info}, "0.19.5")
    assert [name for _, name in faults(examine(venv)[1]) if name.startswith(("addon-", "deepspeed-ops"))] == expected


@pytest.mark.large
def test_verify_names_the_package_whose_import_crashes(small):
    crash = "#include <signal.h>\n__attribute__((constructor)) static void start(void) { raise(SIGSEGV); }"
    small("sound", {"sound/__init__.py": LOADS, "sound/_C.so": extension()})
    venv = small("needsdisplay", {"needsdisplay/__init__.py": "raise OSError", "needsdisplay/a.so": library("a.so")})
    (probe,) = venv.envfix("verify", "--only", "native", "--json").json["probes"]
    assert (probe["status"], probe["detail"][:6]) == ("passed", "1 of 2")
    small("crasher", {"crasher/__init__.py": LOADS, "crasher/_C.so": library("_C.so", source=crash)})
    run = venv.envfix("verify", "--only", "native", "--json")
    assert (run.status, run.ids()) == (1, ["probe-crashed"])
    assert run.json["probes"][0]["detail"].startswith("importing crasher: ")


@pytest.mark.large
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_gpu_code_is_read_as_nvcc_was_told_to_make_it(small, tmp_path):
    targets = ["sm_80", "compute_80", "sm_90a", "sm_100f"]
    venv = small("kernels", {"kernels/libk.so": linked.cuda_library(tmp_path / "k.so", *targets)})
    (addon,) = examine(venv)[0].linking.addons
    assert sorted(map(str, addon.archs)) == sorted(targets)


@pytest.mark.large
def test_a_new_torch_under_a_compiled_addon_is_rolled_back_with_the_reason(small, tmp_path, monkeypatch):
    venv = small("fast", {"fast/__init__.py": LOADS, "fast/_C.so": extension()}, requires=["torch"])
    monkeypatch.setattr(linked, "TORCH_CALL", NEWER_CALL)
    folder, before = linked.linked_torch(tmp_path / "w", "2.6.0"), venv.tree()
    run = venv.envfix(
        "apply", "torch==2.6.0", "--gpu", "H100@580", "--yes", "--offline", "--find-links", folder, "--json"
    )
    assert (run.status, run.json["outcome"], venv.tree()) == (1, "rolled-back", before), run.stderr
    assert "fast 1.0 is built for another torch than 2.6.0" in run.json["reason"]
    assert any("fast: compiled against torch 2.5.1" in note for note in run.json["notes"])


CHOOSES = """import ctypes, os, torch
path = __path__[0] + '/libaddon_torch25.so'
if os.path.exists(path) or {insists}:
    ctypes.CDLL(path)
"""
LEAVES_TRACE = "open({path!r}, 'w').close()\n"


@pytest.mark.slow
def test_of_one_binary_for_each_torch_or_cuda_only_the_one_that_would_load_is_judged(venv, tmp_path):
    folder, sound, other = linked.linked_torch(tmp_path / "w"), extension(), extension(NEWER_CALL)
    for_others = {"libaddon_torch26.so": other, "libaddon_torch27.so": other}
    trace = LEAVES_TRACE.format(path=str(tmp_path / "imported"))
    packages = {
        "fits": {**for_others, "libaddon_torch25.so": sound, "__init__.py": CHOOSES.format(insists=True)},
        "doeswithout": {**for_others, "__init__.py": CHOOSES.format(insists=False) + trace},
        "insists": {**for_others, "__init__.py": CHOOSES.format(insists=True)},
        "mislabelled": {"libaddon_torch24.so": sound, "libaddon_torch25.so": other},
        "withdefault": {"hook.so": for_cuda(11), "hook_cu11.so": for_cuda(11), "hook_cu12.so": for_cuda(12)},
    }
    for name, files in packages.items():
        make_wheel(folder, name, "1.0", {f"{name}/{path}": data for path, data in files.items()})
    venv.install("torch", links=folder).force(*packages, links=folder)
    told = {finding.subject: finding.severity for finding in examine(venv)[1].findings if finding.subject in packages}
    assert told == {"doeswithout": "note", "insists": "error", "mislabelled": "error"}
    Path("imported").unlink()
    again = {addon.name: addon.imports for addon in examine(venv)[0].linking.addons if addon.chooses_binary}
    assert again == {"doeswithout": True, "insists": False}
    assert not Path("imported").exists()  # a success is remembered


@pytest.mark.parametrize(("version", "idle"), [("2.9.1", False), ("2.10.0", True), ("2.15.0.dev1", True)])
def test_the_dlpack_add_on_is_not_imported_beside_a_torch_that_has_its_feature(matrix, version, idle):
    assert is_idle(matrix, "torch-c-dlpack-ext", Torch(Version(version), "cuda")) is idle
    assert not is_idle(matrix, "torchao", Torch(Version(version), "cuda"))


def test_a_library_that_the_environment_lacks_is_a_warning_for_a_described_target(small):
    binary = extension(**{"libnvshmem_host.so.3": library("libnvshmem_host.so.3")})
    venv = small("lonely", {"lonely/_C.so": binary})
    report = envfix.doctor(envfix.Target(python=venv.path, gpus=["H100"], driver="580"))
    assert ("warning", "addon-library-missing") in faults(report)


@pytest.mark.parametrize(("name", "compiles"), [("torchtext", False), ("fast", True)])
def test_no_command_compiles_what_has_no_source(name, compiles):
    env = scenario("2.6.0+cu124", "H100", "580.65.06", package(f"{name} 0.18.0"))
    addon = Addon(name, links_torch=True, archs=(Arch.parse("sm_70"),))
    (finding,) = [found for found in findings(replace(env, linking=Linking(addons=(addon,)))) if found.subject == name]
    assert bool(finding.fix.commands) == compiles
