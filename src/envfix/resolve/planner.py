"""From findings and a request to a plan: choose torch, pin what goes with it, and check the outcome."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envfix.index.settings import IndexSettings
from envfix.launch.variables import combine
from envfix.matrix.store import Matrix
from envfix.matrix.torch import companion_names
from envfix.model.errors import InputError, NoSolutionError
from envfix.model.findings import Finding
from envfix.model.packages import Torch, applies
from envfix.model.plan import Cure, PackageChange, Plan
from envfix.model.request import Progress, silent
from envfix.model.snapshot import Fleet
from envfix.resolve.advice import cures, diagnose, merged_report, refusal, wants_switch
from envfix.resolve.changes import Demands, package_changes
from envfix.resolve.outcome import outcome
from envfix.resolve.select import Candidate, fitting, judge_builds, no_build, platform_of
from envfix.resolve.sources import NoCompanionError, Pin, Sources

_BUILDS_TRIED = 12
_ROUNDS = 4


@dataclass(frozen=True)
class Wanted:
    requirements: Sequence[Requirement] = ()
    constraints: Sequence[Requirement] = ()
    free: Collection[str] = ()
    """Protected packages that may be replaced."""
    ignore: Collection[str] = ()


class Planner:
    def __init__(
        self, fleet: Fleet, matrix: Matrix, wanted: Wanted, settings: IndexSettings, progress: Progress = silent
    ) -> None:
        self._fleet, self._env, self._matrix = fleet, fleet[0], matrix
        self._wanted, self._settings, self._progress = wanted, settings, progress
        self._sources = Sources(matrix, settings, platform_of(fleet))
        self._requirements = list(self._open_requirements())
        self._findings = diagnose(fleet, matrix, ignore=wanted.ignore, free=wanted.free).of("error", "warning")
        self._fixable = [one for one in self._findings if one.fix and one.fix.lasts]
        self._notes: list[str] = []

    def plan(self) -> Plan:
        changes, torch = self._solve()
        if self._sources.trouble:
            self._notes.insert(0, self._sources.trouble)
        before = {one.key for one in self._judge([], self._env.torch)}
        after = self._judge(changes, torch)
        gone = before - {one.key for one in after}
        self._notes += [f"afterwards: {one.title}" for one in after if one.key not in before]
        python = self._env.python
        return Plan(
            packages=tuple(changes),
            env=combine(change for one in self._fixable if one.fix for change in one.fix.env),
            discard=tuple(dict.fromkeys(path for one in self._fixable if one.fix for path in one.fix.discard)),
            manual=tuple(one for one in self._findings if one not in self._fixable and one.key not in gone),
            cures=tuple(Cure(*one.key) for one in self._fixable),
            notes=tuple(self._notes),
            python=python.executable if python else "",
            abi=python.abi if python else "",
            platform=platform_of(self._fleet),
        )

    def _open_requirements(self) -> Iterator[Requirement]:
        for requirement in self._wanted.requirements:
            if not applies(requirement, self._env.markers):
                continue
            package = self._env.installed.get(requirement.name)
            reason = package and refusal(package, self._env, self._wanted.free)
            if not reason:
                yield requirement
            elif package and not package.satisfies(requirement):
                raise NoSolutionError(f"{package} is installed, and {requirement} was asked for", reason)

    def _allowed(self, name: str) -> SpecifierSet:
        limits = [one for one in (*self._requirements, *self._wanted.constraints) if one.name == name]
        return reduce(and_, (one.specifier for one in limits if applies(one, self._env.markers)), SpecifierSet())

    def _solve(self) -> tuple[list[PackageChange], Torch | None]:
        """Keep torch as it is, unless a finding or the request rules that out."""
        torch, asked = self._env.torch, [one for one in self._requirements if one.name == "torch"]
        if any(one.url for one in asked):
            raise InputError(
                "envfix cannot judge a torch given by URL", "name its version, and --find-links its folder"
            )
        unmet = [one for one in asked if torch is None or not one.specifier.contains(torch.version, prereleases=True)]
        limit = SpecifierSet()
        failure = None
        if not unmet and not any(map(wants_switch, self._fixable)):
            try:
                changes = self._changes(None)
                newcomer = next((one for one in changes if one.name == "torch" and one.action == "install"), None)
                if newcomer is None:
                    return changes, torch
                limit = SpecifierSet(f"<={newcomer.new}")  # what the request's own pins allow
            except NoSolutionError as error:
                installed = self._env.installed.get("torch")
                movable = installed and not refusal(installed, self._env, self._wanted.free)
                if not (self._requirements and "torch" in error.message and (movable or installed is None)):
                    raise
                failure = error
        return self._with_another_build(self._allowed("torch") & limit, failure)

    def _with_another_build(
        self, allowed: SpecifierSet, failure: NoSolutionError | None
    ) -> tuple[list[PackageChange], Torch]:
        env = self._env
        described = env.gpus is not None and env.origin != "live"
        if not (env.gpus or described or (env.driver and env.driver.version) or "+" in str(allowed)):
            raise InputError(
                (f"{failure.message}\n" if failure else "") + "there is no GPU here to choose a build of torch for",
                "describe the target, as in --gpu H100 --driver 580, or ask for a CPU build with --gpu none",
            )
        near = env.torch.version if env.torch else None
        candidates = fitting(judge_builds(self._fleet, self._matrix, near=near, ignore=self._wanted.ignore), allowed)
        candidates = [one for one in candidates if all(cures(one, f) for f in self._fixable if wants_switch(f))]
        tried = 0
        for candidate in sorted(candidates, key=self._upsets_dependents):
            if tried < _BUILDS_TRIED and self._sources.torch(candidate.build):
                try:
                    return self._changes(candidate), candidate.build.torch
                except NoSolutionError as error:
                    failure = failure or error
                    tried += not isinstance(error, NoCompanionError)  # that answer costs no call to uv
        failure = failure or no_build(self._fleet, self._matrix, allowed, pypi_only=self._sources.pypi_only)
        raise NoSolutionError(
            failure.message, "; ".join(dict.fromkeys(filter(None, [failure.hint, self._sources.trouble])))
        )

    def _upsets_dependents(self, candidate: Candidate) -> bool:
        follows = {*companion_names(self._matrix), *(one.name for one in self._requirements)}
        others = (package for name, package in self._env.installed.items() if name not in follows)
        return any(
            not candidate.within(one.specifier)
            for package in others
            for one in package.needs(self._env.markers, on="torch")
        )

    def _changes(self, candidate: Candidate | None) -> list[PackageChange]:
        """Close the demands; where the checks then ask for more, add that and close again."""
        demands = Demands(list(self._requirements), list(self._wanted.constraints), free=self._wanted.free)
        demands.reasons = dict.fromkeys((one.name for one in self._requirements), "requested")
        torch, changes, findings = self._env.torch, [], self._fixable
        if candidate and (pin := self._sources.torch(candidate.build)):
            torch = candidate.build.torch
            demands.pins["torch"] = pin
            demands.reasons["torch"] = next(
                (one.title for one in self._fixable if wants_switch(one)), "the best build for the target"
            )
            changes = [PackageChange("torch", "replace", new=str(torch.version), new_variant=torch.variant)]
            judged = {one.key for one in self._judge([], self._env.torch)}
            findings = [one for one in findings if one.key not in judged] + self._judge(changes, torch)
        known = {one.key for one in self._findings if one not in self._fixable}
        for _ in range(_ROUNDS):
            for finding in findings:
                self._demand_fix(finding, demands, torch, switching=candidate is not None)
            self._pin_companions({one.name for one in self._requirements}, demands, torch, switching=bool(candidate))
            self._progress(f"resolving with torch {torch}" if torch else "resolving")
            changes = package_changes(demands, self._env, self._settings)
            strays = {one.name: one for one in changes if one.new and one.name not in demands.pins}
            for name in companion_names(self._matrix):
                if name in strays and torch:
                    demands.pins[name] = self._sources.companion(name, torch, SpecifierSet(f"=={strays[name].new}"))
            findings = [one for one in self._judge(changes, torch) if one.key not in known]
            findings = [one for one in findings if one.severity == "error" or (one.fix and one.fix.packages)]
            findings = [one for one in findings if one.severity == "error" or not wants_switch(one)]
            if not findings and not strays.keys() & demands.pins.keys():
                return changes
        raise NoSolutionError(
            f"no change that keeps torch {torch} avoids this: {findings[0].title if findings else ''}"
        )

    def _judge(self, changes: Sequence[PackageChange], torch: Torch | None) -> list[Finding]:
        after = tuple(outcome(env, changes, torch) for env in self._fleet)
        report = merged_report(after, self._matrix, ignore=self._wanted.ignore, build_only=True)
        return list(report.of("error", "warning"))

    def _demand_fix(self, finding: Finding, demands: Demands, torch: Torch | None, *, switching: bool) -> None:
        for intent in finding.fix.packages if finding.fix else ():
            name, package = intent.package, self._env.installed.get(intent.package)
            if intent.action == "switch-build" or (intent.action == "torch-pin" and switching):
                continue
            demands.reasons.setdefault(name, finding.title)
            if intent.action == "remove":
                demands.removals.add(name)
            elif intent.action == "match-torch" and torch:
                demands.pins[name] = self._sources.companion(name, torch, self._allowed(name))
            elif intent.action == "reinstall" and package:
                demands.pins.setdefault(name, Pin(name, f"==={package.version}", package.variant))
            else:
                demands.requirements.append(Requirement(name + intent.specifier))

    def _pin_companions(
        self, asked: Collection[str], demands: Demands, torch: Torch | None, *, switching: bool
    ) -> None:
        """uv sees no variants, so envfix chooses every companion that is asked for or that has to follow torch."""
        for name in companion_names(self._matrix):
            package = self._env.installed.get(name)
            if torch is None or name in demands.pins or (package and refusal(package, self._env, demands.free)):
                continue
            lacking = name in asked and (package is None or package.version not in self._allowed(name))
            needs = package.needs(self._env.markers, on="torch") if package and switching else ()
            label = demands.pins["torch"].specifier.lstrip("=") if switching else ""
            if lacking or any(label not in one.specifier for one in needs):
                demands.pins[name] = self._sources.companion(name, torch, self._allowed(name))
                demands.reasons.setdefault(name, f"goes with torch {torch}")
