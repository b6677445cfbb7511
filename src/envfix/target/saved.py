"""Saved snapshots, from files and folders."""

import hashlib
import json
import marshal
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from envfix.formats.textfile import parse_json, read_text
from envfix.model.codec import from_document
from envfix.model.errors import InputError
from envfix.model.findings import Evidence, Finding
from envfix.model.packages import Package
from envfix.model.paths import PathLike
from envfix.model.snapshot import Snapshot
from envfix.problems.cluster import SNAPSHOT_UNREADABLE

SNAPSHOT_LIMIT = 20_000
_SHARED = ("packages", "libraries", "linking", "torch", "python", "toolchain", "files", "driver", "network")


def load_snapshot(path: PathLike) -> Snapshot:
    return _SnapshotLoader().load(path)


def load_snapshots(paths: Sequence[PathLike], unreadable: list[Finding] | None = None) -> list[Snapshot]:
    """With a list for `unreadable`, a bad file becomes a finding in it, as long as another can be read."""
    files = list(_files(paths))
    if len(files) > SNAPSHOT_LIMIT:
        raise InputError(f"--from names {len(files):,} snapshots, over the limit of {SNAPSHOT_LIMIT:,}")
    loader = _SnapshotLoader()
    fleet, failures = [], []
    for path in files:
        try:
            fleet.append(loader.load(path))
        except InputError as error:
            if unreadable is None:
                raise
            failures.append(error)
            name = os.path.basename(path)
            unreadable.append(
                SNAPSHOT_UNREADABLE.found(f"{name} cannot be read", Evidence(error.message), subject=name)
            )
    if not fleet:
        raise failures[0]
    return fleet


def _files(paths: Sequence[PathLike]) -> Iterator[PathLike]:
    for path in paths:
        if not os.path.isdir(path):
            yield path
            continue
        names = sorted(name for name in os.listdir(path) if name.endswith(".json") and not name.startswith("."))
        if not names:
            raise InputError(f"the folder {path} holds no snapshots", "save some with `envfix snapshot --output DIR/`")
        yield from (os.path.join(path, name) for name in names)


def _is_report(path: PathLike, text: str) -> bool:
    """Whether to read the file as a pasted report. A snapshot with other text around it counts as a damaged one."""
    return not (os.fspath(path).endswith(".json") or text.lstrip()[:1] in ("", "{") or '"kind": "snapshot"' in text)


class _SnapshotLoader:
    """The nodes of a cluster mostly share their large parts, which are then decoded, and kept in memory, once."""

    def __init__(self) -> None:
        self._parts: dict[tuple[str, bytes], Any] = {}
        self._listing = ""
        """The last list of packages as `snapshot` writes it. It is most of a file, so a repeat is not even parsed."""
        self._packages: tuple[Package, ...] | None = None

    def _without_repeated_packages(self, text: str) -> tuple[str, bool]:
        """Cut the list of packages out of `text` if it is the same as the last, and say whether it was."""
        start = text.find(self._listing[:100]) if self._listing else -1
        if start < 0 or not text.startswith(self._listing, start):
            return text, False
        return f'{text[:start]}"packages": null{text[start + len(self._listing) :]}', True

    def load(self, path: PathLike) -> Snapshot:
        text = read_text(path, "snapshot")
        if _is_report(path, text):
            from envfix.target.pasted import snapshot_from_report

            return snapshot_from_report(path, text)
        text, repeats = self._without_repeated_packages(text)
        data = parse_json(text, path, "snapshot")
        if not isinstance(data, dict):
            return from_document("snapshot", Snapshot, data, str(path))
        # Version 2 writes no references between objects, so equal data gives equal bytes.
        keys = {name: (name, hashlib.sha1(marshal.dumps(data.get(name), 2)).digest()) for name in _SHARED}
        known = {name: self._parts[key] for name, key in keys.items() if key in self._parts}
        rest = {name: value for name, value in data.items() if name not in known}
        env = replace(from_document("snapshot", Snapshot, rest, str(path)), **known)
        self._parts.update({key: getattr(env, name) for name, key in keys.items()})
        if repeats:
            return replace(env, packages=self._packages)
        if env.packages:
            self._listing, self._packages = f'"packages": {json.dumps(data["packages"])}', env.packages
        return env
