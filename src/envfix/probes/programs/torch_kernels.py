"""A matrix product or a convolution on each GPU, against the CPU. Small whole numbers keep every format exact."""

from __future__ import annotations

from typing import Any

import torch

from .verdicts import Skip, WrongResult


def _whole_numbers(*shape: int) -> Any:
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def _compare(what: str, found: Any, wanted: Any, tolerance: float) -> None:
    error = float((found.float().cpu() - wanted).abs().max())
    if not error <= tolerance:
        raise WrongResult(f"{what} differs from the CPU's by {error:g}")


def _matmul(device: int) -> str:
    left, right = _whole_numbers(256, 128), _whole_numbers(128, 192)
    for kind in (torch.float32, torch.float16):
        product = left.to(f"cuda:{device}", kind) @ right.to(f"cuda:{device}", kind)
        _compare(f"a {kind} product on GPU {device}", product + 1, left @ right + 1, 0)
    return "float32 and float16 products are exact"


def _cudnn(device: int) -> str:
    if not torch.backends.cudnn.is_available():
        raise Skip("this torch was built without cuDNN")
    version = torch.backends.cudnn.version()
    images, filters = _whole_numbers(2, 8, 16, 16), _whole_numbers(16, 8, 3, 3)
    on_gpu = images.to(f"cuda:{device}"), filters.to(f"cuda:{device}")
    # Not conv2d, which quietly falls back to torch's own kernels.
    found = torch.cudnn_convolution(*on_gpu, (0, 0), (1, 1), (1, 1), 1, False, False, False)
    _compare(f"a convolution on GPU {device}", found, torch.nn.functional.conv2d(images, filters), 0.05)
    return f"a convolution through cuDNN {version} matches"


def main(operation: str, devices: list[int]) -> dict[str, object]:
    details = [{"matmul": _matmul, "cudnn": _cudnn}[operation](device) for device in devices]
    return {"detail": details[0]}
