"""What the job needs, how it is launched, and what came of that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from envfix.model.findings import Finding, VariableChange
from envfix.model.frozen import frozen

Feature = Literal["multi-node", "rma", "deepep", "flight-recorder", "nvme-offload"]
FEATURES: tuple[Feature, ...] = get_args(Feature)


@frozen
class Job:
    """None is what the command line does not show."""

    features: tuple[Feature, ...] = ()
    """As stated. `checks.facts.needs` adds those that the environment shows."""
    nodes: int | None = None
    launchers: tuple[str, ...] = ()
    """Outermost first."""
    ranks: int | None = None
    """On all nodes together."""
    ranks_per_node: int | None = None
    rank_per_gpu: bool = False
    """The launcher starts as many ranks as it sees GPUs."""
    gpus_per_node: int | None = None
    """As asked of the scheduler."""
    port: int | None = None
    """The one that the launcher will listen on, on this host."""
    port_taken: bool | None = None
    parallel: Mapping[str, int] = field(default_factory=dict)
    """The size of each parallel dimension; -1 takes the ranks that are left."""


@dataclass(frozen=True)
class Withheld:
    """A variable fix that was not made."""

    finding: Finding
    reason: str


@dataclass(frozen=True)
class Preflight:
    """What `run` found and changed before it started a command."""

    python: str = ""
    env: tuple[VariableChange, ...] = ()
    withheld: tuple[Withheld, ...] = ()
    blocking: tuple[Finding, ...] = ()
    """Unfixed errors that must stop this job."""
    warnings: tuple[Finding, ...] = ()
    """The other unfixed errors, which the job may never meet, and the warnings."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ran:
    preflight: Preflight
    status: int
    """The command's; 128 plus the signal that ended it; or 125 where it was refused."""
    started: bool = True
    signal: int | None = None
    tail: str = ""
    """The end of its output."""
    findings: tuple[Finding, ...] = ()
    """Why it failed, as far as that is known."""


@dataclass(frozen=True)
class Exports:
    """Variable fixes as text for another program."""

    text: str
    env: tuple[VariableChange, ...] = ()
    withheld: tuple[Withheld, ...] = ()

    @property
    def ok(self) -> bool:
        return all(one.finding.severity != "error" for one in self.withheld)
