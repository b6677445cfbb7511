"""What every lock format does: read the earlier lock, write the new lock, and compare the two."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import ClassVar

from envfix.formats.inputs import require_not_input
from envfix.formats.textfile import write_text
from envfix.locking.files import holds
from envfix.locking.pins import ParsedLock
from envfix.locking.request import LockRequest
from envfix.matrix.store import Matrix
from envfix.model.errors import InputError
from envfix.model.frozen import frozen
from envfix.model.lock import Image, Lock, LockFiles, LockFormatName
from envfix.model.paths import PathLike
from envfix.model.request import Progress, Request
from envfix.model.snapshot import Fleet
from envfix.resolve.request import NEEDS_PROJECT

NAME_REQUIREMENTS = "name requirements, as in `envfix lock torch`, or -r FILE"


@frozen
class Destination:
    """Where a lock goes."""

    path: Path
    named_by_user: bool
    printing: bool
    """The lock goes to stdout. `path` is then only the place that its relative paths start from."""
    checking: bool
    """The lock is only compared with the file."""


@frozen
class LockTask:
    """Everything that a format is given."""

    destination: Destination
    request: LockRequest
    inputs: Collection[str]
    """The files that the request and the target were read from."""
    fleet: Fleet
    matrix: Matrix
    image: Image
    progress: Progress


class LockFormat(ABC):
    """A format, bound to the files of a single run of `envfix lock`."""

    name: ClassVar[LockFormatName]
    """The value of --format."""
    default_file: ClassVar[str]
    builds_image: ClassVar[bool] = False
    """It takes the options for an image, brings its own CUDA toolkit, and needs a folder for its files."""
    pins_every_package: ClassVar[bool] = True
    """False where another tool's lock file pins the ordinary packages."""

    def __init__(self, task: LockTask) -> None:
        self.task = task
        self.path = task.destination.path

    @staticmethod
    def recognises(file_name: str) -> bool:
        """Tell whether an output with this name means this format."""
        return False

    @classmethod
    def destination(cls, output: PathLike | None, image: Image, *, check: bool) -> Destination:
        """Interpret --output, and refuse the options that do not go with this format."""
        printing = output == "-"
        if printing and check:
            raise InputError("--check needs a file, not `--output -`")
        if printing and cls.builds_image:
            raise InputError(f"--format {cls.name} needs a file, not `--output -`")
        if image != Image() and not cls.builds_image:
            raise InputError("--base-image, --doctor-wheel and --deepspeed-op are for --format dockerfile or apptainer")
        if output is None or printing:
            return Destination(Path(cls.default_file), False, printing, check)
        if os.path.isdir(output) or os.fspath(output).endswith(("/", os.sep)):
            return Destination(Path(output, cls.default_file), False, printing, check)
        return Destination(Path(output), True, printing, check)

    @staticmethod
    def outside_request(request: Request, path: Path) -> Request:
        """Return the part of the request that the format does not read by itself from the file at `path`."""
        return request

    def full_request(self) -> LockRequest:
        """Return all that is to be locked."""
        request = self.task.request
        if request.parts and not request.has_project:
            raise InputError(*NEEDS_PROJECT)
        if request.is_empty:
            raise InputError("there is nothing to lock", NAME_REQUIREMENTS)
        return request

    @abstractmethod
    def read(self) -> ParsedLock:
        """Read the earlier lock, which is empty if there is none."""

    @abstractmethod
    def write(self, lock: Lock, request: LockRequest) -> LockFiles:
        """Return the content of each of the lock's files, without saving any."""

    @abstractmethod
    def compare(self, earlier: ParsedLock, new: LockFiles) -> Iterator[str]:
        """Describe each difference that makes the earlier lock stale."""

    def save(self, new: LockFiles) -> bool:
        """Save the files that have changed, and tell whether there were any."""
        changed = {path: content for path, content in new.files.items() if not holds(path, content)}
        for path in changed:
            if path != self.path:  # the main file was judged before any work began
                require_not_input(path, self.task.inputs, "lock")
        for path, content in changed.items():
            self.save_file(path, content if isinstance(content, str) else content.decode("utf-8", "surrogateescape"))
        return bool(changed)

    def save_file(self, path: Path, text: str) -> None:
        write_text(path, text)
