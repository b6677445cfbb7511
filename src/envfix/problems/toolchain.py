"""The tools that compile kernels and extensions."""

from envfix.problems.catalogue import Layer, Problem

_TOOLKIT = "install a CUDA toolkit of torch's CUDA version, and point CUDA_HOME at it"

COMPILER_MISSING = Problem(
    "compiler-missing",
    "error",
    Layer.TOOLCHAIN,
    "Triton, and with it torch.compile, builds its launchers with a C compiler. Extensions also need one for C++.",
    "install gcc and g++",
)
NVCC_MISSING = Problem(
    "nvcc-missing",
    "error",
    Layer.TOOLCHAIN,
    "torch takes the toolkit from CUDA_HOME or CUDA_PATH, else from the folder above the nvcc on PATH, else from "
    "/usr/local/cuda. Its wheels hold none, and need none to run.",
    _TOOLKIT,
)
NVCC_MISMATCH = Problem(
    "nvcc-mismatch",
    "error",
    Layer.TOOLCHAIN,
    "torch refuses to build a package from source with an nvcc of another CUDA major. Prebuilt wheels are unaffected.",
    _TOOLKIT,
)
NVCC_LACKS_GPU = Problem(
    "nvcc-lacks-gpu",
    "error",
    Layer.TOOLCHAIN,
    "Builds of CUDA code stop with 'Unsupported gpu architecture'. Prebuilt wheels are unaffected.",
    "install a CUDA toolkit that knows the architecture, and point CUDA_HOME at it",
)
HOST_COMPILER_UNSUPPORTED = Problem(
    "host-compiler-unsupported",
    "error",
    Layer.TOOLCHAIN,
    "nvcc refuses a host compiler that is newer than it knows, and torch's headers one that is too old. Prebuilt "
    "wheels are unaffected.",
    "install a gcc and g++ that both accept, and name them in CC and CXX",
)
NINJA_MISSING = Problem(
    "ninja-missing",
    "error",
    Layer.TOOLCHAIN,
    "torch compiles an extension at run time only with ninja. A package built from source does without, slowly.",
    "install ninja",
)
PYTHON_HEADERS_MISSING = Problem(
    "python-headers-missing",
    "error",
    Layer.TOOLCHAIN,
    "Triton's launchers, and so torch.compile, include Python.h, as extensions do.",
    "install the development package of this Python",
)
SETUPTOOLS_MISSING = Problem(
    "setuptools-missing",
    "error",
    Layer.TOOLCHAIN,
    "torch's extension builder and older Tritons import setuptools without always requiring it, and uv's environments "
    "start without it.",
    "install setuptools",
)
TRITON_PATH_WRONG = Problem(
    "triton-path-wrong",
    "warning",
    Layer.TOOLCHAIN,
    "Triton and torch.compile use what the variable names in place of what they would find themselves.",
    "unset the variable",
)
