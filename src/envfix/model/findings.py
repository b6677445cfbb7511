"""What is wrong, why we think so, and what to do about it."""

from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning", "note"]
FixKind = Literal["auto", "confirm", "manual"]
Scope = Literal["environment", "host", "job"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Evidence:
    text: str
    source: str = ""
    label: str = "found"


@dataclass(frozen=True)
class Intent:
    """A wish about packages, which the resolver turns into exact files.

    switch-build  another build of torch
    match-torch   the release and variant of `package` that go with torch
    torch-pin     `package` at `specifier`, unless torch changes and brings its own pin
    require       `package` at `specifier`
    reinstall     the installed version of `package` again
    remove        no `package`
    """

    action: Literal["switch-build", "match-torch", "torch-pin", "require", "reinstall", "remove"]
    package: str
    specifier: str = ""


@dataclass(frozen=True)
class VariableChange:
    """None is an unset variable."""

    name: str
    old: str | None = field(metadata={"key": "from"})
    new: str | None = field(metadata={"key": "to"})
    scope: Scope
    reason: str


@dataclass(frozen=True)
class Fix:
    kind: FixKind
    summary: str
    commands: tuple[str, ...] = ()
    packages: tuple[Intent, ...] = ()
    env: tuple[VariableChange, ...] = ()


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    title: str
    detail: str = ""
    hosts: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    fix: Fix | None = None
    subject: str = ""
    """The package, variable or file that tells this finding from others with its id."""

    @property
    def key(self) -> tuple[str, str]:
        return self.id, self.subject


@dataclass(frozen=True)
class Unknown:
    """A problem that could be neither found nor ruled out."""

    id: str
    reason: str


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...] = ()
    unknown: tuple[Unknown, ...] = ()
    stack: tuple[Evidence, ...] = ()
    """The stack at a glance."""

    def of(self, *severities: Severity) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity in severities)

    @property
    def ok(self) -> bool:
        return not self.of("error")
