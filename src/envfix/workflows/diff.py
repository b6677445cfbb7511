"""`envfix diff`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.collect.environment import HINT
from envfix.collect.live import collect
from envfix.comparing.comparison import compare_sides
from envfix.comparing.side import Side
from envfix.formats.textfile import parse_json, read_text
from envfix.locking.reading import read_listing, stated_target
from envfix.matrix.loading import load_matrix
from envfix.matrix.store import Matrix
from envfix.model.codec import from_document
from envfix.model.diff import Compared, Diff
from envfix.model.errors import InputError
from envfix.model.paths import PathLike
from envfix.model.snapshot import Snapshot

Comparable = PathLike | Snapshot | None


def diff(a: PathLike | Snapshot, b: PathLike | Snapshot | None = None, *, skip: Sequence[str] = ()) -> Diff:
    """How two snapshots, locks or environments differ. `b` defaults to the active environment.

    `skip` names the packages, variables or whole areas whose differences do not count.
    """
    matrix = load_matrix()
    texts = [_text_of(given) for given in (a, b)]
    locks = [text is not None and not _is_snapshot(given, text) for given, text in zip((a, b), texts, strict=True)]
    sides = [_side(given, text, matrix, machine=not any(locks)) for given, text in zip((a, b), texts, strict=True)]
    # A lock's markers are decided by the environment that it is held against, or else by the target that one names.
    deciding = max(sides, key=lambda side: (side.env.python is not None, side.about.kind != "lock")).env
    for number, (side, text) in enumerate(zip(sides, texts, strict=True)):
        if text is not None and locks[number]:
            sides[number] = replace(side, lock=read_listing(Path(side.about.name), text, deciding.markers))
    unlisted = next((side for side in sides if side.lock is None and side.env.packages is None), None)
    if unlisted and any(locks):
        raise InputError(f"{unlisted.about.name} lists no packages, so it cannot be compared with a lock")
    return compare_sides(sides[0], sides[1], matrix, skip)


def _text_of(given: Comparable) -> str | None:
    """The text of a file, which may be a pipe and so is read only once. None for an environment."""
    if given is None or isinstance(given, Snapshot):
        return None
    if os.path.isdir(given) or re.fullmatch(r"(python|pypy)[\d.]*t?(\.exe)?", os.path.basename(given)):
        return None
    return read_text(given, "snapshot or lock")


def _is_snapshot(given: Comparable, text: str) -> bool:
    return str(given).endswith(".json") or text.lstrip().startswith("{") or '"kind": "snapshot"' in text


def _side(given: Comparable, text: str | None, matrix: Matrix, *, machine: bool) -> Side:
    if isinstance(given, Snapshot):
        return Side(Compared("the snapshot", "snapshot", given.host.name, given.time), given)
    if given is None or text is None:
        env = _environment(given, matrix, machine=machine)
        assert env.python is not None
        return Side(Compared(os.fspath(given or env.python.prefix), "environment", env.host.name), env)
    name = os.fspath(given)
    if not _is_snapshot(given, text):
        return Side(Compared(name, "lock"), stated_target(text))
    env = from_document("snapshot", Snapshot, parse_json(text, name, "snapshot"), name)
    return Side(Compared(name, "snapshot", env.host.name, env.time), env)


def _environment(python: PathLike | None, matrix: Matrix, *, machine: bool) -> Snapshot:
    try:
        return collect(python, matrix, machine=machine, depth="full" if machine else "without-audit")
    except InputError as error:
        if python is None or error.hint != HINT:
            raise
        hint = "name a snapshot, a lock, an interpreter or an environment's folder"
        raise InputError(error.message.replace(" (from --python)", ""), hint) from error
