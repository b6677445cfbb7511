"""The results of exercising an environment."""

from dataclasses import dataclass
from typing import Literal

from envfix.model.findings import Finding

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class ProbeResult:
    name: str
    status: Status
    seconds: float = 0.0
    detail: str = ""
    on_gpu: bool = False
    output: str = ""
    """The end of what a failed probe printed."""


@dataclass(frozen=True)
class Verification:
    probes: tuple[ProbeResult, ...] = ()
    findings: tuple[Finding, ...] = ()

    def named(self, status: Status) -> set[str]:
        return {probe.name for probe in self.probes if probe.status == status}

    @property
    def ok(self) -> bool:
        return not self.named("failed") and not any(finding.severity == "error" for finding in self.findings)
