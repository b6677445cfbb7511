"""`envfix doctor`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envfix.matrix.loading import load_matrix
from envfix.model.errors import InputError
from envfix.model.findings import Evidence, Report
from envfix.model.paths import PathLike
from envfix.model.request import Parts, Target
from envfix.resolve.advice import chosen_index, with_index
from envfix.review.environment import joined, review_environment
from envfix.target.project import ProjectSettings, ignored, project_settings


def doctor(
    target: Target | None = None,
    *,
    ignore: Sequence[str] = (),
    torch_index: str | None = None,
    requirement_files: Sequence[PathLike] = (),
    extras: Sequence[str] = (),
    all_extras: bool = False,
    groups: Sequence[str] = (),
    dockerfile: PathLike | None = None,
    build_args: Mapping[str, str] | None = None,
    stage: str | None = None,
) -> Report:
    """Find what is wrong, root causes first. It uses no network and changes nothing.

    With `torch_index="none"`, fixes name only the builds on PyPI. With `requirement_files` or a `dockerfile`, it judges
    what those would install, and an environment only if the target names one.
    """
    matrix, target = load_matrix(), target or Target()
    index = chosen_index(torch_index)
    pypi_only = index == "none"
    if dockerfile is not None and requirement_files:
        raise InputError("-r and --dockerfile do not go together", "--dockerfile reads the files that it installs")
    if dockerfile is None and (build_args or stage):
        raise InputError("--build-arg and --stage need --dockerfile")
    parts = Parts(extras=extras, all_extras=all_extras, groups=groups)
    if parts and not requirement_files:
        raise InputError("--extra, --all-extras and --group need a project", "name it with -r, as in -r pyproject.toml")
    silenced = ignored(ignore)
    has_files = dockerfile is not None or bool(requirement_files)
    stored = None
    if project_settings() != ProjectSettings():
        from envfix.target.stored import for_environment, for_files

        target, stored = (for_files if has_files and target.python is None else for_environment)(target, matrix)

    def of_environment() -> Report:
        found = review_environment(target, matrix, silenced, pypi_only)
        return replace(found, findings=tuple(with_index(finding, matrix, index) for finding in found.findings))

    if not has_files:
        return _saying(stored, of_environment())
    from envfix.review.files import review_dockerfile
    from envfix.review.kinds import review_files

    if dockerfile is None:
        report = review_files(requirement_files, target, matrix, silenced, pypi_only, parts)
    else:
        report = review_dockerfile(Path(dockerfile), build_args or {}, stage, target, matrix, silenced, pypi_only)
    if target.python is None:
        return _saying(stored, report)
    return _saying(stored, joined(report, of_environment()))


def _saying(stored: Evidence | None, report: Report) -> Report:
    """Open the report with what the project added to the target."""
    return replace(report, stack=(stored, *report.stack)) if stored else report
