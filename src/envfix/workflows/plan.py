"""`envfix plan`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.formats.inputs import inputs_so_far, recording_inputs, require_not_input
from envfix.formats.textfile import parse_json, read_text, write_text
from envfix.index.download import download_files, located, portable
from envfix.install.preconditions import disruption_warnings
from envfix.locking.uv_project import with_project_edits
from envfix.matrix.loading import load_matrix
from envfix.model.codec import document, from_document
from envfix.model.errors import InputError
from envfix.model.paths import PathLike
from envfix.model.plan import Plan
from envfix.model.request import Indexes, Progress, Request, Target, silent
from envfix.model.snapshot import Snapshot
from envfix.resolve.buildable import require_buildable, with_build_obstacles
from envfix.resolve.folders import with_folder_commands, with_folders
from envfix.resolve.outcome import emptied
from envfix.resolve.planner import make_plan
from envfix.resolve.request import read_request
from envfix.target.gather import gather, own_platform
from envfix.target.stored import as_note, for_environment

_FOR_SAVED_ENVIRONMENT = "this plan is for the saved environment; for one that is installed here, add --python"


def plan(
    request: Request | None = None,
    target: Target | None = None,
    indexes: Indexes | None = None,
    *,
    ignore: Sequence[str] = (),
    download: PathLike | None = None,
    project: bool = True,
    progress: Progress = silent,
) -> Plan:
    """The smallest pinned change that cures the findings and satisfies the request. It changes nothing.

    `download` names a folder that gets every file of the plan, and the plan as `plan.json`. `project` is as for
    `apply`, which would carry out this same plan.
    """
    with recording_inputs() as inputs:
        made = _plan(request, target or Target(), indexes, ignore, download, progress, project=project)
    return replace(made, inputs=tuple(inputs))


def _plan(
    request: Request | None,
    target: Target,
    indexes: Indexes | None,
    ignore: Sequence[str],
    download: PathLike | None,
    progress: Progress,
    *,
    project: bool,
) -> Plan:
    matrix = load_matrix()
    target, stored = for_environment(target, matrix)
    fleet = gather(target, matrix)
    wanted, settings = read_request(request or Request(), indexes or Indexes(), ignore, fleet, matrix)
    if wanted.requirements and _cannot_use_installed(fleet[0]):
        fleet = tuple(emptied(env) for env in fleet)
    made = make_plan(fleet, matrix, replace(wanted, builds_offline=download is not None), settings, progress)
    made = replace(made, notes=(*as_note(stored), *made.notes))
    python, is_saved = fleet[0].python, bool(target.snapshots and not target.python)
    is_installed_here = not is_saved and not _cannot_use_installed(fleet[0])
    if is_installed_here and target.is_this_machine:
        require_buildable(made, fleet[0], matrix)
    elif is_installed_here and download is None:
        made = with_build_obstacles(made, fleet[0], matrix)
    if download is not None or not is_installed_here:
        made = with_folder_commands(made, wanted, fleet[0])
    if download is None:
        if is_saved and not made.empty:
            return replace(made, notes=(*made.notes, _FOR_SAVED_ENVIRONMENT))
        if python is None or not is_installed_here:
            return made
        if project:
            made = with_project_edits(made, wanted.added, fleet, settings, progress)
        made = with_folders(made, wanted, fleet[0], settings)
        return replace(made, notes=(*made.notes, *disruption_warnings(made, fleet[0], python)))
    require_not_input(Path(download, "plan.json"), inputs_so_far(), "plan", "name another folder with --download")
    made = download_files(made, Path(download), settings, progress)
    save_plan(portable(made), Path(download, "plan.json"))
    return made


def _cannot_use_installed(env: Snapshot) -> bool:
    """Whether the options describe another Python or platform than the one that these packages were built for."""
    other_python = env.python is not None and not env.python.executable and env.origin != "text"
    return other_python or (env.origin == "described" and env.host.platform != own_platform())


def save_plan(made: Plan, path: PathLike) -> None:
    """Save it without its edits of a project, which `apply` makes afresh for the project that it finds."""
    require_not_input(path, made.inputs, "plan")
    write_text(path, json.dumps(document("plan", replace(made, edits=())), indent=2) + "\n")


def load_plan(path: PathLike) -> Plan:
    saved = from_document("plan", Plan, parse_json(read_text(path, "plan"), path, "plan"), str(path))
    bad_names = [change.name for change in saved.packages if not re.fullmatch(r"\w[\w.-]*", change.name)]
    bad_names += [change.name for change in saved.env if not re.fullmatch(r"\w+", change.name)]
    if bad_names:
        raise InputError(f"{path} is a damaged plan: {bad_names[0][:60]!r} is no name of a package or a variable")
    try:
        return located(saved, Path(path).resolve().parent)
    except ValueError as error:
        raise InputError(f"{path} is a damaged plan: the address of a file is not a URL") from error
