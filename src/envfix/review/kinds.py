"""`envfix doctor -r`: each file to the review of its kind."""

from collections.abc import Collection, Sequence
from pathlib import Path

from envfix.formats.environments import kind_for
from envfix.matrix.store import Matrix
from envfix.model.findings import Report
from envfix.model.paths import PathLike
from envfix.model.request import Parts, Target
from envfix.review.files import review_requirements
from envfix.review.verdict import merged


def review_files(
    paths: Sequence[PathLike], target: Target, matrix: Matrix, ignore: Collection[str], pypi_only: bool, parts: Parts
) -> Report:
    kinds = {Path(path): kind_for(Path(path), parts) for path in paths}
    jobs = [path for path, kind in kinds.items() if kind in ("script", "kubernetes")]
    of_packages = [path for path in kinds if path not in jobs]
    reports: dict[str, Report] = {}
    if of_conda := next((path for path in of_packages if kinds[path]), None):
        from envfix.review.conda_files import review_conda

        others, chosen = [path for path in of_packages if path != of_conda], [*parts.groups, *parts.extras]
        reports["the packages"] = review_conda(of_conda, others, chosen, target, matrix, ignore, pypi_only)
    elif of_packages:
        given = [path for path in paths if Path(path) not in jobs]
        reports["the packages"] = review_requirements(given, target, matrix, ignore, pypi_only, parts)
    for path in jobs:
        from envfix.review.jobs import review_job_file

        is_manifest, has_packages = kinds[path] == "kubernetes", bool(of_packages or target.python or target.snapshots)
        reports[str(path)] = review_job_file(path, is_manifest, target, matrix, ignore, has_packages=has_packages)
    return merged(reports, ignore) if len(reports) > 1 else next(iter(reports.values()))
