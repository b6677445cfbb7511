"""Steps DeepSpeed's FusedAdam, which compiles at first use, beside torch's own AdamW on the CPU."""

from __future__ import annotations

import deepspeed
import torch
from deepspeed.ops.adam import FusedAdam

from .build_errors import naming_the_cause
from .verdicts import WrongResult

SIZE = 4096
STEPS = 3
SETTINGS = {"lr": 0.1, "weight_decay": 0.01}
TOLERANCE = 1e-4


def main(devices: list[int]) -> dict[str, object]:
    wanted = descend(torch.optim.AdamW, "cpu")
    for device in devices:
        torch.cuda.set_device(device)
        with naming_the_cause():
            error = (descend(FusedAdam, "cuda") - wanted).abs().max().item()
        if not error < TOLERANCE:
            raise WrongResult(f"FusedAdam on GPU {device} is {error:.3g} away from AdamW on the CPU")
    return {"detail": f"FusedAdam of DeepSpeed {deepspeed.__version__} matches torch's AdamW"}


def descend(kind: type, device: str) -> torch.Tensor:
    weights = torch.nn.Parameter(torch.linspace(1, 2, SIZE).to(device))
    optimizer = kind([weights], **SETTINGS)
    for _ in range(STEPS):
        weights.grad = 2 * weights.detach()
        optimizer.step()
    return weights.detach().cpu()
