"""DeepSpeed, which compiles its ops at first use unless they were built when it was installed."""

from envfix.problems.catalogue import Layer, Problem

DEEPSPEED_KNOWN_BAD = Problem(
    "deepspeed-known-bad",
    "error",
    Layer.PACKAGES,
    "This release of DeepSpeed is known to fail beside this torch, NumPy, pydantic or Python.",
    "upgrade DeepSpeed",
)
DEEPSPEED_OPS_MISMATCH = Problem(
    "deepspeed-ops-mismatch",
    "error",
    Layer.PACKAGES,
    "DeepSpeed refuses the ops that were built when it was installed unless torch and its CUDA still have the same "
    "major and minor version. It does not compile them anew.",
    "build DeepSpeed again beside this torch",
)
DEEPSPEED_ARCH_LIST = Problem(
    "deepspeed-arch-list",
    "error",
    Layer.VARIABLES,
    "This DeepSpeed reads TORCH_CUDA_ARCH_LIST itself, and takes only plain numbers such as 9.0.",
    "write plain numbers in TORCH_CUDA_ARCH_LIST, or upgrade DeepSpeed",
    proved_by=("deepspeed",),
)
DEEPSPEED_NVCC_MISMATCH = Problem(
    "deepspeed-nvcc-mismatch",
    "error",
    Layer.TOOLCHAIN,
    "DeepSpeed compares nvcc's version with torch's CUDA before it compiles; the driver plays no part. "
    "DS_SKIP_CUDA_CHECK=1 silences that, and makes nothing compatible.",
    "install a CUDA toolkit of torch's CUDA version, and point CUDA_HOME at it",
)
LIBAIO_MISSING = Problem(
    "libaio-missing",
    "error",
    Layer.TOOLCHAIN,
    "NVMe offload uses DeepSpeed's async_io op, which links libaio. Nothing else in DeepSpeed needs it.",
    "install libaio's development package",
)
