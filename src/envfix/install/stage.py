"""Unpacking a plan's wheels aside, where a failure harms nothing."""

import os
import shutil
from collections.abc import Iterator

from envfix.formats.distinfo import read_record
from envfix.index.fetch import local_path
from envfix.index.settings import IndexSettings
from envfix.index.uv import install_into
from envfix.install.build import build_into
from envfix.model.errors import WorkError
from envfix.model.interpreter import Interpreter
from envfix.model.plan import PackageChange, Plan
from envfix.model.request import Progress
from envfix.model.snapshot import Fleet


def stage_packages(plan: Plan, fleet: Fleet, stage: str, settings: IndexSettings, progress: Progress) -> dict[str, str]:
    """Returns the staged file for each live path."""
    python = fleet[0].python
    assert python is not None
    incoming = [change for change in plan.packages if change.action != "remove"]
    if not incoming:
        return {}
    progress("downloading and staging")
    os.makedirs(stage)
    packed, free = sum(change.artifacts[0].size or 0 for change in incoming), shutil.disk_usage(stage).free
    if packed > free:
        raise WorkError(
            f"the new packages need over {packed >> 20} MiB, and {python.prefix} has {free >> 20} MiB free",
            "free some space; nothing was changed",
        )
    for change in (*incoming, *(tool for one in incoming if one.build for tool in one.build.requires)):
        _require_files(change)
    wheels = [change for change in incoming if not change.from_source]
    if wheels:
        install_into(stage, wheels, python, settings)
    for number, change in enumerate(change for change in incoming if change.from_source):
        staged = dict(_staged_files(stage, python, len(wheels) + number))
        build_into(stage, change, plan, fleet[0], staged, settings, progress)
    return dict(_staged_files(stage, python, len(incoming)))


def _require_files(change: PackageChange) -> None:
    for path in filter(None, map(local_path, change.artifacts)):
        if not path.exists():
            raise WorkError(f"the plan's file {path} is missing", "bring the whole folder along; nothing was changed")


def _staged_files(stage: str, python: Interpreter, expected: int) -> Iterator[tuple[str, str]]:
    dist_infos = [
        os.path.join(site, name)
        for site in _site_folders(stage)
        for name in sorted(os.listdir(site))
        if name.endswith(".dist-info")
    ]
    if len(dist_infos) != expected:
        raise WorkError(f"uv staged {len(dist_infos)} packages where the plan has {expected}; nothing was changed")
    for dist_info in dist_infos:
        site = os.path.dirname(dist_info)
        homes = (
            (site, python.scheme["purelib" if site.startswith(f"{stage}/lib/") else "platlib"]),
            (f"{stage}/bin", python.scheme["scripts"]),
            (stage, python.scheme["data"]),
        )
        for entry in read_record(dist_info):
            staged = os.path.normpath(os.path.join(site, entry.path))
            live = next((new + staged[len(old) :] for old, new in homes if staged.startswith(f"{old}/")), None)
            if live is None or live.startswith(f"{python.scheme['data']}/.envfix/"):
                name = os.path.basename(dist_info)
                raise WorkError(f"{name} has a file outside the environment: {entry.path}; nothing was changed")
            if os.path.lexists(staged) and not os.path.isdir(staged):
                yield live, staged


def _site_folders(stage: str) -> list[str]:
    libs = [f"{stage}/{lib}" for lib in ("lib", "lib64") if os.path.isdir(f"{stage}/{lib}")]
    folders = [f"{lib}/{python}/site-packages" for lib in libs for python in os.listdir(lib)]
    return [folder for folder in folders if os.path.isdir(folder)]
