"""One planning problem: the fleet, its findings, and what the user wants."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import field, replace
from functools import reduce
from operator import and_

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envfix.index.settings import IndexSettings
from envfix.matrix.store import Matrix
from envfix.matrix.torch import companion_names
from envfix.model.errors import InputError, NoSolutionError
from envfix.model.findings import Finding
from envfix.model.frozen import frozen
from envfix.model.packages import Torch, applies
from envfix.model.plan import PackageChange
from envfix.model.projects import LocalProject, ProjectPins
from envfix.model.request import Progress, silent
from envfix.model.snapshot import Fleet
from envfix.resolve.advice import diagnose, merged_report, refusal
from envfix.resolve.outcome import outcome
from envfix.resolve.select import platform_of
from envfix.resolve.sources import Sources
from envfix.resolve.unbuilt import Unbuilt


@frozen
class Wanted:
    """What the user asks of a plan."""

    requirements: Sequence[Requirement] = ()
    constraints: Sequence[Requirement] = ()
    free: Collection[str] = ()
    """Protected packages that may be replaced."""
    ignore: Collection[str] = ()
    hashes: Mapping[str, Collection[str]] = field(default_factory=dict)
    require_hashes: bool = False
    preferred: Mapping[str, Version] = field(default_factory=dict)
    """Versions to keep where they still fit; torch's with its variant as the label."""
    build_settings: Mapping[str, str] = field(default_factory=dict)
    """The user's variables that add-ons read when they are built, such as DS_BUILD_OPS."""
    builds_offline: bool = False
    overrides: Sequence[Requirement] = ()
    """A project's own: each replaces whatever any package requires of that name."""
    excluded: Sequence[str] = ()
    """Never installed, whatever requires them."""
    folders: Sequence[LocalProject] = ()
    reserved: Mapping[str, str] = field(default_factory=dict)
    """The repository or folder of each package that was not asked for, and must not come from an index."""
    variant: str | None = None
    """That of the index from which a project takes torch."""
    project_pins: ProjectPins | None = None
    notes: Sequence[str] = ()
    """What to tell the user about how the request was read."""
    from_projects: Collection[str] = ()

    @property
    def added(self) -> list[Requirement]:
        """The requirements that were given beside any project, and are therefore new to it."""
        return [requirement for requirement in self.requirements if requirement.name not in self.from_projects]


class Case:
    """The facts that every step of the search reads. `env` is the first machine, whose packages the plan changes."""

    def __init__(
        self, fleet: Fleet, matrix: Matrix, wanted: Wanted, settings: IndexSettings, progress: Progress = silent
    ) -> None:
        self.fleet, self.env, self.matrix = fleet, fleet[0], matrix
        self.wanted, self.settings, self.progress = wanted, settings, progress
        self.sources = Sources(matrix, settings, platform_of(fleet))
        self.unbuilt = Unbuilt(self.env, settings)
        self.companions = companion_names(matrix)
        self.variant = wanted.variant
        """The variant that a label such as `torch==2.6.0+cu124` asks for."""
        self.requirements = [self._unlabelled(requirement) for requirement in self._open_requirements()]
        self.constraints = [
            self._unlabelled(requirement)
            for requirement in wanted.constraints
            if applies(requirement, self.env.markers)
        ]
        self.spent_cures: frozenset[Requirement] = frozenset()
        """Cures of known conflicts that the search has tried already."""
        found = diagnose(fleet, matrix, ignore=wanted.ignore, free=wanted.free).of("error", "warning")
        self.findings = tuple(finding for finding in found if not self._keeps_unwanted_release(finding))
        self.fixable = [finding for finding in self.findings if finding.fix and finding.fix.lasts]
        self.foreseeable = {finding.key for finding in self.judge([], self.env.torch)}
        """The keys of the findings for which `judge` can tell whether a change cures them."""

    def _keeps_unwanted_release(self, finding: Finding) -> bool:
        """Whether the fix only adds an extra to an installed release that the request replaces."""
        package = self.env.installed.get(finding.subject)
        intents = finding.fix.packages if finding.fix else ()
        if package is None or not any(intent.specifier.endswith(f"]=={package.version}") for intent in intents):
            return False
        return not self.allowed(package.name).contains(package.version, prereleases=True)

    def _open_requirements(self) -> Iterator[Requirement]:
        """Yield the requirements that apply here, except those on packages that envfix may not replace."""
        for requirement in self.wanted.requirements:
            if not applies(requirement, self.env.markers):
                continue
            if requirement.name == "torch" and requirement.url:
                hint = "name its version, and its folder with --find-links"
                raise InputError("envfix cannot judge a torch given by URL", hint)
            package = self.env.installed.get(requirement.name)
            reason = self.refusal(requirement.name)
            if reason is None:
                yield requirement
            elif package and not package.satisfies(requirement):
                raise NoSolutionError(f"{package} is installed, and {requirement} was asked for", reason)

    def _unlabelled(self, requirement: Requirement) -> Requirement:
        """Move a label such as `+cu124` into `variant`. PyPI's files carry no label, so uv must not see it."""
        labelled = next((clause for clause in requirement.specifier if "+" in clause.version), None)
        if labelled is None or not self.is_torch_or_companion(requirement.name):
            return requirement
        version, _, variant = labelled.version.partition("+")
        if self.variant not in (None, variant):
            raise NoSolutionError(f"the request names two variants, {self.variant} and {variant}", "keep to one")
        self.variant = variant
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        return Requirement(f"{requirement.name}{extras}=={version}")

    def refusal(self, name: str) -> str | None:
        """Say why envfix may not replace an installed package; None if it may."""
        package = self.env.installed.get(name)
        return refusal(package, self.env, self.wanted.free) if package else None

    def under(self, limits: Sequence[Requirement]) -> "Case":
        """Return the same problem with more constraints."""
        narrower = copy(self)
        narrower.constraints = [*self.constraints, *limits]
        return narrower

    def with_wheels_only(self, name: str) -> "Case":
        """Return the same problem, in which this package may not be built."""
        narrower = copy(self)
        narrower.settings = replace(self.settings, only_binary=(*self.settings.only_binary, name))
        narrower.unbuilt = self.unbuilt.with_settings(narrower.settings)
        return narrower

    def after_trying(self, cure: Requirement) -> "Case":
        """Return the same problem, in which this cure is not offered again."""
        later = copy(self)
        later.spent_cures = self.spent_cures | {cure}
        return later

    def url_of(self, name: str) -> str | None:
        return next(
            (requirement.url for requirement in self.requirements if requirement.name == name and requirement.url), None
        )

    def asks_for(self, name: str) -> bool:
        return any(requirement.name == name for requirement in self.requirements)

    def is_torch_or_companion(self, name: str) -> bool:
        return name == "torch" or name in self.companions

    def is_requested_addon(self, name: str) -> bool:
        return self.asks_for(name) and not self.is_torch_or_companion(name)

    def allowed(self, name: str) -> SpecifierSet:
        """Return the versions of a package that the requirements and the constraints all allow."""
        limits = (
            requirement.specifier for requirement in (*self.requirements, *self.constraints) if requirement.name == name
        )
        return reduce(and_, limits, SpecifierSet())

    def judge(self, changes: Sequence[PackageChange], torch: Torch | None) -> list[Finding]:
        """Return the errors and warnings that the checks foresee after a change."""
        after = tuple(outcome(env, changes, torch) for env in self.fleet)
        report = merged_report(after, self.matrix, ignore=self.wanted.ignore, build_only=True)
        return list(report.of("error", "warning"))
