"""Requirements files and Dockerfiles, before anything is installed."""

from envfix.problems.catalogue import Layer, Problem

IMAGE_NEEDS_DRIVER = Problem(
    "image-needs-driver",
    "error",
    Layer.DRIVER,
    "NVIDIA's images name the drivers that they accept in NVIDIA_REQUIRE_CUDA. On any other, `docker run --gpus` stops "
    "with 'unsatisfied condition: cuda>=...', even where torch itself would run.",
    "use a base image of an older CUDA, or one without CUDA: torch's wheels bring their own",
)
TORCH_UNAVAILABLE = Problem(
    "torch-unavailable",
    "error",
    Layer.BUILD,
    "The installer finds no such wheel, and stops with 'No matching distribution found for torch'.",
    "pin a release that has a wheel for this Python, from an index that holds it",
)
