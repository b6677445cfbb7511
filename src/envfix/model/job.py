"""What the job needs, and how it is launched."""

from dataclasses import dataclass
from typing import Literal, get_args

Feature = Literal["multi-node", "rma", "deepep", "flight-recorder", "nvme-offload"]
FEATURES: tuple[Feature, ...] = get_args(Feature)


@dataclass(frozen=True)
class Job:
    features: tuple[Feature, ...] = ()
    """As stated. `checks.facts.needs` adds those that the environment shows."""
    nodes: int | None = None
