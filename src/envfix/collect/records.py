"""The code in one site folder, against each package's RECORD.

Every module of the GPU stack is looked at. Of another package only the libraries and top-level modules are, unless one
of those is lost. Sizes decide, and files are hashed only where there is already a doubt.
"""

import os
import re
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

from envfix.collect.torch import version_in_folder
from envfix.formats.distinfo import RecordEntry, RecordError, code_entries, has_digest, is_library, record_text
from envfix.matrix.files import role_of
from envfix.matrix.store import Matrix
from envfix.model.files import GPU_STACK, Damage, Overwrite
from envfix.model.packages import Package

State = Literal["intact", "missing", "broken", "changed"]
# What images strip, and what is not installed into the site folder.
_NOT_AUDITED = re.compile(r"/(?:(?:tests?|docs?|examples?|benchmarks?|\.\.|[^/]*\.data)/|(?:test_[^/]*|conftest)\.py$)")
_MODULES_KEPT = 8


@dataclass
class _Record:
    package: Package
    entries: list[RecordEntry]
    state: Literal["sound", "absent", "corrupt"] = "sound"


def audit_folder(packages: Sequence[Package], audited: Sequence[Package], matrix: Matrix) -> Iterator[Damage]:
    """`audited` are some of `packages`, which share one folder; the others may explain what a file holds."""
    counts = Counter(package.name for package in packages)
    thorough = {name for name, count in counts.items() if count > 1 or GPU_STACK.match(name)}
    records = {one.source: _read(one, every=one.name in thorough) for one in packages}
    owners: dict[str, list[tuple[Package, RecordEntry]]] = {}
    for record in records.values():
        for entry in record.entries:
            owners.setdefault(entry.path, []).append((record.package, entry))
    for package in audited:
        record = records[package.source]
        faults = _faults(record, owners, matrix, hashing=counts[package.name] > 1)
        lost = (path for path, fault in faults.items() if fault in ("missing", "broken"))
        taken = package.name in thorough and any(isinstance(fault, Package) for fault in faults.values())
        if taken or any(role_of(matrix, path) != "dispensable" for path in lost):
            # A reinstall may follow, so every edit has to be known.
            record = _read(package, every=True)
            faults = _faults(record, owners, matrix, hashing=True)
        if faults or record.state != "sound":
            yield _damage(record, faults)


def share_intact(package: Package) -> float:
    """How well the files bear out this metadata, to tell which of several for one name is the true one."""
    entries = _read(package, every=True).entries
    if not entries:
        # An egg-info lists nothing, and is believed unless a RECORD fits the files all but perfectly.
        return 0.95 if package.metadata.endswith(".egg-info") else 0.0
    return sum(_state(package.location, entry, hashing=True) == "intact" for entry in entries) / len(entries)


def _read(package: Package, *, every: bool) -> _Record:
    try:
        entries = code_entries(record_text(package.source), every=every)
    except RecordError:
        return _Record(package, [], "corrupt")
    except OSError:
        return _Record(package, [], "absent")
    return _Record(package, [entry for entry in entries if not _NOT_AUDITED.search(f"/{entry.path}")])


def _faults(
    record: _Record, owners: Mapping[str, Sequence[tuple[Package, RecordEntry]]], matrix: Matrix, *, hashing: bool
) -> dict[str, State | Package]:
    """For each file that is not as recorded: its state, or the package whose file it is now."""
    faults: dict[str, State | Package] = {}
    folder, stack = record.package.location, bool(GPU_STACK.match(record.package.name))
    for entry in record.entries:
        rivals = [(other, claim) for other, claim in owners.get(entry.path, ()) if claim.digest != entry.digest]
        library = is_library(entry.path)
        doubt = any(claim.size == entry.size for _, claim in rivals) or (hashing and not library)
        # After a crash, a file can have its size and hold only zeros.
        doubt = doubt or (stack and library and not _is_whole_library(f"{folder}/{entry.path}"))
        state = _state(folder, entry, hashing=doubt)
        if state != "intact" and (library or entry.path.endswith(".py") or role_of(matrix, entry.path) == "program"):
            holders = (other for other, claim in rivals if _state(folder, claim, hashing=doubt) == "intact")
            faults[entry.path] = next(holders, state)
    return faults


def _state(folder: str, entry: RecordEntry, *, hashing: bool) -> State:
    path = f"{folder}/{entry.path}"
    try:
        size = os.stat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        # A folder imports without its empty __init__.py, and some images keep only bytecode.
        return "intact" if entry.size == 0 or os.path.exists(f"{path}c") else "missing"
    except (OSError, ValueError):
        return "intact"
    if entry.size in (None, size) and not (hashing and has_digest(path, entry.digest) is False):
        return "intact"
    if is_library(path):
        return "changed" if _is_whole_library(path) else "broken"
    # Emptying a module is a way to switch it off, except for the one that is the package.
    return "broken" if size == 0 and re.fullmatch(r"\w+/__init__\.py", entry.path) else "changed"


def _is_whole_library(path: str) -> bool:
    """An ELF file ends with its section headers. One that cannot be read gets the benefit of the doubt."""
    try:
        with open(path, "rb") as file:
            header, size = file.read(64), os.fstat(file.fileno()).st_size
    except (OSError, ValueError):
        return True
    if len(header) < 64 or not header.startswith(b"\x7fELF"):
        return False
    offset, length, count = struct.unpack_from("<Q10xHH", header, 40)
    return header[4:6] != b"\x02\x01" or offset + length * count <= size


def _damage(record: _Record, faults: Mapping[str, State | Package]) -> Damage:
    def having(state: State | Package) -> list[str]:
        return [path for path, fault in faults.items() if fault == state]

    package, missing, broken, changed = record.package, having("missing"), having("broken"), having("changed")
    code = [entry.path for entry in record.entries if entry.size != 0 and "/bin/" not in entry.path]
    holders = {fault.source: fault for fault in faults.values() if isinstance(fault, Package)}
    return Damage(
        package.name,
        package.location,
        _shortened(missing),
        _shortened(broken),
        lost=len(missing) + len(broken),
        gone=bool(missing) and {*missing} >= {*code},
        changed=_shortened(changed),
        release=_other_release(package) if any(map(is_library, changed)) else None,
        overwritten=tuple(Overwrite(holder.name, _shortened(having(holder))) for holder in holders.values()),
        record=record.state,
    )


def _other_release(package: Package) -> Version | None:
    stated = version_in_folder(f"{package.location}/{package.name}") if GPU_STACK.match(package.name) else None
    return stated if stated and package.release and stated.release != package.release.release else None


def _shortened(paths: Sequence[str]) -> tuple[str, ...]:
    """Every library and program, and the modules nearest the top."""
    modules = sorted((path for path in paths if path.endswith(".py")), key=lambda path: (path.count("/"), len(path)))
    return (*(path for path in paths if not path.endswith(".py")), *modules[:_MODULES_KEPT])
