"""Compiles and runs a Triton kernel, as torch.compile would."""

from __future__ import annotations

import torch
import triton
import triton.language as tl

from .verdicts import expect

SIZE = 256


def scale_and_add(left: tl.tensor, right: tl.tensor, result: tl.tensor, size: tl.constexpr) -> None:
    offsets = tl.arange(0, size)
    tl.store(result + offsets, 2 * tl.load(left + offsets) + tl.load(right + offsets))


def main(devices: list[int]) -> dict[str, object]:
    # Older Tritons compare annotations with the class itself, and write the others into generated source.
    scale_and_add.__annotations__ = {"size": tl.constexpr}
    kernel = triton.jit(scale_and_add)
    for device in devices:
        torch.cuda.set_device(device)
        numbers = torch.arange(SIZE, dtype=torch.float32, device="cuda")
        result = torch.zeros_like(numbers)
        kernel[(1,)](numbers, numbers, result, size=SIZE)
        expect(f"a Triton kernel on GPU {device}", result.tolist(), [3.0 * number for number in range(SIZE)])
    return {"detail": f"Triton {triton.__version__} compiled and ran a kernel"}
