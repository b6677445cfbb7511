"""Base images, the drivers that they start on, and the packages that decide torch's version."""

import re
from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

from envfix.matrix.cuda import toolkit
from envfix.matrix.store import Matrix, Row
from envfix.model.machine import Gpu
from envfix.model.snapshot import Snapshot
from envfix.model.versions import series


@dataclass(frozen=True, kw_only=True)
class PythonImage(Row):
    FILE, TABLE, KEY = "images", "python", ("python",)
    python: Version
    tag: str
    glibc: Version


@dataclass(frozen=True, kw_only=True)
class CudaImage(Row):
    FILE, TABLE, KEY = "images", "cuda", ("tag",)
    tag: str
    cuda: Version
    glibc: Version
    older_branches: tuple[int, ...]
    """The driver branches that NVIDIA_REQUIRE_CUDA admits although their own CUDA is older."""
    geforce: bool
    """Whether that holds for GeForce and Titan cards too."""


@dataclass(frozen=True, kw_only=True)
class PinsTorch(Row):
    FILE, TABLE, KEY = "images", "pins_torch", ("names",)
    names: tuple[str, ...]


Start = Literal["native", "forward", "admitted", "refused"]


def _is_geforce(gpu: Gpu) -> bool:
    return re.search(r"geforce|titan|gtx", gpu.name, re.I) is not None


def _is_data_centre(gpu: Gpu) -> bool:
    return not _is_geforce(gpu) and re.search(r"rtx|quadro|gb10|jetson|orin|thor|^sm_", gpu.name, re.I) is None


def starts(matrix: Matrix, cuda: Version, env: Snapshot) -> Start | None:
    """What NVIDIA's container runtime makes of an image of that CUDA; None where the facts do not tell.

    `forward`: it starts on the image's own libcuda, which needs a data-centre GPU. `admitted`: it merely starts.
    """
    version, row = env.driver.version if env.driver else None, toolkit(matrix, cuda)
    if version is None or row is None:
        return None
    if version.branch >= row.branch:
        return "native"
    image = next((one for one in matrix.rows(CudaImage) if one.cuda == series(cuda)), None)
    if image is None or not image.checked:
        return None
    if version.branch not in image.older_branches:
        return "refused"
    if env.gpus and all(map(_is_data_centre, env.gpus)):
        return "forward"
    if not image.geforce and any(map(_is_geforce, env.gpus or ())):
        return "refused"
    named = env.gpus and not any(gpu.name.startswith("sm_") for gpu in env.gpus)
    return "admitted" if image.geforce or named else None
