"""Signs in a package's files that it needs something which its metadata leaves out. An import must confirm each."""

import os
import re
from collections.abc import Iterator, Sequence

from envfix.collect.binaries import TAGGED, libraries_of
from envfix.collect.reading import Reading
from envfix.formats.binary import contents_of, mapped
from envfix.formats.distinfo import metadata_text
from envfix.matrix.needs import LostModule, OldAbi
from envfix.model.needs import Unmet
from envfix.model.packages import Package, parse_requirement, requirement_name

# Build tools have written later versions since 2025, when these breaks were long known.
_OLD_METADATA = re.compile(rb"Metadata-Version: (1\.|2\.[01]\s)")
_MOST_BINARIES = 4
_MOST_SOURCES = 12


def suspected_needs(reading: Reading) -> Iterator[Unmet]:
    lost = [row for row in reading.matrix.rows(LostModule) if not _is_provided(row, reading.python.sys_path)]
    for package in filter(_is_from_old_tools, reading.env.installed.values()):
        for row in reading.matrix.rows(OldAbi):
            if _uses_a_later_release(package, row, reading) and (path := _binary_with_old_abi(package, row)):
                yield _unmet(package, row.needs, path, f"is built for {row.called}", row.old.partition(".")[0])
        for path, source in _first_sources(package) if lost else ():
            for module in lost:
                if _imports(source, module.module.encode()):
                    yield _unmet(package, module.needs, path, f"imports {module.module}", module.module)


def _unmet(package: Package, requirement: str, path: str, sign: str, module: str) -> Unmet:
    name = requirement_name(requirement)
    return Unmet(package.name, name, requirement[len(name) :], path, sign=sign, module=module)


def _is_provided(row: LostModule, sys_path: Sequence[str]) -> bool:
    return any(os.path.isfile(f"{entry}/{folder}/__init__.py") for entry in sys_path for folder in row.provided_by)


def _is_from_old_tools(package: Package) -> bool:
    try:
        with open(f"{package.source}/METADATA", "rb", buffering=0) as file:
            return _OLD_METADATA.match(file.read(32)) is not None
    except OSError:
        return False


def _uses_a_later_release(package: Package, row: OldAbi, reading: Reading) -> bool:
    """Whether the package requires the library, of which a release beyond the old ABI is installed."""
    old = parse_requirement(row.needs)
    library = reading.env.installed.get(old.name) if old else None
    if old is None or library is None or library.satisfies(old):
        return False
    return any(line.lower().startswith(old.name) for line in package.requires or ())


def _binary_with_old_abi(package: Package, row: OldAbi) -> str | None:
    """A package's modules are built together, so the first that uses the library decides."""
    modules = sorted(filter(TAGGED.search, libraries_of(package)), key=lambda path: path.count("/"))
    for path in modules[:_MOST_BINARIES]:
        with mapped(path) as data:
            if data.find(row.new.encode(), 0) >= 0:
                return None
            if data.find(row.old.encode(), 0) >= 0:
                return path
    return None


def _first_sources(package: Package) -> Iterator[tuple[str, bytes]]:
    """Each top-level `__init__.py`, and the first modules beside it that it imports."""
    listed = metadata_text(package, "top_level.txt").split()
    for top in filter(str.isidentifier, listed):
        folder = f"{package.location}/{top}"
        source = contents_of(f"{folder}/__init__.py")
        yield f"{folder}/__init__.py", source
        names = re.findall(rf"\nfrom (?:{top})?\.(\w+) import", f"\n{source.decode(errors='replace')}")
        for name in list(dict.fromkeys(names))[:_MOST_SOURCES]:
            yield f"{folder}/{name}.py", contents_of(f"{folder}/{name}.py")


def _imports(source: bytes, module: bytes) -> bool:
    """Whether it does so outside any function, `try` or `if`."""
    statement = rb"""(?m)^(?:import |from |__import__\(["'])%s\b""" % re.escape(module)
    return module in source and re.search(statement, source) is not None
