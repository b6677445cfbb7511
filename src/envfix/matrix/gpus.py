"""GPU names and PCI ids to compute capabilities, for when no driver can be asked."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass

from envfix.matrix.cuda import Toolkit, generation
from envfix.matrix.store import Matrix, Row
from envfix.model.arch import Arch, Capability
from envfix.model.errors import InputError
from envfix.model.machine import Gpu
from envfix.model.text import listed

_BRANDS = {"nvidia", "geforce", "tesla"}


@dataclass(frozen=True, kw_only=True)
class GpuNames(Row):
    FILE, TABLE, KEY = "gpus", "gpus", ("capability", "checked", "src")
    capability: Capability
    names: Mapping[str, str]


def _words(name: str) -> tuple[str, ...]:
    name = re.sub(r"\b(rtx|gtx)(?=a?\d)", r"\1 ", name.lower().removesuffix(" with max-q design"))
    name = re.sub(r"(?<=\d)(?=ti\b|super\b)", " ", name)
    return tuple(word for word in re.findall(r"[a-z0-9]+", name) if word not in _BRANDS)


def _by_words(matrix: Matrix) -> dict[tuple[str, ...], Gpu]:
    return {_words(name): Gpu(name, row.capability) for row in matrix.rows(GpuNames) for name in row.names}


def _holds(words: tuple[str, ...], part: tuple[str, ...]) -> bool:
    return any(words[start : start + len(part)] == part for start in range(len(words)))


def candidates(matrix: Matrix, name: str) -> list[Gpu]:
    """The products that a name can mean: itself, those it abbreviates, or the one it adds a size or a socket to."""
    known, words = matrix.derived(_by_words), _words(name)
    if words in known:
        return [known[words]]
    while words:
        if found := [gpu for full, gpu in known.items() if _holds(full, words)]:
            return found
        if not re.fullmatch(r"\d+gb?|(sxm|hbm|nvl)\d*e?|pcie|dgxs|ac|\d+[abcq]", words[-1]):
            break
        words = words[:-1]
    return []


def capability_of(matrix: Matrix, name: str) -> Capability | None:
    found = {gpu.capability for gpu in candidates(matrix, name)}
    return found.pop() if len(found) == 1 else None


def gpu_by_pci_id(matrix: Matrix, device_id: str) -> Gpu | None:
    rows = matrix.rows(GpuNames)
    wanted = device_id.upper()
    return next((Gpu(name, r.capability) for r in rows for name, ids in r.names.items() if wanted in ids.split()), None)


def parse_gpu(matrix: Matrix, text: str) -> Gpu:
    """Read what a user typed after `--gpu`."""
    if re.match(r"sm_?\d|compute_|\d{1,2}\.\d|\d{2,3}[af]?$", text.lower()):
        return _gpu_by_arch(matrix, text)
    if capability := capability_of(matrix, text):
        return Gpu(text, capability)
    if found := candidates(matrix, text):
        examples = list({gpu.capability: str(gpu) for gpu in found}.values())
        raise InputError(f"the GPU name {text!r} is ambiguous", f"it could be {listed(examples)}; give the full name")
    spellings = {" ".join(words): gpu.name for words, gpu in matrix.derived(_by_words).items()}
    spellings |= {name.split()[0]: name.split()[0].upper() for name in spellings if re.match(r"[a-z]{1,2}\d", name)}
    close = difflib.get_close_matches(" ".join(_words(text)), spellings, n=3, cutoff=0.6)
    guess = f"did you mean {' or '.join(spellings[name] for name in close)}? " if close else ""
    raise InputError(f"unknown GPU name {text!r}", f"{guess}An architecture such as sm_90 or 9.0 works too")


def _gpu_by_arch(matrix: Matrix, text: str) -> Gpu:
    try:
        arch = Arch.parse(text)
    except ValueError as error:
        raise InputError(str(error)) from error
    targets = {target for row in matrix.rows(Toolkit) for target in row.sm.archs}
    newer_than_matrix = arch.capability > max(targets).capability
    known = Arch(arch.capability, arch.suffix) in targets or (not arch.suffix and generation(matrix, arch.capability))
    if not known and not newer_than_matrix:
        raise InputError(f"no CUDA toolkit knows the architecture {text!r}", "give a GPU's name, such as A100")
    return Gpu(arch.capability.sm, arch.capability)
