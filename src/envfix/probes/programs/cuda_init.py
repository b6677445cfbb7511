"""Starts CUDA, without making a context on any GPU."""

from __future__ import annotations

from .libcuda import Cuda, CudaError, loaded_file


def main() -> dict[str, object]:
    try:
        cuda = Cuda()
    except OSError as error:
        return {"outcome": "no-library", "message": str(error)}
    library = loaded_file("libcuda.so")
    try:
        gpus = [{"name": cuda.name(device), "capability": cuda.capability(device)} for device in range(cuda.start())]
    except CudaError as error:
        return {"outcome": "error", "code": error.code, "message": str(error), "library": library}
    version = cuda.number("cuDriverGetVersion")
    return {"outcome": "ok", "library": library, "cuda": f"{version // 1000}.{version % 1000 // 10}", "gpus": gpus}
