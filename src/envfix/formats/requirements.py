"""Requirements as people write them: on the command line, in requirements.txt or in pyproject.toml."""

import re
import shlex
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
_HARMLESS = {"--pre", "--prefer-binary", "--require-hashes", "--trusted-host", "--only-binary", "--no-binary"}


@dataclass
class Requirements:
    required: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    index_url: str | None = None
    extra_index_urls: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)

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

    def _obey(self, line: str, folder: Path, where: str, as_constraints: bool, depth: int) -> None:
        match = re.fullmatch(r"(--[\w-]+|-\w)[\s=]*(.*)", line)
        option, value = (_SHORT.get(match[1], match[1]), match[2]) if match else (line, "")
        if value[:1] in ("'", '"') and value[-1] == value[0]:
            value = shlex.split(value)[0]
        if option in ("--requirement", "--constraint"):
            self.read(folder / value, as_constraints=as_constraints or option == "--constraint", depth=depth + 1)
        elif option == "--index-url":
            self.index_url = value
        elif option == "--extra-index-url":
            self.extra_index_urls.append(value)
        elif option == "--find-links":
            self.find_links.append(value if "://" in value else str(folder / value))
        elif option not in _HARMLESS:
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
                yield number - len(parts) + 1, whole
            parts = []


def _project_dependencies(path: PathLike) -> list[Requirement]:
    project = read_toml(path, "project file").get("project")
    lines = project.get("dependencies") if isinstance(project, dict) else None
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise InputError(f"{path} has no list of dependencies under [project]")
    return [parse(line, str(path)) for line in lines]
