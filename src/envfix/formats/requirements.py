"""Requirements as people write them: on the command line, in requirements.txt or in pyproject.toml."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envfix.formats.conda_specs import CondaRequest
from envfix.formats.pyproject import require_form
from envfix.formats.textfile import read_text
from envfix.formats.toml import read_toml
from envfix.model.errors import InputError
from envfix.model.paths import PathLike
from envfix.model.projects import LocalProject
from envfix.model.text import as_typed, excerpt, without_credentials

NESTING_LIMIT = 20
_LONGEST_VERSION = 200
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-i": "--index-url", "-f": "--find-links", "-e": "--editable"}
_FLAGS = ("--pre", "--no-index", "--require-hashes", "--prefer-binary")
_NO_BEARING = ("--use-feature", "--use-deprecated", "--config-settings", "--global-option", "--no-build-isolation")
_LOCATION = re.compile(
    r"[a-z][a-z+]*:(//|\.)|git@|[./~]|[A-Za-z]:[\\/]|[^\s@;=<>~\[]*([/\\]|\.(whl|zip|tar\.gz)(?![\w.-]))"
)
_WHEEL = re.compile(r"([\w.]+)-(\d[\w.+!]*)(-[\w.]+){3,4}\.whl")
_PROJECT_NAMES = ("setup.py", "setup.cfg", "uv.lock", "poetry.lock")


class FolderLine(NamedTuple):
    """A line such as `-e .[train]`."""

    candidates: tuple[Path, ...]
    """The folder as seen from the current one, where pip looks, and then from that of the line's file."""
    extras: tuple[str, ...]
    editable: bool
    marker: str
    place: str


@dataclass
class Requirements:
    required: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    index_url: str | None = None
    extra_index_urls: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    only_binary: list[str] = field(default_factory=list)
    no_binary: list[str] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    hashes: dict[str, set[str]] = field(default_factory=dict)
    """The SHA-256 digests that each package's file may have."""
    lenient: bool = False
    """For judging a file rather than installing it: a line that names no package goes to `unread`."""
    places: dict[str, str] = field(default_factory=dict)
    """Where each package is pinned or, failing that, first named."""
    unread: list[tuple[str, str]] = field(default_factory=list)
    """The text and place of each line whose packages cannot be told."""
    unfollowed: list[str] = field(default_factory=list)
    """In words, each table or command that installs by other means than pip or uv."""
    optional: dict[str, list[Requirement]] = field(default_factory=dict)
    """What each extra or dependency group would add, by its name in words."""
    requires_python: SpecifierSet | None = None
    installer: Literal["pip", "uv"] | None = None
    torch_backend: str | None = None
    sources: dict[str, str] = field(default_factory=dict)
    """The only index of a package."""
    conda: CondaRequest | None = None
    """What conda or pixi installs before all this, where the file is one of theirs."""
    conda_platform: str = "linux-64"
    follows_folders: bool = False
    """Projects go to `project_files` and `folder_lines`, and the caller has an `Expansion` read them."""
    project_files: list[tuple[Path, tuple[str, ...]]] = field(default_factory=list)
    """Each with the extras that were written after it."""
    folder_lines: list[FolderLine] = field(default_factory=list)
    nameless: list[tuple[str, str, str]] = field(default_factory=list)
    """The address, marker and place of each remote source that is given without its package's name."""
    has_project: bool = False
    from_projects: set[str] = field(default_factory=set)
    """Those of `required` that only a project names."""
    folders: dict[str, LocalProject] = field(default_factory=dict)
    reserved: dict[str, str] = field(default_factory=dict)
    """The repository or folder of each package that a project names only in parts that were not chosen."""
    overrides: list[Requirement] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    project_indexes: list[str] = field(default_factory=list)
    """Those of `extra_index_urls` that come from a project's settings."""
    locked: dict[str, Version] = field(default_factory=dict)
    """The pins of the uv.lock or poetry.lock at `lock_path`."""
    lock_path: str = ""
    lock_is_named: bool = False
    notes: list[str] = field(default_factory=list)
    variables: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)
    _finished: dict[tuple[str, bool], bool] = field(default_factory=dict, repr=False)
    """For each file that was opened, in either role. Files that include others twice would take exponential time."""

    def read(self, path: PathLike, *, as_constraints: bool = False, depth: int = 0) -> None:
        if depth > NESTING_LIMIT:
            raise InputError(f"{path} is nested more than {NESTING_LIMIT} files deep, which is the limit")
        key = os.path.abspath(path), as_constraints
        if self._finished.get(key):
            return
        if key in self._finished:
            raise InputError(f"{path} is nested within itself", "remove one of the -r or -c lines that lead back to it")
        self._finished[key] = False
        named, extras = (os.fspath(path), ()) if os.path.exists(path) else split_extras(os.fspath(path))
        if self.follows_folders and not as_constraints and is_project(Path(named)):
            self.project_files.append((Path(named), extras))
        elif Path(path).suffix.lower() == ".toml":
            for line in _project_dependencies(path):
                self.add(line, str(path), as_constraint=as_constraints)
        else:
            text = read_text(path, "requirements file")
            if is_condas(path, text) and not as_constraints:
                from envfix.formats.conda_files import read_conda_file

                read_conda_file(text, path, self)
            else:
                self.take(text, path, as_constraints=as_constraints, depth=depth)
        self._finished[key] = True

    def take(
        self, text: str, path: PathLike, *, as_constraints: bool = False, depth: int = 0, first_line: int = 1
    ) -> None:
        for number, line in _logical_lines(text, self.variables):
            where = f"{path}, line {number + first_line - 1}"
            if line.startswith("-"):
                for option in re.split(r"\s(?=--[a-z]|-[rcife]\s)", line):
                    self.obey(option.rstrip(), Path(path).parent, where, as_constraints, depth)
                continue
            wish = re.split(r"\s--(?:hash|config-settings|global-option|install-option)\b", line)[0].rstrip()
            if option_beside := re.search(r"\s(-[if]|--(extra-)?index-url|--find-links)[\s=]", wish):
                raise InputError(
                    f"{where}: {option_beside[1]} stands beside a requirement, where pip ignores it and uv refuses it",
                    "give it a line of its own",
                )
            added = self.add(wish, where, as_constraint=as_constraints, beside=Path(path).parent)
            for kind, digest in re.findall(r"\s--hash\b[=\s]*(\w*):?(\w*)", line):
                if not digest:
                    raise InputError(f"{where}: a hash is cut short, or not written as --hash=sha256:DIGEST")
                if kind != "sha256" and not self.lenient:
                    raise InputError(f"{where}: envfix checks sha256 hashes only, not {kind}")
                if added:
                    self.hashes.setdefault(added.name, set()).add(digest.lower())

    def add(
        self, text: str, where: str, *, as_constraint: bool = False, beside: Path | None = None, editable: bool = False
    ) -> Requirement | None:
        """Take a requirement, an address or a path. `beside` is the folder of the file that it stands in."""
        follows = self.follows_folders and not as_constraint
        local = re.fullmatch(r"[\w.-]+(\[[^]]*\])?\s*@\s*((?:file:|\.)[^\s;]*)(.*)", text) if follows else None
        if local and os.path.isdir(_local_path(local[2])):
            text = f"{local[2]}{local[1] or ''}{local[3]}"
        if (self.lenient or follows) and _LOCATION.match(text):
            location, _, marker = re.sub(r";\s*(?=[(\"']|\w+_\w+)", " ; ", text, count=1).partition(" ; ")
            location, extras = split_extras(location.rstrip())
            egg, wheel = re.search(r"[#&]egg=([\w.-]*\w)", location), wheel_named(location)
            name = wheel[0] if wheel else egg[1] if egg else None
            is_local = location.startswith("file:") or not re.match(r"[a-z][a-z+]*:|git@", location)
            paths = (Path(_local_path(location)), (beside or Path()) / _local_path(location))
            if follows and is_local and not re.search(r"\.(whl|zip|gz)(#|$)", location):
                self.folder_lines.append(FolderLine(paths, extras, editable, marker, where))
                return None
            if name is None:
                if self.lenient:
                    self.unread.append((location, where))
                else:
                    self.nameless.append((location, marker, where))
                return None
            if is_local and not self.lenient and "://" not in location:
                location = next(filter(os.path.exists, paths), paths[0]).absolute().as_uri()
            text = f"{name}[{','.join(extras)}] @ {'' if '://' in location else 'file:'}{location.replace(' ', '%20')}"
            if marker:
                text += f" ; {marker}"
        elif self.lenient and re.search(r"\$[{(\w]|`", text.partition("@")[0]):
            self.unread.append((text, where))
            return None
        return self.keep(parse(text, where), where, as_constraint=as_constraint)

    def keep(self, requirement: Requirement, where: str, *, as_constraint: bool = False) -> Requirement:
        (self.constraints if as_constraint else self.required).append(requirement)
        if requirement.specifier or requirement.url or requirement.name not in self.places:
            self.places[requirement.name] = where
        return requirement

    def allows_python(self, version: Version) -> bool:
        """Whether the projects allow this Python. A series such as 3.11 stands for any of its releases."""
        releases = [str(version)] if len(version.release) > 2 else [f"{version}.{micro}" for micro in range(100)]
        return self.requires_python is None or any(self.requires_python.filter(releases, prereleases=True))

    def obey(self, line: str, folder: Path, where: str, as_constraints: bool = False, depth: int = 0) -> None:
        match = re.fullmatch(r"(--[\w-]+|-\w)[\s=]*(.*)", line)
        option, value = (_SHORT.get(match[1], match[1]), match[2]) if match else (line, "")
        if self.lenient and option in _NO_BEARING:
            return
        if value[:1] in ("'", '"') and value[-1] == value[0]:
            value = value[1:-1]
        if not value and option not in _FLAGS:
            raise InputError(f"{where}: {option} lacks its value, or is no option that envfix knows")
        value, surplus = _parted(option, value)
        if re.match(r"-[rcife]", surplus):
            self.obey(surplus[:2] + " " + surplus[2:].partition(" ")[0], folder, where, as_constraints, depth)
        elif surplus[:1].isalnum() and self.lenient:
            self.unread.append((surplus, where))
        elif surplus[:1].isalnum():
            raise InputError(
                f"{where}: pip ignores {excerpt(surplus, 60)!r} on the line of {option}",
                "give each option and each requirement a line of its own",
            )
        if option in ("--requirement", "--constraint"):
            if self.lenient and ("://" in value or "${" in value):
                self.unread.append((f"{option} {value}", where))
                return
            path = folder / value if os.path.exists(folder / value) else folder / value.replace("\\", "/")
            if not os.path.exists(path):
                raise InputError(f"{where}: cannot read the requirements file {without_credentials(str(path))}")
            self.read(path, as_constraints=as_constraints or option == "--constraint", depth=depth + 1)
        elif (self.lenient or self.follows_folders) and option == "--editable":
            location = value if _LOCATION.match(value) or "@" in value else f"./{value}"
            self.add(location, where, beside=folder, editable=True)
        elif self.lenient and option == "--torch-backend":
            self.torch_backend = value
        elif self.lenient and option == "--index-strategy":
            self.installer = "pip" if value == "unsafe-best-match" else self.installer
        elif option == "--index-url":
            self.index_url = value
        elif option == "--extra-index-url":
            self.extra_index_urls.append(value)
        elif option == "--find-links":
            self.find_links.append(value if "://" in value else str(folder / value))
        elif option == "--trusted-host":
            self.trusted_hosts.append(value)
        elif option in ("--only-binary", "--no-binary"):
            (self.only_binary if option == "--only-binary" else self.no_binary).extend(value.split(","))
        elif option in _FLAGS:
            self.flags.add(option)
        else:
            raise InputError(f"{where}: envfix does not take {option}", "remove the line, and install that yourself")


def is_condas(path: PathLike, text: str) -> bool:
    """Whether it is YAML, or a list that conda exported or that pins builds as `name=1.2=build`."""
    signs = r"^(dependencies:|environments:|@EXPLICIT|# \$ conda create|[\w.-]+=[\w.]+=\w+$)"
    return Path(path).suffix.lower() in (".yml", ".yaml") or re.search(signs, text, re.M) is not None


def is_project(path: Path) -> bool:
    return path.suffix.lower() == ".toml" or path.name in _PROJECT_NAMES or os.path.isdir(path)


def split_extras(location: str) -> tuple[str, tuple[str, ...]]:
    """Part `.[a, b]` into the path and the extras."""
    path, bracket, rest = location.rpartition("[")
    if path.strip() and bracket and re.fullmatch(r"[\w\s,.\"'-]*\]", rest):
        return path.rstrip(), tuple(re.findall(r"[\w.-]+", rest))
    return location, ()


def _local_path(location: str) -> str:
    if not location.startswith("file:"):
        return os.path.expanduser(location.partition("#egg=")[0])
    return unquote(re.sub(r"^file:(//)?", "", location.partition("#")[0]))


def _parted(option: str, value: str) -> tuple[str, str]:
    """The option's own value, and what follows it, as in `--pre torch`. A path may hold spaces."""
    if option in _FLAGS:
        return "", value
    one_word = option.endswith("-binary") or (option != "--editable" and re.match("https?://", value))
    gap = re.search(r"(?<=[^\s,])\s+(?=[^\s,])", value) if one_word else None
    return (value[: gap.start()], value[gap.end() :]) if gap else (value, "")


def parse(text: str, where: str = "") -> Requirement:
    try:
        requirement = Requirement(text)
        if any(len(clause.version) > _LONGEST_VERSION for clause in requirement.specifier):
            raise InvalidRequirement("its version is too long")
    except (ValueError, RecursionError) as error:
        place, reason = f"{where}: " if where else "", str(error).splitlines()[0]
        raise InputError(
            f"{place}{excerpt(text, 200)!r} is not a requirement: {reason}",
            "write it like torch, torch==2.9.1 or name @ URL",
        ) from error
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def wheel_named(location: str) -> tuple[str, str] | None:
    """The package and version in a wheel's URL or path."""
    match = _WHEEL.fullmatch(re.split(r"[/\\]", unquote(re.split(r"[#?\[]", location)[0]))[-1])
    return (canonicalize_name(match[1]), match[2]) if match else None


def _logical_lines(text: str, variables: Mapping[str, str]) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, physical in enumerate([*as_typed(text).split("\n"), ""], 1):
        line = re.split(r"(?:^|\s)#", physical, maxsplit=1)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                # `${NAME}` is pip's way of keeping a token out of the file.
                whole = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda name: variables.get(name[1]) or name[0], whole)
                yield number - len(parts) + 1, whole
            parts = []


def _project_dependencies(path: PathLike) -> list[str]:
    require_form(data := read_toml(path, "project file"), path)
    lines: list[str] | None = data.get("project", {}).get("dependencies")
    if lines is None:
        raise InputError(f"{path} has no list of dependencies under [project]")
    return lines
