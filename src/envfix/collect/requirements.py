"""The declared requirements that the installed packages do not meet.

`packaging` takes longer to parse all of them than doctor may. So plain ones that are evidently met are passed over, and
it decides the rest.
"""

import operator
import re
from collections.abc import Iterator
from functools import cache

from packaging.requirements import Requirement

from envfix.collect.reading import Reading
from envfix.matrix.torch import companion_names
from envfix.model.needs import Unmet
from envfix.model.packages import Package, applies, is_optional, parse_requirement, requirement_name
from envfix.model.snapshot import Snapshot

_PLAIN = re.compile(r"[\w.-]+ *\(?([<>=!\d., ]*)\)? *(?:;.*)?")
_CLAUSE = re.compile(r" *([<>]=?|[=!]=) *([\d.]+) *")
_NUMBERS = re.compile(r"[0-9]{1,12}(\.[0-9]{1,12})*")
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def declared_needs(reading: Reading) -> list[Unmet]:
    return [unmet for unmet in unmet_requirements(reading.env) if not _is_judged_with_torch(unmet, reading)]


def _is_judged_with_torch(unmet: Unmet, reading: Reading) -> bool:
    """Whether it is a pin between torch and its own wheels, for which there are more exact checks."""
    env = reading.env
    if env.torch is None:
        return False
    if unmet.needs == "torch":
        return unmet.package in (*companion_names(reading.matrix), "torchcomms")
    is_pinned_wheel = unmet.needs.startswith("nvidia-") or unmet.needs in ("triton", "pytorch-triton")
    return unmet.package == "torch" and is_pinned_wheel


def unmet_requirements(env: Snapshot) -> list[Unmet]:
    @cache
    def doubtful(line: str) -> Requirement | None:
        package = env.installed.get(requirement_name(line))
        if package and evidently_met(line, package.version):
            return None
        requirement = parse_requirement(line)
        return requirement if requirement and applies(requirement, env.markers) else None

    found: list[Unmet] = []
    for package in env.installed.values():
        followed: set[tuple[str, str]] = set()
        for line in package.requires or ():
            if not is_optional(line) and (requirement := doubtful(line)):
                found += _unmet(package, requirement, env, followed)
    return list(dict.fromkeys(found))


def evidently_met(line: str, version: str) -> bool:
    """Whether a final release meets a requirement that has only plain comparisons. False says nothing."""
    plain, installed = _PLAIN.fullmatch(line), _numbers(version)
    if plain is None or installed is None:
        return False
    for text in filter(str.strip, plain[1].split(",")):
        clause = _CLAUSE.fullmatch(text)
        bound = _numbers(clause[2]) if clause else None
        if clause is None or bound is None or not _COMPARE[clause[1]](installed, bound):
            return False
    return True


@cache
def _numbers(version: str) -> tuple[int, ...] | None:
    """Without trailing zeros, so that 2.0 equals 2."""
    return tuple(map(int, re.sub(r"(\.0+)+$", "", version).split("."))) if _NUMBERS.fullmatch(version) else None


def _unmet(
    package: Package, requirement: Requirement, env: Snapshot, followed: set[tuple[str, str]], through: str = ""
) -> Iterator[Unmet]:
    """Yield the requirement if it is unmet, or else what its extras lack. Extras may name each other in a circle."""
    installed = env.installed.get(requirement.name)
    if installed is None or not installed.satisfies(requirement):
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        wanted = f"{extras} @ {requirement.url}" if requirement.url else f"{extras}{requirement.specifier}"
        yield Unmet(package.name, requirement.name, wanted, package.source, through)
        return
    for extra in sorted(requirement.extras):
        if (installed.name, extra) in followed:
            continue
        followed.add((installed.name, extra))
        for nested in _added_by(extra, installed, env):
            yield from _unmet(package, nested, env, followed, f"{installed.name}[{extra}]")


def _added_by(extra: str, package: Package, env: Snapshot) -> Iterator[Requirement]:
    optional = Package(package.name, package.version, requires=tuple(filter(is_optional, package.requires or ())))
    return optional.needs(env.markers, extras=frozenset([extra]))
