"""Imports torch and its companions, and makes each compute something on the CPU."""

from __future__ import annotations

import importlib

from .verdicts import expect


def main(packages: list[str]) -> dict[str, object]:
    import torch

    numbers = torch.arange(4.0)
    expect("a dot product", float(numbers @ numbers), 14.0)
    modules = {name: importlib.import_module(name) for name in packages}
    if "numpy" in modules:
        expect("a round trip through NumPy", torch.from_numpy(numbers.numpy()).tolist(), [0.0, 1.0, 2.0, 3.0])
    if "torchvision" in modules:
        boxes = torch.tensor([[0.0, 0.0, 2.0, 2.0], [0.0, 0.0, 2.0, 2.0], [5.0, 5.0, 6.0, 6.0]])
        kept = modules["torchvision"].ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5)
        expect("torchvision's nms", kept.tolist(), [0, 2])
    return {"detail": ", ".join(f"{module.__name__} {module.__version__}" for module in [torch, *modules.values()])}
