"""Source archives that really build: by a backend of their own, or by setuptools against a real torch."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from kit.wheels import make_wheel

# Runs setup.py, as setuptools would, and packs what it leaves in FILES.
BACKEND = """
import runpy, sysconfig, zipfile, hashlib, base64

def build_wheel(folder, config_settings=None, metadata_directory=None):
    made = runpy.run_path("setup.py")
    stem = f"{module}-{{made.get('VERSION', {version!r})}}"
    tag = "py3-none-" + sysconfig.get_platform().replace("-", "_")
    files = made["FILES"]
    files[f"{{stem}}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {{tag}}\\n"
    files[f"{{stem}}.dist-info/METADATA"] = {metadata!r}.replace({version!r}, stem.partition("-")[2], 1)
    record = f"{{stem}}.dist-info/RECORD,,\\n"
    with zipfile.ZipFile(f"{{folder}}/{{stem}}-{{tag}}.whl", "w") as wheel:
        for name, data in files.items():
            data = data.encode() if isinstance(data, str) else data
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record += f"{{name}},sha256={{digest}},{{len(data)}}\\n"
            wheel.writestr(name, data)
        wheel.writestr(f"{{stem}}.dist-info/RECORD", record)
    return f"{{stem}}-{{tag}}.whl"
"""
# Its module tells what the build saw.
RECORDING = """
import os
try:
    import torch
except ImportError:
    torch = None
SEEN = dict(os.environ, torch=torch and torch.__version__)
FILES = {"MODULE/__init__.py": f"seen = {SEEN!r}"}
"""
NEEDING_TORCH = "import torch\n" + RECORDING
COMPILING = (
    NEEDING_TORCH
    + """
import subprocess
lib = os.path.dirname(torch.__file__) + "/lib"
archs = [one.replace(".", "") for one in os.environ["TORCH_CUDA_ARCH_LIST"].split(";")]
flags = [f"-gencode=arch=compute_{one},code=sm_{one}" for one in archs] + ["-shared", "-Xcompiler=-fPIC"]
flags += [f"-DBUILT_FOR=torch_{torch.__version__.split('.')[1]}", f"-L{lib}", "-lc10", f"-Xlinker=-rpath={lib}"]
subprocess.run([os.environ["CUDA_HOME"] + "/bin/nvcc", "kernel.cu", "-o", "_C.so", *flags], check=True)
FILES["MODULE/_C.so"] = open("_C.so", "rb").read()
"""
)
KERNEL = """
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
extern "C" int BUILT_FOR();
extern "C" int ask() { return BUILT_FOR(); }
"""

REAL_EXTENSION = {
    "setup.py": """
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
rpath = "-Wl,-rpath," + os.path.dirname(torch.__file__) + "/lib"
setup(name="twice", version="1.0", install_requires=["torch"], cmdclass={"build_ext": BuildExtension},
      ext_modules=[CUDAExtension("twice", ["twice.cu"], extra_link_args=[rpath])])
""",
    "twice.cu": """
#include <Python.h>
#include <c10/cuda/CUDAFunctions.h>
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
static PyObject *run(PyObject *, PyObject *arguments) {
    unsigned long long address; int count;
    if (!PyArg_ParseTuple(arguments, "Ki", &address, &count)) return nullptr;
    twice<<<1, count>>>((float *)address);
    cudaError_t error = cudaGetLastError();
    c10::cuda::device_synchronize();
    return PyLong_FromLong(error);
}
static PyMethodDef methods[] = {{"run", run, METH_VARARGS, ""}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "twice", "", -1, methods};
PyMODINIT_FUNC PyInit_twice() { return PyModule_Create(&module); }
""",
    "PKG-INFO": "Metadata-Version: 2.1\nName: twice\nVersion: 1.0\n",
}


def source_files(name, version, setup=NEEDING_TORCH, *, requires=(), build_requires=(), files=None):
    module = name.replace("-", "_")
    metadata = f"Name: {name}\nVersion: {version}\nMetadata-Version: 2.1\n"
    metadata += "".join(f"Requires-Dist: {line}\n" for line in requires)
    system = f"requires = {list(build_requires)!r}\nbuild-backend = 'backend'\nbackend-path = ['.']"
    return {
        "PKG-INFO": metadata,
        "pyproject.toml": f"[build-system]\n{system}\n",
        "backend.py": BACKEND.format(module=module, version=version, metadata=metadata),
        "setup.py": setup.replace("MODULE", module),
        **(files or {}),
    }


def pack(folder, name, version, files):
    stem = f"{name.replace('-', '_')}-{version}"
    path = Path(folder) / f"{stem}.tar.gz"
    with tarfile.open(path, "w:gz") as tar:
        for member, text in files.items():
            entry = tarfile.TarInfo(f"{stem}/{member}")
            entry.size, entry.mtime = len(text.encode()), 1_700_000_000
            tar.addfile(entry, io.BytesIO(text.encode()))
    return path


def make_sdist(folder, name, version, setup=NEEDING_TORCH, **options):
    return pack(folder, name, version, source_files(name, version, setup, **options))


def use_toolkit(monkeypatch, major):
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    said = (home / "bin/nvcc").exists() and subprocess.check_output([home / "bin/nvcc", "--version"], text=True)
    if f"release {major}." not in (said or ""):
        pytest.skip(f"needs the CUDA {major} toolkit")
    monkeypatch.setenv("CUDA_HOME", str(home))


def build_tools(folder):
    for name in ("setuptools", "wheel", "ninja", "packaging", "psutil"):
        make_wheel(folder, name, "80.0")


def commit(folder, files):
    """Into a git repository there; returns the commit."""
    Path(folder).mkdir(exist_ok=True)
    for name, text in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Change"], ["rev-parse", "HEAD"]):
        done = subprocess.run([*git, *arguments], check=True, capture_output=True, text=True)
    return done.stdout.strip()
