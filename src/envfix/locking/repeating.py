"""Completing a request for a lock from the earlier lock's header and from `[tool.envfix]`.

The header's command is data. Only the options in `OPTIONS` are taken from it, so it can neither name an interpreter
or a file to write, nor have packages installed.
"""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from envfix.formats.requirements import split_extras
from envfix.locking.files import text_if_any
from envfix.locking.formats import DEFAULT_FORMAT, FORMAT_BY_NAME, choose_format
from envfix.locking.formats.base import LockFormat
from envfix.locking.header import COMMAND, FROM_PROJECT, INSTALL, Header, read_header
from envfix.matrix.store import Matrix
from envfix.model.errors import InputError
from envfix.model.frozen import frozen
from envfix.model.lock import Image
from envfix.model.paths import PathLike
from envfix.model.request import Indexes, Request, Target
from envfix.model.text import listed
from envfix.target.project import TARGET_KEYS, project_settings
from envfix.target.stored import as_note, as_options, filled, stored_line, stored_target


@frozen
class LockOptions:
    """All that decides what a lock holds, and where it lies."""

    request: Request = field(default_factory=Request)
    target: Target = field(default_factory=Target)
    indexes: Indexes = field(default_factory=Indexes)
    image: Image = field(default_factory=Image)
    ignore: Sequence[str] = ()
    format: str | None = None
    output: PathLike | None = None
    freeze: bool = False
    exclude_newer: str | None = None


@frozen
class Completed:
    options: LockOptions
    notes: tuple[str, ...] = ()
    from_project: tuple[str, ...] = ()
    """The keys of `[tool.envfix]` that this lock agrees with, and that the next one therefore follows."""
    added_earlier: tuple[str, ...] = ()
    """Requirements that the earlier command added to a project file, which has held them since."""


class Option(NamedTuple):
    part: str
    """The field of `LockOptions` that holds it; empty for `LockOptions` itself."""
    name: str
    takes: Literal["nothing", "value", "values", "pairs"] = "value"
    is_path: bool = False


OPTIONS = {
    "-r": Option("request", "requirement_files", "values", is_path=True),
    "-c": Option("request", "constraint_files", "values", is_path=True),
    "-e": Option("request", "editables", "values", is_path=True),
    "--extra": Option("request", "extras", "values"),
    "--all-extras": Option("request", "all_extras", "nothing"),
    "--group": Option("request", "groups", "values"),
    "--gpu": Option("target", "gpus", "values"),
    "--driver": Option("target", "driver"),
    "--python-version": Option("target", "python_version"),
    "--platform": Option("target", "platform"),
    "--glibc": Option("target", "glibc"),
    "--for": Option("target", "features", "values"),
    "--index-url": Option("indexes", "index_url"),
    "--index": Option("indexes", "by_package", "pairs"),
    "--find-links": Option("indexes", "find_links", "values", is_path=True),
    "--torch-index": Option("indexes", "torch_index"),
    "--base-image": Option("image", "base"),
    "--doctor-wheel": Option("image", "doctor_wheel", is_path=True),
    "--deepspeed-op": Option("image", "deepspeed_ops", "values"),
    "--ignore": Option("", "ignore", "values"),
    "--format": Option("", "format"),
    "--freeze": Option("", "freeze", "nothing"),
    "--exclude-newer": Option("", "exclude_newer"),
}
_NOT_REPEATED = "--verify"  # the bounds that it found are in the header, and bind without it
_OTHER_NAMES = ("requirements*", "constraints*", "*lock*", "*ockerfile*", "Containerfile*", "*.def")
_LONGEST_COMMAND = 100_000
_GIVE_THE_COMMAND = "give the whole command again"


class _Earlier(NamedTuple):
    path: Path
    header: Header
    options: LockOptions

    @property
    def format_type(self) -> type[LockFormat]:
        return choose_format(self.options.format, None)

    @property
    def is_main_file(self) -> bool:
        """Whether it is the file that --output named, and not one of those that came with it."""
        return self.path.suffix != ".txt" if self.format_type.builds_image else bool(self.header[INSTALL])


def completed(given: LockOptions, matrix: Matrix) -> Completed:
    """Fill in what the caller left open. Without requirements, that is the earlier lock's whole command."""
    if given.freeze:
        return Completed(given)
    request, stored = given.request, stored_target(matrix)
    is_bare = not (request.requirements or request.requirement_files or request.editables)
    earlier = _find_earlier(given) if is_bare else None
    # A project file is its own request, so with a machine the caller's command is whole.
    is_whole = earlier and not earlier.format_type.pins_every_package and (given.target.gpus or given.target.snapshots)
    if earlier is None or is_whole:
        target = filled(given.target, stored)
        added = [key for key, name in TARGET_KEYS.items() if getattr(target, name) != getattr(given.target, name)]
        options = replace(given, target=target)
        if earlier:
            options = replace(options, format=earlier.format_type.name, output=given.output or earlier.path)
        result = Completed(options, as_note(stored_line(target, added)))
    else:
        result = _repeated(given, earlier, stored)
    return replace(result, from_project=() if result.options.freeze else _agreeing_keys(result.options, stored))


def _repeated(given: LockOptions, earlier: _Earlier, stored: Target) -> Completed:
    options, notes = earlier.options, [f"repeating the command in the header of {earlier.path}"]
    followed = {key.strip() for line in earlier.header[FROM_PROJECT] for key in line.split(",")}
    target = options.target
    if options.freeze:  # the environment gives these
        target = replace(target, python_version=None, platform=None, glibc=None)
    else:
        differing = [key for key in TARGET_KEYS if _value(stored, key) not in ((), _value(target, key))]
        differing = [key for key in differing if not (_value(given.target, key) or given.target.snapshots)]
        taken = [key for key in differing if key in followed]
        target = filled(Target(**{TARGET_KEYS[key]: getattr(stored, TARGET_KEYS[key]) for key in taken}), target)
        notes += as_note(stored_line(stored, taken))
        if passed_over := as_options(stored, [key for key in differing if key not in followed]):
            notes.append(f"this lock keeps its own target; give {passed_over} to make it follow [tool.envfix]")
    options = replace(options, target=replace(target, features=()) if "for" in followed else target)
    if "ignore" in followed:
        options = replace(options, ignore=())
    added_earlier: tuple[str, ...] = ()
    if not earlier.format_type.pins_every_package:  # a dependency that was removed since must not come back
        added_earlier = tuple(options.request.requirements)
        options = replace(options, request=replace(options.request, requirements=(), requirement_files=()))
    merged = replace(
        given,
        target=filled(given.target, options.target),
        output=given.output if given.output == "-" else earlier.path,
    )
    for word, option in OPTIONS.items():
        value = _get(options, option)
        if value and option.part != "target" and not _get(given, option):
            _require_repeatable(word, value, earlier.path)
            merged = _set(merged, option, value)
    _require_repeatable("a requirement", options.request.requirements, earlier.path)
    merged = replace(merged, request=replace(merged.request, requirements=options.request.requirements))
    return Completed(replace(merged, format=earlier.format_type.name), tuple(notes), added_earlier=added_earlier)


def _value(target: Target, key: str) -> tuple[str, ...]:
    value = getattr(target, TARGET_KEYS[key]) or ()
    return tuple(sorted(entry.casefold() for entry in ([value] if isinstance(value, str) else value)))


def _agreeing_keys(options: LockOptions, stored: Target) -> tuple[str, ...]:
    settings = project_settings()
    keys = [key for key in TARGET_KEYS if _value(stored, key) and _value(stored, key) == _value(options.target, key)]
    lists = {"for": (options.target.features, settings.features), "ignore": (options.ignore, settings.ignore)}
    return (*keys, *(key for key, (given, own) in lists.items() if own and set(given) <= set(own)))


def _require_repeatable(what: str, value: object, path: Path) -> None:
    if "=***" in str(value):
        raise InputError(f"the header of {path} hides a token in {what}", _GIVE_THE_COMMAND)
    if what in ("-r", "-c") and isinstance(value, tuple):
        for name in value:
            place = split_extras(name)[0]
            if "://" not in name and not (os.path.isfile(place) or os.path.isdir(place)):
                raise InputError(f"{path} was locked from {name}, and there is no such file", _GIVE_THE_COMMAND)


def _find_earlier(given: LockOptions) -> _Earlier | None:
    """The lock that --output names, or else the only one in the folder. Those under a format's own name go first."""
    output = "." if given.output in (None, "-") else os.fspath(given.output or ".")
    if not os.path.isdir(output):
        named = _read(Path(output))
        if named and not named.is_main_file:
            hint = f"name its main file with --output, such as {named.format_type.default_file}"
            raise InputError(f"{output} is only a part of a lock", hint)
        return named if named and given.format in (None, named.format_type.name) else None
    folder = Path(output)
    usual = [_read(folder / format_type.default_file) for format_type in FORMAT_BY_NAME.values()]
    found = _main_files(usual, given.format) or _main_files(_under_other_names(folder), given.format)
    if len(found) > 1:
        names = listed([str(lock.path) for lock in found])
        raise InputError(f"there are several locks: {names}", "name one with --output")
    return next(iter(found), None)


def _main_files(locks: Sequence[_Earlier | None], format_name: str | None) -> list[_Earlier]:
    return [lock for lock in locks if lock and lock.is_main_file and format_name in (None, lock.format_type.name)]


def _under_other_names(folder: Path) -> list[_Earlier | None]:
    locks = []
    for path in sorted({path for pattern in _OTHER_NAMES for path in folder.glob(pattern)}):
        with suppress(InputError):  # it need not even be text
            locks.append(_read(path))
    return locks


def _read(path: Path) -> _Earlier | None:
    header = read_header(text_if_any(path))
    if not header[COMMAND]:
        return None
    try:
        return _Earlier(path, header, parse_command(" ".join(header[COMMAND]), path.parent))
    except ValueError as error:
        raise InputError(f"the command in the header of {path} cannot be read: {error}", _GIVE_THE_COMMAND) from error


def parse_command(command: str, folder: Path) -> LockOptions:
    """Read a header's command, whose paths start from `folder`. Raises ValueError for one that envfix did not write."""
    if len(command) > _LONGEST_COMMAND:
        raise ValueError(f"it is over the limit of {_LONGEST_COMMAND:,} characters")
    words = iter(shlex.split(command))
    if (next(words, ""), next(words, "")) != ("envfix", "lock"):
        raise ValueError("it is not `envfix lock`")
    options, requirements = LockOptions(format=DEFAULT_FORMAT.name), []
    for word in words:
        if not word.startswith("-"):
            requirements.append(_from(folder, word) if word.startswith(".") else word)
        elif word in OPTIONS:
            option = OPTIONS[word]
            value = "" if option.takes == "nothing" else next(words, None)
            if value is None:
                raise ValueError(f"{word} lacks its value")
            options = _add(options, option, _from(folder, value) if option.is_path else value)
        elif word != _NOT_REPEATED:
            raise ValueError(f"this envfix writes no {word} there")
    return replace(options, request=replace(options.request, requirements=tuple(requirements)))


def _from(folder: Path, place: str) -> str:
    return place if "://" in place or folder == Path() else os.path.join(os.curdir, folder, place)


def _add(options: LockOptions, option: Option, value: str) -> LockOptions:
    if option.takes == "values":
        return _set(options, option, (*_get(options, option), value))
    if option.takes == "pairs":
        name, _, url = value.partition("=")
        return _set(options, option, {**_get(options, option), name: url})
    return _set(options, option, True if option.takes == "nothing" else value)


def _get(options: LockOptions, option: Option) -> Any:
    return getattr(getattr(options, option.part) if option.part else options, option.name)


def _set(options: LockOptions, option: Option, value: Any) -> LockOptions:
    if option.part:
        return replace(options, **{option.part: replace(getattr(options, option.part), **{option.name: value})})
    return replace(options, **{option.name: value})
