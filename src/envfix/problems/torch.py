"""The build of torch, and the packages that must go with it."""

from envfix.problems.catalogue import Layer, Problem

_SWITCH = "switch to a build of torch that suits the GPU and the driver"

TORCH_MISSING = Problem(
    "torch-missing",
    "note",
    Layer.BUILD,
    "If you expected it, envfix is looking at another environment than your job uses.",
    "name the environment with --python, or install it with `envfix apply torch`",
)
OTHER_BACKEND = Problem(
    "other-backend", "note", Layer.BUILD, "envfix knows CUDA builds only, and leaves this one alone.", ""
)
DRIVER_TOO_OLD = Problem(
    "driver-too-old",
    "error",
    Layer.BUILD,
    "Each CUDA major needs a certain driver branch, and torch sees no GPU on an older one. Within a major, any minor "
    "runs, whatever CUDA version nvidia-smi shows.",
    "switch to a build of torch for an older CUDA major, or upgrade the driver",
    proved_by=("matmul",),
)
NO_GPU_CODE = Problem(
    "no-gpu-code",
    "error",
    Layer.BUILD,
    "A build of torch holds kernels for a fixed list of architectures. On any other GPU the first operation fails with "
    "'no kernel image is available'.",
    _SWITCH,
    proved_by=("matmul",),
)
PTX_ONLY = Problem(
    "ptx-only",
    "warning",
    Layer.BUILD,
    "The driver has to compile every kernel at first use, which can take minutes, and cuBLAS and cuDNN of that age may "
    "not know the GPU.",
    _SWITCH,
)
CPU_ONLY_TORCH = Problem(
    "cpu-only-torch",
    "error",
    Layer.BUILD,
    "torch.cuda.is_available() is False with this build, whatever the driver.",
    "switch to a CUDA build of torch",
    proved_by=("matmul",),
)
NVRTC_LACKS_GPU = Problem(
    "nvrtc-lacks-gpu",
    "warning",
    Layer.BUILD,
    "Prebuilt kernels run, but the operations that torch compiles at run time need a CUDA that knows the exact GPU.",
    "switch to a build of torch for a newer CUDA",
)
TRITON_NEEDS_DRIVER = Problem(
    "triton-needs-driver",
    "warning",
    Layer.BUILD,
    "Triton compiles with a ptxas of its own, whatever CUDA torch was built with. On an older driver, torch.compile "
    "and Triton kernels fail with 'device kernel image is invalid'; the rest of torch works.",
    "upgrade the driver, or point TRITON_PTXAS_PATH at a ptxas of the driver's CUDA major",
)
TRITON_LACKS_GPU = Problem(
    "triton-lacks-gpu",
    "warning",
    Layer.BUILD,
    "Triton compiles for the exact GPU, so torch.compile and Triton kernels fail; the rest of torch works.",
    "switch to a newer torch, or point TRITON_PTXAS_PATH at a ptxas that knows the GPU",
)
COMPANION_MISMATCH = Problem(
    "companion-mismatch",
    "error",
    Layer.PACKAGES,
    "torchvision and torchaudio are compiled against one series of torch and one CUDA. With another, importing them "
    "fails, with a missing operator such as torchvision::nms, an undefined symbol or a missing libcudart.",
    "install the release and variant that go with torch",
    proved_by=("import",),
)
NVIDIA_WHEEL_MISMATCH = Problem(
    "nvidia-wheel-mismatch",
    "error",
    Layer.PACKAGES,
    "torch is linked against the NVIDIA libraries that it pins. Where one is missing or lacks what torch calls, "
    "`import torch` or the first use of that library fails. Another release that has every symbol normally works.",
    "install the version that torch pins",
    proved_by=("import",),
)
TRITON_MISMATCH = Problem(
    "triton-mismatch",
    "warning",
    Layer.PACKAGES,
    "torch.compile calls into Triton's internals, which change with each release. Eager code is unaffected.",
    "install the Triton that torch pins",
)
NUMPY_TOO_NEW = Problem(
    "numpy-too-new",
    "error",
    Layer.PACKAGES,
    "This torch was compiled against NumPy 1. Beside NumPy 2, every conversion between tensors and arrays fails with "
    "'Numpy is not available'.",
    "install numpy<2, or a newer torch",
    proved_by=("import",),
)
