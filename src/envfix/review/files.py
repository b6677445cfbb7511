"""`envfix doctor -r` and `envfix doctor --dockerfile`."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envfix.formats.dockerfile import read_stage
from envfix.formats.project.declaration import Part
from envfix.formats.project.expansion import Expansion, ProjectFiles
from envfix.formats.project.reading import project_file_in
from envfix.formats.projects import read_declared
from envfix.formats.requirements import Requirements
from envfix.matrix.store import Matrix
from envfix.model.errors import InputError
from envfix.model.findings import Evidence, Gap, Report
from envfix.model.machine import Host
from envfix.model.paths import PathLike
from envfix.model.request import Parts, Target
from envfix.model.snapshot import Fleet, Snapshot
from envfix.model.text import listed
from envfix.resolve.request import NEEDS_PROJECT
from envfix.review.declared import declare
from envfix.review.edits import Reviewer, as_installed
from envfix.review.parts import Judged, with_gpu_parts
from envfix.review.stage import judge_stage
from envfix.review.unread import file_gaps
from envfix.review.verdict import concluded, frameworks_in_words, hardware_gaps, hardware_in_words, undecided_gaps
from envfix.target.gather import gather
from envfix.target.glance import glance

_PLATFORMS = {"linux/amd64": "linux-x86_64", "linux/arm64": "linux-aarch64"}


def _machines(target: Target, matrix: Matrix) -> Fleet:
    """The hardware alone, and a Python only where the target names one."""
    named = target.python or target.python_version or target.snapshots
    if target.is_this_machine:
        target = replace(target, python=target.python or sys.executable)
    elif not named:
        target = replace(target, python_version="3.12")  # spares looking for an interpreter
    return tuple(
        Snapshot(
            "text",
            Host(env.host.name, env.host.platform, env.host.glibc),
            # A machine without a GPU that checks a file is not where the file will be used.
            gpus=env.gpus if env.gpus or not target.is_this_machine else None,
            driver=env.driver if env.gpus or not target.is_this_machine else None,
            python=env.python if named else None,
            job=env.job,
        )
        for env in gather(target, matrix, environment=False)
    )


def review_requirements(
    paths: Sequence[PathLike], target: Target, matrix: Matrix, ignore: Collection[str], pypi_only: bool, parts: Parts
) -> Report:
    paths = [project_file_in(Path(path)) or path for path in paths]
    machines, files = _machines(target, matrix), ProjectFiles()

    def judge(part: Part | None) -> Judged:
        wishes = Requirements(lenient=True, follows_folders=True)
        for path in paths:
            read_declared(Path(path), wishes, machines[0].markers)
        expansion = Expansion(wishes, machines[0].markers, parts, files, [part] if part else [])
        expansion.finish()
        if parts and not wishes.has_project:
            raise InputError(*NEEDS_PROJECT)
        wishes.optional.clear()  # each is judged by itself, or the user chose against it
        declared = declare([wishes], machines[0], matrix)
        fleet = tuple(as_installed(env, declared, matrix) for env in machines)
        report = Reviewer(fleet, declared, declared.places, matrix, ignore, pypi_only).report(str(paths[0]))
        return Judged(part, expansion, fleet, report, list(file_gaps([wishes], declared, fleet, matrix)))

    joined = with_gpu_parts(judge(None), judge, matrix)
    stack = (*(Evidence(str(path), label="file") for path in paths), *glance(joined.fleet))
    named = listed([str(path) for path in paths]) + (f" ({joined.covered})" if joined.covered else "")
    return _with_verdict(replace(joined.report, stack=stack), named, joined.fleet, joined.gaps, ignore)


def _with_verdict(report: Report, files: str, fleet: Fleet, gaps: list[Gap], ignore: Collection[str]) -> Report:
    gaps = [*gaps, *(gap for env in fleet for gap in hardware_gaps(env))] or list(undecided_gaps(report))
    frameworks = listed(frameworks_in_words(fleet))
    judged = f"the pins of {files} with {frameworks}" if frameworks else f"the pins of {files}"
    return concluded(report, judged + hardware_in_words(fleet), gaps, ignore)


def review_dockerfile(
    path: Path,
    build_args: Mapping[str, str],
    stage_name: str | None,
    target: Target,
    matrix: Matrix,
    ignore: Collection[str],
    pypi_only: bool,
) -> Report:
    stage = read_stage(path, build_args, stage_name)
    platform = target.platform or _PLATFORMS.get(stage.platform)
    machines = tuple(
        replace(
            env,
            host=Host(env.host.name, platform or env.host.platform),
            python=env.python if target.python_version else None,
        )
        for env in _machines(target, matrix)
    )
    judged = judge_stage(stage, path, machines, matrix, ignore, pypi_only)
    stack = (Evidence(str(path), label="file"), Evidence(stage.base, label="base"), *glance(judged.fleet))
    return _with_verdict(replace(judged.report, stack=stack), str(path), judged.fleet, list(judged.gaps), ignore)
