"""What a package's normalised name tells about its place in the GPU stack."""

import re
from functools import cache

_RUNTIME = re.compile(r"nvidia-|cuda-|(pytorch-)?triton$")
_TORCH = re.compile(r"(pytorch-)?torch(vision|audio)?$")
_LIBRARY = re.compile(r"nvidia-(cu(?!tlass)|n[cv]|npp)|cuda-toolkit$|(pytorch-)?triton$")
_MAJOR_SUFFIX = re.compile(r"(.+)-cu(?:da-?)?(1\d)x?")
_NAMED_FOR_GPU = re.compile(r"(^|-)(gpu|cuda\d*x?|cu\d+)(-|$)")


def is_gpu_runtime(name: str) -> bool:
    """Whether it is Triton or any of NVIDIA's packages."""
    return _RUNTIME.match(name) is not None


def is_triton(name: str) -> bool:
    return name in ("triton", "pytorch-triton")


def in_gpu_stack(name: str) -> bool:
    """Whether it is torch, a companion of torch, or of the runtime under them."""
    return is_gpu_runtime(name) or _TORCH.match(name) is not None


def is_cuda_library(name: str) -> bool:
    """Whether it is Triton or a library such as cuBLAS, which frameworks stand on. Those are no add-ons."""
    return _LIBRARY.match(name) is not None


def comes_with_torch(name: str) -> bool:
    """Whether a build of torch may bring it. cuDNN's front end is named like a library, but add-ons bring it."""
    return is_cuda_library(name) and name != "nvidia-cudnn-frontend"


def is_named_for_gpu(name: str) -> bool:
    return _NAMED_FOR_GPU.search(name) is not None


@cache
def split_cuda_suffix(name: str) -> tuple[str, int | None]:
    """`cupy` and 12 for cupy-cuda12x. A name without such a suffix stays whole."""
    suffixed = _MAJOR_SUFFIX.fullmatch(name)
    return (suffixed[1], int(suffixed[2])) if suffixed else (name, None)


def major_in_name(name: str) -> int | None:
    """The CUDA major anywhere in a name: 13 for jax-cuda13-plugin."""
    named = re.search(r"-cu(?:da-?)?(1\d)x?(?:-|$)", name)
    return int(named[1]) if named else None
