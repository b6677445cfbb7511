"""All that the ranks tell each other. A message is data: none names a program, a path or a variable."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from envfix.model.probes import Transport, Verification
from envfix.model.snapshot import Snapshot

Backend = Literal["nccl", "gloo"]


@dataclass(frozen=True)
class Challenge:
    nonce: str


@dataclass(frozen=True)
class Hello:
    proof: str
    nonce: str
    rank: int


@dataclass(frozen=True)
class Welcome:
    proof: str


@dataclass(frozen=True)
class Seat:
    """Where a rank runs."""

    node: int
    name: str
    neighbours: tuple[int, ...]


@dataclass(frozen=True)
class Beat:
    """The sender is still there."""


@dataclass(frozen=True)
class Stopped:
    """The launcher or the user told this rank to end, so it is no culprit."""


@dataclass(frozen=True)
class Inspect:
    """Run the local probes."""


@dataclass(frozen=True)
class NodeReport:
    verification: Verification = field(default_factory=Verification)
    env: Snapshot | None = None
    """The parts on which nodes are compared."""
    backend: Backend | None = None
    """The best that the node can run; None without torch."""
    error: str = ""
    """Why it could not be examined."""


@dataclass(frozen=True)
class Prepare:
    """Start a process and import torch, which is kept apart from the collective so that a slow disk is no bad link."""

    backend: Backend
    leads: bool


@dataclass(frozen=True)
class Go:
    rank: int
    ranks: int
    host: str | None
    """The leader's; None is the node of rank 0, which each rank reaches in its own way."""
    port: int
    shares_gpu: bool
    mesh: bool
    """Make every rank talk to every other."""
    seconds: float


@dataclass(frozen=True)
class Cancel:
    """End the process that `Prepare` started."""


@dataclass(frozen=True)
class Answer:
    """To `Prepare`, and to `Go`."""

    status: Literal["passed", "skipped", "failed", "wrong", "crashed", "hung", "cancelled"]
    detail: str = ""
    output: str = ""
    port: int = 0
    gpu: str = ""
    size: int = 0
    seconds: float = 0.0
    transports: tuple[Transport, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """The report is out, and every rank may exit."""

    status: int


KINDS: Mapping[str, type] = {
    kind.__name__: kind
    for kind in (
        *(Challenge, Hello, Welcome, Seat, Beat, Stopped),
        *(Inspect, NodeReport, Prepare, Go, Cancel, Answer, Verdict),
    )
}
