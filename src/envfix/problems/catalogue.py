"""What a problem is. Every other module of this package declares some."""

import importlib
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from envfix.model.findings import SEVERITIES, Evidence, Finding, Fix, Severity


class Layer(IntEnum):
    """Where a problem lies. Lower layers cause trouble in higher ones, so they are reported first."""

    TRANSACTION = 0
    DRIVER = 10
    FILES = 20
    LIBRARIES = 30
    BUILD = 40
    PACKAGES = 50
    VARIABLES = 60
    HOST = 70
    TOOLCHAIN = 80
    JOB = 90
    SYMPTOM = 100


@dataclass(frozen=True)
class Problem:
    id: str
    severity: Severity
    layer: Layer
    explanation: str
    """Why it matters: a finding's `detail`, and the problem's entry in the manual."""
    remedy: str
    """The fix in general, for the manual and for when the facts allow nothing more exact."""
    proved_by: tuple[str, ...] = ()
    """Probes that must pass once it is cured."""

    def found(
        self,
        title: str,
        *evidence: Evidence,
        fix: Fix | None = None,
        subject: str = "",
        severity: Severity | None = None,
        detail: str | None = None,
    ) -> Finding:
        if fix is None and self.remedy:
            fix = Fix("manual", self.remedy)
        detail = self.explanation if detail is None else detail
        return Finding(self.id, severity or self.severity, title, detail, (), evidence, fix, subject)


@cache
def catalogue() -> dict[str, Problem]:
    problems: dict[str, Problem] = {}
    package = importlib.import_module("envfix.problems")
    for module in pkgutil.iter_modules(package.__path__, "envfix.problems."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, Problem) and problems.setdefault(value.id, value) is not value:
                raise AssertionError(f"the problem {value.id} is declared twice")
    return problems


def root_causes_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    known = catalogue()

    def rank(finding: Finding) -> tuple[int, Layer]:
        problem = known.get(finding.id)
        return SEVERITIES.index(finding.severity), problem.layer if problem else Layer.SYMPTOM

    return tuple(sorted(findings, key=rank))
