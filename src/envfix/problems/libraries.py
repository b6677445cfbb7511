"""The shared libraries that load, and the compiled packages that need them."""

from envfix.problems.catalogue import Layer, Problem

_REBUILD = "install a build of it that suits this environment, or rebuild it here"

LIBRARY_SHADOWED = Problem(
    "library-shadowed",
    "error",
    Layer.LIBRARIES,
    "The loader takes the first file of a name that it finds. This one comes before the right one and lacks what is "
    "asked of it, so loading fails with an undefined symbol or a version that is not found.",
    "take the entry that holds it out of LD_LIBRARY_PATH or LD_PRELOAD",
    proved_by=("import",),
)
LIBRARY_MISSING = Problem(
    "library-missing",
    "error",
    Layer.LIBRARIES,
    "torch is linked against it, and no folder that the loader searches has it: 'cannot open shared object file'.",
    "install the library, or add its folder to LD_LIBRARY_PATH",
    proved_by=("import",),
)
LIBRARY_CORRUPT = Problem(
    "library-corrupt",
    "error",
    Layer.LIBRARIES,
    "Loading it fails with 'invalid ELF header' or 'file too short', or the process dies of a bus error.",
    "install the file again",
    proved_by=("import",),
)
LIBRARY_TOO_OLD = Problem(
    "library-too-old",
    "error",
    Layer.LIBRARIES,
    "The only copy within the loader's reach lacks what is asked of it, so loading fails with an undefined symbol or a "
    "version that is not found.",
    "install a newer release of the library",
    proved_by=("import",),
)
CUDNN_MIXED = Problem(
    "cudnn-mixed",
    "error",
    Layer.LIBRARIES,
    "libcudnn opens its parts at first use, and LD_LIBRARY_PATH comes before its own folder, so ldd shows nothing. "
    "torch refuses parts older than its own, parts of two releases clash, and newer ones run in an untested mixture.",
    "take the other cuDNN's folder out of LD_LIBRARY_PATH",
    proved_by=("cudnn",),
)
CUDNN_REFUSED = Problem(
    "cudnn-refused",
    "error",
    Layer.LIBRARIES,
    "torch refuses a cuDNN older than the one that it was compiled against. Recurrent layers, and any code that asks "
    "for the version, fail with 'cuDNN version incompatibility'; plain convolutions may still run.",
    "let the cuDNN that torch pins load",
    proved_by=("cudnn",),
)
NCCL_LACKS_GPU = Problem(
    "nccl-lacks-gpu",
    "error",
    Layer.LIBRARIES,
    "NCCL has kernels of its own, for the GPUs that its toolkit knew. On any other the first collective fails; with "
    "only PTX it first waits minutes for the driver to compile them. Work on one GPU is unaffected.",
    "install a build of NCCL that has code for the GPU",
)
NCCL_CUDA_MISMATCH = Problem(
    "nccl-cuda-mismatch",
    "error",
    Layer.LIBRARIES,
    "NCCL carries the CUDA runtime that built it. If the driver is too old for that major, the first collective fails "
    "with 'CUDA driver version is insufficient for CUDA runtime version', although torch itself runs.",
    "install the NCCL that torch pins",
)
ADDON_TORCH_MISMATCH = Problem(
    "addon-torch-mismatch",
    "error",
    Layer.PACKAGES,
    "torch's C++ interface changes with each release, so an extension fits the one that it was compiled against. With "
    "another, loading it fails with an undefined symbol. Its metadata seldom says so, and `pip check` stays silent.",
    _REBUILD,
)
ADDON_ABI_MISMATCH = Problem(
    "addon-abi-mismatch",
    "error",
    Layer.PACKAGES,
    "libstdc++ has two kinds of string, and an extension must use the same as torch. With the other, loading it fails "
    "with an undefined symbol.",
    _REBUILD,
)
ADDON_CUDA_MISMATCH = Problem(
    "addon-cuda-mismatch",
    "error",
    Layer.PACKAGES,
    "It was built for another CUDA than this environment has, so it asks for a library or a function that is not here.",
    _REBUILD,
)
ADDON_LIBRARY_MISSING = Problem(
    "addon-library-missing",
    "error",
    Layer.PACKAGES,
    "It is linked against a library that no folder within the loader's reach has: 'cannot open shared object file'.",
    "install the library, and add its folder to LD_LIBRARY_PATH",
)
ADDON_SYSTEM_TOO_OLD = Problem(
    "addon-system-too-old",
    "error",
    Layer.PACKAGES,
    "It was built on a newer system, and asks glibc or libstdc++ for a version that the one which loads does not have.",
    "rebuild it here, or use a newer system or image",
)
ADDON_NO_GPU_CODE = Problem(
    "addon-no-gpu-code",
    "error",
    Layer.PACKAGES,
    "It imports, but its kernels fail on this GPU with 'no kernel image is available'.",
    "rebuild it with this GPU in TORCH_CUDA_ARCH_LIST",
)
ADDON_CORRUPT = Problem("addon-corrupt", "error", Layer.PACKAGES, LIBRARY_CORRUPT.explanation, "install it again")
