"""Requirements as people write them: on the command line, in requirements.txt or in pyproject.toml."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envfix.formats.textfile import read_text
from envfix.formats.toml import read_toml
from envfix.model.errors import InputError
from envfix.model.request import PathLike
from envfix.model.text import without_colour

NESTING_LIMIT = 20
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-i": "--index-url", "-f": "--find-links", "-e": "--editable"}
_FLAGS = ("--pre", "--no-index", "--require-hashes", "--prefer-binary")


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

    def read(self, path: PathLike, *, as_constraints: bool = False, depth: int = 0) -> None:
        if depth > NESTING_LIMIT:
            raise InputError(
                f"{path} is nested more than {NESTING_LIMIT} files deep", "do two files include each other?"
            )
        target = self.constraints if as_constraints else self.required
        if Path(path).suffix == ".toml":
            target += _project_dependencies(path)
            return
        for number, line in _logical_lines(read_text(path, "requirements file")):
            where = f"{path}, line {number}"
            if line.startswith("-"):
                self._obey(line, Path(path).parent, where, as_constraints, depth)
            else:
                target.append(parse(re.split(r"\s+--(?:hash|config-settings)\b", line)[0], where))
                for kind, digest in re.findall(r"\s--hash[=\s]+(\w+):(\w+)", line):
                    if kind != "sha256":
                        raise InputError(f"{where}: envfix checks sha256 hashes only, not {kind}")
                    self.hashes.setdefault(target[-1].name, set()).add(digest.lower())

    def _obey(self, line: str, folder: Path, where: str, as_constraints: bool, depth: int) -> None:
        match = re.fullmatch(r"(--[\w-]+|-\w)[\s=]*(.*)", line)
        option, value = (_SHORT.get(match[1], match[1]), match[2]) if match else (line, "")
        if value[:1] in ("'", '"') and value[-1] == value[0]:
            value = value[1:-1]
        if not value and option not in _FLAGS:
            raise InputError(f"{where}: {option} lacks its value, or is no option that envfix knows")
        if option in ("--requirement", "--constraint"):
            self.read(folder / value, as_constraints=as_constraints or option == "--constraint", depth=depth + 1)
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


def parse(text: str, where: str = "") -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        place, reason = f"{where}: " if where else "", str(error).splitlines()[0]
        raise InputError(
            f"{place}{text[:200]!r} is not a requirement: {reason}", "write it like torch, torch==2.9.1 or name @ URL"
        ) from error
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, physical in enumerate([*without_colour(text).replace("\xa0", " ").split("\n"), ""], 1):
        line = re.split(r"(?:^|\s)#", physical, maxsplit=1)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, re.sub(r"\$\{([A-Z0-9_]+)\}", _expanded, whole)
            parts = []


def _expanded(variable: re.Match[str]) -> str:
    """pip's way of keeping a token out of the file."""
    return os.environ.get(variable[1]) or variable[0]


def _project_dependencies(path: PathLike) -> list[Requirement]:
    project = read_toml(path, "project file").get("project")
    lines = project.get("dependencies") if isinstance(project, dict) else None
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise InputError(f"{path} has no list of dependencies under [project]")
    return [parse(line, str(path)) for line in lines]
