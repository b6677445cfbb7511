"""GPU names and PCI ids to compute capabilities, for when no driver can be asked."""

import re
from collections.abc import Mapping

from envfix.matrix.cuda import Generation, Toolkit, generation
from envfix.matrix.store import Matrix, Row
from envfix.model.arch import Arch, Capability
from envfix.model.errors import InputError
from envfix.model.frozen import frozen_by_keyword
from envfix.model.machine import Gpu
from envfix.model.text import listed

_BRANDS = {"nvidia", "geforce", "tesla"}
_OTHER_MAKERS = re.compile(r"(amd|radeon|instinct|mi ?\d{2,3}|rx ?\d{4}|intel|gaudi|tpu)", re.I)
_COUNT = re.compile(r"^gpu:|^\d+ ?x ?|(:| ?x ?)\d{1,2}$")
"""As in `8xH100`, and Slurm's `gpu:h100:8`."""


@frozen_by_keyword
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


def short_names(matrix: Matrix) -> list[str]:
    """Names that `parse_gpu` takes and a shell need not quote: `H100`, `H100-NVL`, `RTX-4090`."""
    known = matrix.derived(_by_words)
    models = {words[:1] for words in known if re.match(r"[a-z]{1,2}\d", words[0])}
    names = ["-".join(words).upper() for words in known]
    return sorted({*names, *(model.upper() for (model,) in models if capability_of(matrix, model))})


def parse_gpu(matrix: Matrix, text: str) -> Gpu:
    """Read what a user typed after `--gpu`."""
    if re.match(r"sm_?\d|compute_|\d{1,2}\.\d|\d{2,3}[af]?$", text.lower()):
        return _gpu_by_arch(matrix, text)
    # A generation comes first: only the workstation cards have "Blackwell" in their names, and a B200 is not like them.
    rows = [row for row in matrix.rows(Generation) if _words(row.name)[:1] == _words(text)]
    capabilities = sorted({capability for row in rows for capability in row.capabilities})
    if len(capabilities) == 1:
        return Gpu(text, capabilities[0])
    if capabilities:
        hint = f"give the GPU's own name, or one of {', '.join(capability.sm for capability in capabilities)}"
        raise InputError(f"the GPU name {text!r} is ambiguous", hint)
    if capability := capability_of(matrix, text):
        return Gpu(text, capability)
    if found := candidates(matrix, text):
        examples = list({gpu.capability: str(gpu) for gpu in found}.values())
        raise InputError(f"the GPU name {text!r} is ambiguous", f"it could be {listed(examples)}; give the full name")
    raise InputError(f"unknown GPU name {text!r}", _hint(matrix, text))


def _hint(matrix: Matrix, text: str) -> str:
    from envfix.model.spelling import nearest

    if _OTHER_MAKERS.match(text):
        return "envfix knows NVIDIA's GPUs only"
    typed = re.sub(r"(?<=\d)o+", lambda match: "0" * len(match[0]), _COUNT.sub("", text.lower()))
    names = {name.replace("-", ""): name.replace("-", " ") for name in short_names(matrix)}
    typed = "".join(_words(typed)).upper()
    swapped = [name for name in names if name[:1] == typed[:1] and sorted(name) == sorted(typed)]
    longer = [name for name in names if len(typed) > 2 and name[:-1] == typed]
    close = [typed] if typed in names else (swapped or longer)[:3] or nearest(typed, names)
    other = "architecture such as sm_90 or 9.0 works too"
    return f"did you mean {' or '.join(names[name] for name in close)}? An {other}" if close else f"an {other}"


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
