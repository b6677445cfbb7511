"""A lock as an edit of a uv project's pyproject.toml, which also holds the request."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from envfix.formats.lockfile import toml_pins
from envfix.formats.requirements import split_extras
from envfix.locking.builds import builds_against_torch
from envfix.locking.files import text_if_any
from envfix.locking.formats.base import NAME_REQUIREMENTS, LockFormat, LockTask
from envfix.locking.header import is_explained
from envfix.locking.pins import ParsedLock, pin_differences
from envfix.locking.project_edits import describe_sources, edit
from envfix.locking.project_file import Project
from envfix.locking.project_request import project_request
from envfix.locking.request import LockRequest
from envfix.locking.uv_project import project_files, with_line_ends_of
from envfix.model.errors import InputError
from envfix.model.lock import Lock, LockFiles, Pinned
from envfix.model.paths import PathLike
from envfix.model.plan import PackageChange
from envfix.model.request import Request
from envfix.model.text import listed


class PyprojectFormat(LockFormat):
    name = "pyproject"
    default_file = "pyproject.toml"
    pins_every_package = False

    def __init__(self, task: LockTask) -> None:
        super().__init__(task)
        if not self.path.is_file():
            hint = "make one with `uv init --bare`, or name it with --output"
            raise InputError(f"there is no {self.path} to edit", hint)
        self._as_read = text_if_any(self.path)
        self._project = self._open(self._as_read)

    @staticmethod
    def recognises(file_name: str) -> bool:
        return file_name == "pyproject.toml"

    @staticmethod
    def outside_request(request: Request, path: Path) -> Request:
        def is_own(text: PathLike) -> bool:
            place = os.path.realpath(split_extras(os.fspath(text))[0])
            return place in map(os.path.realpath, (path, path.parent, path.with_name("uv.lock")))

        named = (*request.requirements, *request.editables, *request.requirement_files)
        return replace(
            request,
            requirements=[text for text in request.requirements if not is_own(text)],
            editables=[text for text in request.editables if not is_own(text)],
            requirement_files=[file for file in request.requirement_files if not is_own(file)],
            extras=[*request.extras, *(name for text in filter(is_own, named) for name in split_extras(str(text))[1])],
        )

    def full_request(self) -> LockRequest:
        """Add the named requirements to the project, and ask for all of its dependencies."""
        if folders := self.task.request.folders:
            raise InputError(f"envfix does not add the folder {folders[0].path} to a project", "use `uv add` first")
        for requirement in self.task.request.wanted.requirements:
            self._project.require(requirement)
        request = project_request(self._project, self.path, self.task)
        if not request.wanted.requirements:
            raise InputError(f"there is nothing to lock in {self.path}", NAME_REQUIREMENTS)
        return request

    def read(self) -> ParsedLock:
        own, uv_lock = self._parse(text_if_any(self.path)), self.path.with_name("uv.lock")
        return replace(own, pins={**toml_pins(text_if_any(uv_lock), uv_lock), **own.pins})

    def write(self, lock: Lock, request: LockRequest) -> LockFiles:
        pinned = [package for package in lock.plan.packages if _needs_pin(package, lock)]
        self._project.unpin_all_but(package.name for package in pinned)
        edit(self._project, lock, pinned)
        describe_sources(self._project, lock.plan, request.settings)
        if self.task.destination.checking:
            return LockFiles({self.path: self._project.text(lock)})
        files = project_files(self._project, self.path, lock, request.settings, self.task.progress)
        return replace(files, notes=(*self._unpinned_notes(lock), *files.notes))

    def compare(self, earlier: ParsedLock, new: LockFiles) -> Iterator[str]:
        text = str(new.files[self.path])
        if changed_pins := list(pin_differences(self._parse(earlier.text), self._parse(text))):
            yield from changed_pins
        elif self._open(earlier.text).data != self._open(text).data:
            yield "its dependencies or uv's settings change"

    def save(self, new: LockFiles) -> bool:
        if text_if_any(self.path) != self._as_read:
            raise InputError(f"{self.path} has changed while it was being locked", "lock again; nothing was changed")
        return super().save(new)

    def save_file(self, path: Path, text: str) -> None:
        super().save_file(path, with_line_ends_of(path, text))

    def _open(self, text: str) -> Project:
        return Project(text, self.path, self.task.fleet[0].markers)

    def _parse(self, text: str) -> ParsedLock:
        project = self._open(text)
        pins = {pin.name: Pinned(Version(next(iter(pin.specifier)).version)) for pin in project.pins}
        return ParsedLock(text, project.header, pins)

    def _unpinned_notes(self, lock: Lock) -> Iterator[str]:
        is_exact = {wanted.name: wanted.url or "==" in str(wanted.specifier) for wanted in self._project.required()}
        if unpinned := [package.name for package in lock.plan.packages if not is_exact.get(package.name)]:
            unpinned.sort(key=lambda name: name not in is_exact)  # those that the user named come first
            yield f"{self.path} does not pin {listed(unpinned)}: that is left to uv.lock"


def _needs_pin(package: PackageChange, lock: Lock) -> bool:
    """Tell whether uv would not make this choice by itself."""
    return is_explained(package) or builds_against_torch(package) or package.name in lock.indexes.by_package


FORMAT = PyprojectFormat
