"""Which builds of torch fit a fleet, best first. Pure."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envfix.checks.engine import examine
from envfix.matrix.cuda import driver_compiles_ptx
from envfix.matrix.store import Matrix
from envfix.matrix.torch import Build, Release, builds
from envfix.model.errors import NoSolutionError
from envfix.model.findings import Finding
from envfix.model.frozen import frozen
from envfix.model.packages import Package
from envfix.model.plan import PackageChange
from envfix.model.snapshot import Fleet, Snapshot
from envfix.model.versions import cuda_of, series
from envfix.resolve.outcome import outcome, pinned_wheels

# Between two and three: a build with a warning yields to a clean one up to two minor releases further away.
_WARNING_COST = 2.5
ANY_VERSION = SpecifierSet()


@frozen
class Candidate:
    build: Build
    obstacles: tuple[str, ...]
    """Why it cannot run; empty for a build that fits."""
    warnings: tuple[Finding, ...]

    @property
    def needs_override(self) -> bool:
        return any(_overridable(finding) for finding in self.warnings)

    def within(self, specifier: SpecifierSet) -> bool:
        return specifier.contains(Version(str(self.build)))


def _overridable(finding: Finding) -> bool:
    return finding.fix is not None and any(intent.action == "override" for intent in finding.fix.packages)


def _curable(finding: Finding) -> bool:
    """By something other than the choice of the build."""
    return _overridable(finding) or (finding.fix is not None and bool(finding.fix.env))


def platform_of(fleet: Fleet) -> str:
    return fleet[0].host.likely_platform


def _with_only(env: Snapshot, build: Build) -> Snapshot:
    packages = [Package("torch", str(build.version), variant=build.variant)]
    if build.release.oldest_triton and not env.host.windows and build.variant != "cpu":
        packages.append(Package("triton", str(build.release.oldest_triton)))
    changed = outcome(env, [PackageChange("torch", "replace")], build.torch)
    return replace(changed, packages=(*packages, *pinned_wheels(build)))


def _judge(build: Build, fleet: Fleet, matrix: Matrix, ignore: Collection[str]) -> Candidate:
    obstacles: list[str] = []
    warnings: list[Finding] = []
    for env in fleet:
        if env.python and env.python.abi not in build.pythons:
            python = f"{env.python.version.major}.{env.python.version.minor}" + "t" * env.python.free_threaded
            obstacles.append(f"torch {build} has no wheel for Python {python}")
        elif env.host.glibc and build.row.glibc and env.host.glibc < build.row.glibc:
            obstacles.append(f"torch {build} needs glibc {build.row.glibc}, and the target has {env.host.glibc}")
        else:
            report = examine(_with_only(env, build), matrix, ignore=ignore, build_only=True)
            obstacles += [finding.title for finding in report.of("error") if not _curable(finding)]
            warnings += [
                finding
                for finding in report.of("error", "warning")
                if finding.severity == "warning" or _curable(finding)
            ]
    return Candidate(build, tuple(dict.fromkeys(obstacles)), tuple({one.title: one for one in warnings}.values()))


def judge_builds(
    fleet: Fleet, matrix: Matrix, *, near: Version | None = None, ignore: Collection[str] = ()
) -> list[Candidate]:
    """Every build for the platform, fit or not: the newest first or, with `near`, the least change from that."""
    kinds = {(env.gpus and frozenset(gpu.capability for gpu in env.gpus), *_software(env)): env for env in fleet}
    distinct = tuple(kinds.values())
    all_series = sorted({series(row.version) for row in matrix.rows(Release)} | ({series(near)} if near else set()))
    start = all_series.index(series(near)) if near else len(all_series) - 1
    no_gpu = all(env.gpus == () and env.origin != "live" for env in fleet)

    def order(candidate: Candidate) -> tuple[object, ...]:
        build = candidate.build
        distance = abs(all_series.index(series(build.version)) - start) + _WARNING_COST * bool(candidate.warnings)
        cuda = cuda_of(build.variant) or Version("0.0")
        # Among equals, the newest CUDA whose PTX the driver also takes, else the oldest.
        ahead = any(env.driver and driver_compiles_ptx(matrix, env.driver, cuda) is False for env in distinct)
        return (
            (build.variant == "cpu") != no_gpu,
            distance,
            near is None or build.version.release != near.release,
            [-part for part in build.version.release],
            not build.row.checked,
            not build.on_pypi,
            ahead,
            [part if ahead else -part for part in cuda.release],
        )

    return sorted((_judge(build, distinct, matrix, ignore) for build in builds(matrix, platform_of(fleet))), key=order)


def _software(env: Snapshot) -> tuple[object, ...]:
    driver = env.driver and (env.driver.version, env.driver.cuda)
    return driver, env.host.glibc, env.python and env.python.abi


def fitting(candidates: Iterable[Candidate], specifier: SpecifierSet = ANY_VERSION) -> list[Candidate]:
    return [one for one in candidates if not one.obstacles and one.within(specifier)]


def no_build(fleet: Fleet, matrix: Matrix, specifier: SpecifierSet, *, pypi_only: bool = False) -> NoSolutionError:
    """Why nothing within `specifier` fits, and the nearest release that does."""
    everything = judge_builds(fleet, matrix)
    asked = [one for one in everything if one.within(specifier)]
    if not everything:
        return NoSolutionError(f"the matrix has no builds for {platform_of(fleet)}", "name the target's --platform")
    if not asked:
        newest = max(one.build.version for one in everything)
        return NoSolutionError(
            f"the matrix has no build of torch{specifier} for {platform_of(fleet)}",
            f"its newest release is {newest}; `envfix matrix --refresh` learns later ones",
        )
    if pypi_only and (elsewhere := fitting(asked)):
        message = f"no build of torch{specifier} on PyPI fits; {elsewhere[0].build} does, from the PyTorch index"
    else:
        release = max(one.build.version for one in asked)
        told = [one for one in asked if one.build.version == release]
        told = [one for one in told if one.build.variant != "cpu"] or told
        reasons = dict.fromkeys(one.obstacles[0] for one in told if one.obstacles)
        message = "\n".join([f"no build of torch{specifier} fits the target:", *(f"  {reason}" for reason in reasons)])
    nearby = fitting(judge_builds(fleet, matrix, near=max(one.build.version for one in asked)))
    nearest = next((one.build for one in nearby if one.build.on_pypi or not pypi_only), None)
    return NoSolutionError(message, f"the nearest release that works is torch {nearest}" if nearest else "")
