"""One recoverable change: stage, journal, swap, then keep or restore."""

import json
import os
import shutil
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from envfix.formats.digest import record_digest_of
from envfix.install.drift import SUPERSEDED
from envfix.install.journal import is_finished, journals, numbered_folders, state_folder
from envfix.install.lock import is_writable, read_only
from envfix.install.programs import swap
from envfix.model.codec import SCHEMA, encode
from envfix.model.errors import WorkError
from envfix.model.interpreter import Interpreter
from envfix.model.plan import Plan


class Transaction:
    """Use it under the lock, as a context manager: leaving it without `keep` restores the old state."""

    def __init__(self, python: Interpreter) -> None:
        self._python = python
        self._root = python.scheme["data"]
        earlier = journals(python)
        if earlier and not is_finished(earlier[-1]):
            raise WorkError("an earlier envfix apply or undo has not finished", "run `envfix undo` first")
        for folder in numbered_folders(python):
            if folder not in earlier:
                swap.forget(folder)
        number = int(os.path.basename(earlier[-1])) + 1 if earlier else 1
        self.folder = os.path.join(state_folder(python), str(number))
        self.stage = os.path.join(self.folder, "new")
        self._earlier = earlier
        self._digests: dict[str, str] = {}
        os.makedirs(self.folder)

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, *_exception: object) -> None:
        if not os.path.exists(os.path.join(self.folder, swap.JOURNAL)):
            swap.forget(self.folder)
        elif not is_finished(self.folder):
            swap.restore(self.folder)

    def stage_file(self, live: str, content: bytes) -> str:
        """Stage a file that no wheel brings, with the mode of the one that it replaces."""
        staged = os.path.join(self.stage, f"file-{len(self._digests)}")
        os.makedirs(self.stage, exist_ok=True)
        with open(staged, "wb") as file:
            file.write(content)
        if os.path.isfile(live):
            shutil.copymode(live, staged)
        self._digests[self._relative(live)] = record_digest_of(staged)
        return staged

    def swap(self, plan: Plan, incoming: Mapping[str, str], departing: Collection[str]) -> None:
        """Move `departing` out, and each staged file of `incoming` to its live path."""
        old = {path for path in (*incoming, *departing) if os.path.islink(path) or os.path.isfile(path)}
        old |= {cached for path in (*incoming, *departing) for cached in swap.bytecode_of(path)}
        needed = self._folders_of(incoming)
        touched = self._folders_of(old)
        for folder in {os.path.dirname(path) for path in (*old, *incoming)}:
            if not is_writable(folder):
                raise read_only(folder)
        journal = {
            "schema": SCHEMA,
            "kind": "journal",
            "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "plan": encode(plan),
            "files": [self._entry(path, path in old, incoming.get(path)) for path in sorted({*old, *incoming})],
            "digests": self._digests,
            "created": sorted(self._relative(folder) for folder in needed if not os.path.isdir(folder)),
            "emptied": {self._relative(folder): os.stat(folder).st_mode for folder in touched - needed},
        }
        self._write_journal(journal)
        swap.swap(self.folder, journal)
        shutil.rmtree(self.stage, ignore_errors=True)

    def keep(self, *, undoable: bool = True) -> None:
        if not undoable:
            for folder in self._earlier[-1:]:
                Path(folder, SUPERSEDED).touch()
            swap.forget(self.folder)
            return
        Path(self.folder, swap.KEPT).touch()
        swap.sync(self.folder)

    def _relative(self, path: str) -> str:
        """Relative paths keep a copied environment's journal from reaching into the original."""
        inside = path.startswith(f"{self._root}/")
        return (
            path[len(self._root) + 1 :]
            if inside
            else os.path.relpath(os.path.realpath(path), os.path.realpath(self._root))
        )

    def _entry(self, path: str, had: bool, staged: str | None) -> list[Any]:
        if staged is None:
            return [self._relative(path), had, None, None, None]
        status = os.lstat(staged)
        return [self._relative(path), had, staged[len(self.folder) + 1 :], status.st_size, status.st_mtime_ns]

    def _folders_of(self, paths: Collection[str]) -> set[str]:
        """The folders above these paths, short of those that make up the environment itself."""
        fixed = {*self._python.scheme.values()}
        folders: set[str] = set()
        for path in paths:
            folder = os.path.dirname(path)
            while folder not in folders and folder.startswith(f"{self._root}/"):
                if os.path.isdir(folder) and any(f"{one}/".startswith(f"{folder}/") for one in fixed):
                    break
                folders.add(folder)
                folder = os.path.dirname(folder)
        return folders

    def _write_journal(self, journal: Mapping[str, Any]) -> None:
        shutil.copyfile(swap.__file__, os.path.join(self.folder, "recover.py"))
        path = os.path.join(self.folder, swap.JOURNAL)
        with open(f"{path}.part", "w", encoding="utf-8") as file:
            file.write(json.dumps(journal))
        swap.sync(f"{path}.part")
        os.replace(f"{path}.part", path)
        for folder in (self.folder, os.path.dirname(self.folder), self._root):
            swap.sync(folder)
