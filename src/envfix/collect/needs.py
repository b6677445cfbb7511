"""Placing each unmet need in or outside the GPU stack, and importing the suspects to see whether it breaks them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from envfix.collect.reading import Reading
from envfix.matrix.frameworks import framework_of
from envfix.matrix.imports import FrameworkModule
from envfix.model.dependencies import requirement_graph, with_dependants, with_requirements
from envfix.model.gpu_wheels import in_gpu_stack, split_cuda_suffix
from envfix.model.imports import ImportResult
from envfix.model.needs import Trial, Unmet
from envfix.model.packages import is_optional, requirement_name

_IMPORT_TIMEOUT = 60.0
_MOST_IMPORTS = 8
_MOST_FOR_ONE_NEED = 3
_FOR_DEVELOPERS = re.compile(r"""\bextra\s*==\s*['"][^'"]*(test|dev|doc|lint|typing|bench|example)""")
_ERRORS_OF_VERSIONS = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError")
_OF_THE_LOADER = re.compile(r"\.so\b")


def examined(needs: Sequence[Unmet], reading: Reading, *, importing: bool) -> tuple[Unmet, ...]:
    """Mark the needs of the GPU stack and put those nearest to CUDA first. With `importing`, try the first ones."""
    if not needs:
        return ()
    rings = _rings_of_stack(reading)

    def distance(unmet: Unmet) -> int:
        return sum(unmet.package not in ring for ring in rings)

    placed = [replace(unmet, in_stack=unmet.package in rings[-1]) for unmet in sorted(needs, key=distance)]
    suspects = _suspects(placed) if importing else []
    if not suspects:
        return tuple(placed)
    from envfix.probes.importing import import_packages

    results = import_packages(reading.env, suspects, environ=reading.environ, timeout=_IMPORT_TIMEOUT)
    return tuple(
        _tried(unmet, results[unmet.package], placed) if unmet.package in results else unmet for unmet in placed
    )


def _rings_of_stack(reading: Reading) -> tuple[set[str], ...]:
    """The frameworks; with all users of CUDA and what stands on them; and with all that those need."""
    env = reading.env
    frameworks = {name for row in reading.matrix.rows(FrameworkModule) for name in row.packages}
    users = frameworks | {name for name in env.installed if in_gpu_stack(name) or split_cuda_suffix(name)[1]}
    if env.linking:
        users |= {addon.name for addon in env.linking.addons} | {build.name for build in env.linking.builds}
    users |= {name for name in env.installed if framework_of(reading.matrix, name)}
    graph = requirement_graph(env)
    naming_one = {name for name, package in env.installed.items() if _names_any(package.requires or (), frameworks)}
    above = with_dependants(graph, users | naming_one)
    return frameworks, above, with_requirements(graph, above)


def _names_any(lines: Sequence[str], frameworks: Collection[str]) -> bool:
    """An extra counts, as transformers names torch, unless it is one for the package's own developers."""
    named = (line for line in lines if requirement_name(line) in frameworks)
    return any(not (is_optional(line) and _FOR_DEVELOPERS.search(line)) for line in named)


def _suspects(needs: Sequence[Unmet]) -> list[str]:
    """One old package can leave dozens of requirements unmet, and a few of those tell enough."""
    taken: Counter[str] = Counter()
    names: dict[str, None] = {}
    for unmet in needs:
        if (unmet.in_stack or unmet.module) and taken[unmet.needs] < _MOST_FOR_ONE_NEED:
            taken[unmet.needs] += 1
            names[unmet.package] = None
    return list(names)[:_MOST_IMPORTS]


def _tried(unmet: Unmet, result: ImportResult, needs: Sequence[Unmet]) -> Unmet:
    if not result.failed:
        return replace(unmet, trial="imports" if result.status == "passed" else "inconclusive")
    return replace(unmet, trial=_blame(unmet, result, needs), error=result.cause or "no answer by the deadline")


def _blame(unmet: Unmet, failure: ImportResult, needs: Sequence[Unmet]) -> Trial:
    """A failure counts against the need that it names. If it names none, it must look like a clash of versions."""
    if _names(failure, unmet):
        return "breaks"
    if unmet.module or any(_names(failure, other) for other in needs):
        return "inconclusive"
    in_third_package = {failure.at_fault, failure.provider} - {"", unmet.package}
    like_a_clash = failure.exception in _ERRORS_OF_VERSIONS and not _OF_THE_LOADER.search(failure.message)
    return "breaks" if like_a_clash and not in_third_package else "inconclusive"


def _names(failure: ImportResult, unmet: Unmet) -> bool:
    word = re.escape(unmet.module or unmet.needs).replace(r"\-", "[-_.]")
    in_message = re.search(rf"(?i)(?<![\w/-]){word}(?![\w/-])", failure.message) is not None
    return in_message or unmet.needs in (failure.provider, failure.at_fault)
