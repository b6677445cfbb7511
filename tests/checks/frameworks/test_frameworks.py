"""The users of CUDA other than torch: small wheels of real libraries, laid out like the real ones."""

import os
from dataclasses import replace

import pytest

import envfix
from envfix.collect.live import collect
from envfix.matrix.loading import load_matrix
from kit.linked import after, cudnn, fatbin_source, library, nvidia_wheel, write
from kit.scenarios import findings, package, scenario
from kit.venvs import Venv
from kit.wheels import make_wheel, torch_wheel

pytestmark = pytest.mark.usefixtures("no_driver")
CUBLAS = {"libcublas.so.12": library("libcublas.so.12")}
ORT_RECORD = "onnxruntime/capi/build_and_package_info.py"


def judged(env, *severities):
    found = findings(env, *severities)
    return [finding for finding in found if finding.id.startswith(("framework-", "no-library-", "torch-missing"))]


def ids(env, *severities):
    return [(finding.severity, finding.id) for finding in judged(env, *severities)]


def listed(*packages, torch=None, gpu="H100", driver="580.65.06"):
    return scenario(torch, gpu, driver, *(package(text) if isinstance(text, str) else text for text in packages))


def intents(finding):
    return [f"{intent.action} {intent.package}{intent.specifier}" for intent in finding.fix.packages]


def installed(folder, *wheels):
    venv = Venv(folder / "venv")
    for wheel in wheels:
        venv.force(wheel, links=folder)
    return venv


def on_gpu_machine(venv, gpu="H100", driver="580.65.06", **variables):
    environ = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    env, machine = collect(venv.path, load_matrix(), environ=environ | variables), scenario(None, gpu, driver)
    return replace(env, gpus=machine.gpus, driver=machine.driver)


def onnxruntime_gpu(folder, **needs):
    provider = library("provider.so", needs=tuple(needs.items()), source=fatbin_source((2, 80, 0), (2, 90, 0)))
    files = {
        "onnxruntime/__init__.py": "",
        ORT_RECORD: "package_name = 'onnxruntime-gpu'\ncuda_version = '12.2'\n",
        "onnxruntime/capi/libonnxruntime_providers_cuda.so": provider,
        "onnxruntime/capi/libonnxruntime.so": library("libonnxruntime.so", "session"),
    }
    return make_wheel(folder, "onnxruntime-gpu", "1.23.2", files)


@pytest.mark.parametrize(
    ("packages", "cure"),
    [
        (("onnxruntime-gpu 1.28.0",), ["require onnxruntime-gpu[cuda,cudnn]<1.27,>=1.19"]),
        (("cupy-cuda13x 14.2.0",), ["remove cupy-cuda13x", "require cupy-cuda12x[ctk]"]),
        (
            ("jax 0.10.2", "jaxlib 0.10.2", "jax-cuda13-plugin 0.10.2"),
            ["remove jax-cuda13-plugin", "require jax[cuda12]==0.10.2"],
        ),
    ],
)
def test_cuda_13_on_driver_550_is_cured_by_the_build_for_cuda_12(packages, cure):
    (finding,) = judged(listed(*packages, driver="550.163.01"))
    assert (finding.severity, finding.id, intents(finding)) == ("error", "framework-needs-driver", cure)
    assert ids(listed(*packages), "error", "warning", "note") == []


def test_cuda_13_has_nothing_for_volta():
    (finding,) = judged(listed("cupy-cuda13x 14.2.0", gpu="V100"))
    assert (finding.id, intents(finding)[-1]) == ("framework-lacks-gpu", "require cupy-cuda12x[ctk]")
    assert ids(listed("cupy-cuda12x 14.2.0", gpu="V100")) == []


def test_tensorflow_has_only_ptx_for_blackwell():
    assert ids(listed("tensorflow 2.20.0", gpu="B200")) == [("warning", "framework-ptx-only")]
    assert ids(listed("tensorflow 2.20.0")) == []


def test_a_plugin_needs_the_version_of_jaxlib_and_not_of_jax():
    (finding,) = judged(listed("jax 0.10.2", "jaxlib 0.10.2", "jax-cuda12-plugin 0.10.1"))
    assert (finding.id, intents(finding)) == ("framework-plugin-mismatch", ["require jax-cuda12-plugin==0.10.2"])
    assert ids(listed("jax 0.10.2", "jaxlib 0.10.1", "jax-cuda12-plugin 0.10.1")) == []


def test_a_cpu_build_is_a_warning_only_where_the_gpu_was_meant():
    jax = package("jax 0.10.2", "jaxlib"), "jaxlib 0.10.2"
    (finding,) = judged(listed(*jax))
    assert (finding.id, intents(finding)) == ("framework-on-cpu", ["require jax[cuda13]==0.10.2"])
    along = listed(*jax, package("mediapipe 1.0", "jax"), "onnxruntime 1.30.0", torch="2.11.0+cu130")
    assert ids(along, "error", "warning", "note") == []


def test_of_two_cupys_the_one_for_torchs_major_stays():
    (finding,) = judged(listed("cupy-cuda12x 14.2.0", "cupy-cuda13x 14.2.0", torch="2.10.0+cu128"))
    assert intents(finding) == ["remove cupy-cuda13x", "reinstall cupy-cuda12x"]
    assert ids(listed(package("tensorrt 11.4", "tensorrt_cu13==11.4"), "tensorrt-cu13 11.4")) == []


def test_of_two_cupys_only_the_one_whose_files_won_is_judged_against_the_driver(tmp_path):
    for_12, for_13 = (
        make_wheel(tmp_path, f"cupy-cuda{major}x", "14.2.0", {"cupy/.data/_wheel.json": f'{{"cuda": "{major}.x"}}'})
        for major in (12, 13)
    )

    def blamed():
        found = judged(on_gpu_machine(venv, driver="550.163.01"))
        return [finding.subject for finding in found if finding.id == "framework-needs-driver"]

    venv = installed(tmp_path, for_12, for_13)
    assert blamed() == ["cupy-cuda13x"]
    venv.force("--reinstall", for_12, links=tmp_path)
    assert blamed() == []


def test_jax_for_cuda_12_beside_torch_for_cuda_13_takes_torchs_cudnn():
    jax = "jax 0.10.2", "jaxlib 0.10.2", package("jax-cuda12-plugin 0.10.2", "nvidia-cudnn-cu12; extra == 'with-cuda'")
    cudnns = "nvidia-cudnn-cu12 9.19.0", "nvidia-cudnn-cu13 9.19.0"
    env = listed(*jax, *cudnns, torch="2.11.0+cu130")
    env = replace(env, packages=(package("torch 2.11.0", "nvidia-cudnn-cu13"), *env.packages))
    (finding,) = judged(env)
    assert intents(finding) == ["remove jax-cuda12-plugin", "remove nvidia-cudnn-cu12", "require jax[cuda13]==0.10.2"]


def test_bitsandbytes_needs_a_library_for_torchs_cuda():
    (finding,) = judged(listed("bitsandbytes 0.44.1", torch="2.10.0+cu128"))
    assert (finding.id, intents(finding)) == ("no-library-for-cuda", ["require bitsandbytes<0.46.0,>=0.45.3"])
    assert ids(listed("bitsandbytes 0.44.1", torch="2.6.0+cu124")) == []


def test_bnb_cuda_version_must_name_a_library_that_is_shipped():
    def with_variable(value, torch):
        return replace(listed("bitsandbytes 0.44.1", torch=torch), variables={"BNB_CUDA_VERSION": value})

    (finding,) = judged(with_variable("128", "2.6.0+cu124"))
    assert [(change.name, change.new) for change in finding.fix.env] == [("BNB_CUDA_VERSION", None)]
    assert ids(with_variable("125", "2.10.0+cu128")) == []


@pytest.mark.parametrize(("platforms", "told"), [("cpu", [("note", "framework-on-cpu")]), ("cuda,cpu", [])])
def test_a_variable_that_keeps_jax_on_the_cpu_is_a_note(platforms, told):
    env = listed("jax 0.10.2", "jaxlib 0.10.2", "jax-cuda12-plugin 0.10.2")
    assert ids(replace(env, variables={"JAX_PLATFORMS": platforms}), "error", "warning", "note") == told


@pytest.mark.slow
def test_a_missing_library_may_come_from_a_wheel_or_from_the_system(tmp_path):
    venv = installed(tmp_path, onnxruntime_gpu(tmp_path, **CUBLAS))
    assert ids(on_gpu_machine(venv)) == [("error", "framework-library-missing")]
    system = write(tmp_path / "cuda", CUBLAS)
    assert ids(on_gpu_machine(venv, LD_LIBRARY_PATH=system)) == []
    venv.force(nvidia_wheel(tmp_path, "cublas", "12.4", CUBLAS), links=tmp_path)
    assert ids(on_gpu_machine(venv)) == []
    assert ids(on_gpu_machine(venv, gpu="V100")) == [("error", "framework-lacks-gpu")]


def test_a_wheel_that_ctranslate2_cannot_see_is_put_on_the_path(tmp_path):
    opens = '#include <dlfcn.h>\nint loads(void) { return dlopen("libcublas.so.12", 2) != 0; }'
    name = "ctranslate2.libs/libctranslate2-1a2b.so.4"
    wheel = make_wheel(tmp_path, "ctranslate2", "4.9.4", {name: library("libctranslate2.so", source=opens)})
    venv = installed(tmp_path, wheel, nvidia_wheel(tmp_path, "cublas", "12.4", CUBLAS))
    (finding,) = judged(on_gpu_machine(venv))
    assert finding.id == "framework-library-unreachable"
    loads = f"import ctypes; print(ctypes.CDLL('{venv.site}/{name}').loads())"
    assert (venv.run(loads).stdout, venv.run(loads, after(finding)).stdout) == ("0\n", "1\n")
    assert ids(on_gpu_machine(venv, **after(finding))) == []


@pytest.mark.slow
def test_an_old_cudnn_on_the_path_displaces_tensorflows(tmp_path):
    needs = (("libcudnn.so.9", cudnn()["libcudnn.so.9"]),)
    files = {
        "tensorflow/libtensorflow_framework.so.2": library("tf.so", needs=needs, runpath="$ORIGIN/../nvidia/cudnn/lib"),
        "tensorflow/python/platform/build_info.py": "build_info = OrderedDict([('cuda_version', '12.5.1')])",
    }
    wheels = make_wheel(tmp_path, "tensorflow", "2.19.0", files), nvidia_wheel(tmp_path, "cudnn", "9.3.0", cudnn(3))
    venv, old = installed(tmp_path, *wheels), write(tmp_path / "old", cudnn(1))
    assert ids(on_gpu_machine(venv)) == []
    (finding,) = judged(on_gpu_machine(venv, LD_LIBRARY_PATH=old))
    assert finding.id == "framework-cudnn-unfit"
    assert ids(on_gpu_machine(venv, **after(finding))) == []


def test_parts_of_another_cudnn_on_the_path_are_a_fault_and_a_whole_one_is_none(tmp_path):
    provider = onnxruntime_gpu(tmp_path, **{"libcudnn.so.9": cudnn()["libcudnn.so.9"]})
    venv = installed(tmp_path, provider, nvidia_wheel(tmp_path, "cudnn", "9.3.0", cudnn(3)))
    assert ids(on_gpu_machine(venv, LD_LIBRARY_PATH=write(tmp_path / "same", cudnn(3)))) == []
    (finding,) = judged(on_gpu_machine(venv, LD_LIBRARY_PATH=write(tmp_path / "other", cudnn(1))))
    assert finding.title.endswith("with parts of 9.1.0")
    assert ids(on_gpu_machine(venv, **after(finding))) == []


@pytest.mark.slow
def test_cudnn_for_cuda_13_over_that_for_cuda_12_is_a_fault_and_under_it_is_none(tmp_path):
    own, other = (
        make_wheel(
            tmp_path,
            f"nvidia-cudnn-cu{major}",
            f"9.{minor}.0",
            {f"nvidia/cudnn/lib/{name}": data + bytes(major) for name, data in cudnn(minor).items()},
        )
        for major, minor in ((12, 3), (13, 13))
    )
    venv = installed(tmp_path, onnxruntime_gpu(tmp_path, **{"libcudnn.so.9": cudnn()["libcudnn.so.9"]}), own, other)
    (finding,) = judged(on_gpu_machine(venv))
    assert intents(finding) == ["remove nvidia-cudnn-cu13", "reinstall nvidia-cudnn-cu12"]
    venv.force("--reinstall", own, links=tmp_path)
    assert ids(on_gpu_machine(venv)) == []


@pytest.mark.slow
def test_onnxruntime_over_onnxruntime_gpu_is_a_fault_and_under_it_is_none(tmp_path):
    files = {"onnxruntime/__init__.py": "", ORT_RECORD: "package_name = 'onnxruntime'\n"}
    gpu, cpu = onnxruntime_gpu(tmp_path, **CUBLAS), make_wheel(tmp_path, "onnxruntime", "1.23.2", files)
    venv = installed(tmp_path, nvidia_wheel(tmp_path, "cublas", "12.4", CUBLAS), gpu, cpu)
    (finding,) = judged(on_gpu_machine(venv))
    assert (finding.severity, intents(finding)) == ("error", ["remove onnxruntime", "reinstall onnxruntime-gpu"])
    venv.force("--reinstall", gpu, links=tmp_path)
    assert ids(on_gpu_machine(venv)) == []


def test_an_unlisted_library_is_judged_by_its_files(tmp_path):
    cublas = {"libcublas.so.13": library("libcublas.so.13")}
    wheel = make_wheel(tmp_path, "solver-gpu", "1.0", {"solver/_C.so": library("_C.so", needs=tuple(cublas.items()))})
    venv, system = installed(tmp_path, wheel), write(tmp_path / "cuda", cublas)
    assert ids(on_gpu_machine(venv, LD_LIBRARY_PATH=system), "error", "warning", "note") == []
    assert ids(on_gpu_machine(venv, driver="550.163.01", LD_LIBRARY_PATH=system)) == [
        ("error", "framework-needs-driver")
    ]


def collisions(venv):
    return [finding for finding in judged(on_gpu_machine(venv)) if finding.id == "framework-builds-collide"]


def test_a_plugin_that_leaves_does_not_take_the_others_cudnn_along(tmp_path):
    wheels = []
    for major in (12, 13):
        files = {f"nvidia/cudnn/lib/{name}": data + bytes(major) for name, data in cudnn(major).items()}
        wheels.append(make_wheel(tmp_path, f"nvidia-cudnn-cu{major}", f"9.{major}.0", files))
        requires = [f"nvidia-cudnn-cu{major}; extra == 'with-cuda'"]
        wheels.append(make_wheel(tmp_path, f"jax-cuda{major}-plugin", "0.10.2", requires=requires))
    assert sorted(intent for finding in collisions(installed(tmp_path, *wheels)) for intent in intents(finding)) == [
        "reinstall jax-cuda13-plugin",
        "reinstall nvidia-cudnn-cu13",
        "remove jax-cuda12-plugin",
        "remove nvidia-cudnn-cu12",
    ]


@pytest.mark.parametrize(
    ("first", "second", "severity"),
    [
        ("solver-gpu", "solver-cpu", "error"),
        ("solver-gpu-cu12", "solver", "error"),
        ("solver", "solver-cpu", "warning"),
        ("solver-cpu", "solver-gpu", None),
        ("solver", "solver-headless", None),
        ("solver-gpu", "unrelated", None),
        ("pure-gpu", "pure", None),
    ],
)
def test_a_cpu_build_over_an_unlisted_gpu_build(tmp_path, first, second, severity):
    compiled = {} if first == "pure-gpu" else {"solver/_core.abi3.so": library("_core.abi3.so")}
    wheels = (
        make_wheel(tmp_path, name, "1", {"solver/__init__.py": f"# {name}", **compiled}) for name in (first, second)
    )
    expected = [(severity, [f"remove {second}", f"reinstall {first}"])] if severity else []
    assert [(finding.severity, intents(finding)) for finding in collisions(installed(tmp_path, *wheels))] == expected


def test_cuda_as_one_part_of_a_package_is_a_side_matter_only_where_it_came_with_another(tmp_path):
    cublas = {"libcublas.so.13": library("libcublas.so.13")}
    files = {"solver/_C.so": library("_C.so", needs=tuple(cublas.items())), "solver/cpu.so": library("cpu.so")}
    venv, system = installed(tmp_path, make_wheel(tmp_path, "solver", "1.0", files)), write(tmp_path / "cuda", cublas)

    def on_old_driver():
        return ids(on_gpu_machine(venv, driver="550.163.01", LD_LIBRARY_PATH=system), "warning", "note")

    assert ("warning", "framework-needs-driver") in on_old_driver()
    venv.force(make_wheel(tmp_path, "viewer", "1.0", requires=["solver"]), links=tmp_path)
    assert ("note", "framework-needs-driver") in on_old_driver()


@pytest.mark.parametrize("line", ["mlx-cuda-13==0.32.5", "solver-cu13==1.0"])
def test_a_file_with_an_unlisted_package_for_a_cuda_major_is_not_passed(tmp_path, line):
    (tmp_path / "requirements.txt").write_text(f"torch==2.6.0\n{line}\n")
    target = envfix.Target(gpus=["H100@550"], python_version="3.12")
    assert envfix.doctor(target, requirement_files=[tmp_path / "requirements.txt"]).verdict.status == "unchecked"


def test_the_request_wins_over_a_fix_that_adds_an_extra_to_the_installed_release(tmp_path):
    make_wheel(tmp_path, "onnxruntime-gpu", "1.22.0")
    venv = installed(tmp_path, onnxruntime_gpu(tmp_path, **CUBLAS))
    target = envfix.Target(python=venv.path, gpus=["H100@580"])
    assert "require onnxruntime-gpu[cuda,cudnn]==1.23.2" in intents(envfix.doctor(target).findings[0])
    indexes = envfix.Indexes(find_links=[str(tmp_path)], offline=True, torch_index="none")
    plan = envfix.plan(envfix.Request(requirements=["onnxruntime-gpu<1.23"]), target, indexes)
    assert [(change.name, change.new) for change in plan.packages] == [("onnxruntime-gpu", "1.22.0")]


def test_libraries_left_to_the_target_are_a_gap_beside_torch_unless_a_dependency_needs_them(tmp_path):
    cudnn8 = {"libcudnn.so.8": library("libcudnn.so.8")}
    files = {"solver/_C.so": library("_C.so", needs=(*CUBLAS.items(), *cudnn8.items()))}
    wheels = torch_wheel(tmp_path, "2.6.0", "cu124"), make_wheel(tmp_path, "solver", "1.0", files)
    venv = installed(tmp_path, *wheels)
    target = envfix.Target(python=venv.path, gpus=["H100@580"])
    assert [gap.what for gap in envfix.doctor(target).verdict.gaps] == ["solver"]
    venv.force(make_wheel(tmp_path, "viewer", "1.0", requires=["solver"]), links=tmp_path)
    assert envfix.doctor(target).verdict.gaps == ()


@pytest.mark.large
def test_real_onnxruntime_and_cupy(tmp_path):
    venv = Venv(tmp_path / "venv").install("onnxruntime-gpu==1.23.2", "cupy-cuda12x==14.3.0")
    too_old = judged(on_gpu_machine(venv, driver="470.256.02", gpu="V100"))
    assert {finding.subject for finding in too_old} == {"onnxruntime-gpu", "cupy-cuda12x"}
    venv.install("onnxruntime==1.23.2")
    assert ("error", "framework-builds-collide") in ids(on_gpu_machine(venv))
