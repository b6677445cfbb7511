"""`envfix snapshot`."""

import json
import os
import re
from dataclasses import replace
from datetime import datetime, timezone

from envfix.formats.textfile import write_text
from envfix.matrix.loading import load_matrix
from envfix.model.codec import document
from envfix.model.errors import InputError
from envfix.model.paths import PathLike
from envfix.model.request import Target
from envfix.model.snapshot import Snapshot
from envfix.target.gather import gather


def snapshot(target: Target | None = None) -> Snapshot:
    """All that the checks need to know about one machine and environment."""
    target = target or Target()
    first, *others = gather(target, load_matrix())
    if others:
        raise InputError("a snapshot is of one machine, and the options describe several")
    if first.packages is None or target.snapshots:  # nothing was read now
        return first
    return replace(first, time=datetime.now(timezone.utc).isoformat(timespec="seconds"))


def snapshot_path(env: Snapshot, output: PathLike) -> str:
    path = os.fspath(output)
    if path.endswith(("/", os.sep)) or os.path.isdir(path):
        return os.path.join(path, re.sub(r"[^\w.-]", "_", env.host.name or "target") + ".json")
    return path


def save_snapshot(env: Snapshot, output: PathLike) -> str:
    """Write to a file or, under the host's name, into a folder. Returns the file's path."""
    path = snapshot_path(env, output)
    write_text(path, json.dumps(document("snapshot", env)) + "\n")
    return path
