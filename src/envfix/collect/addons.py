"""The packages whose binaries link to torch or hold CUDA code, and whether those would load."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from packaging.version import Version

from envfix.collect.alternatives import Alternatives, numberless
from envfix.collect.binaries import TAGGED, source_of
from envfix.collect.forked_work import ForkedWork
from envfix.collect.linkage import TORCH_SYMBOL, Linkage
from envfix.collect.loader import Found, Process
from envfix.collect.reading import Reading
from envfix.formats.elf import Elf, ElfError, NotElfError
from envfix.formats.fatbin import SECTION, gpu_code
from envfix.matrix.addons import is_idle
from envfix.model.arch import Arch
from envfix.model.gpu_wheels import is_cuda_library
from envfix.model.libraries import CUDA_LIBRARY, LIBCUDA, TORCH_LIBRARY, Addon, LinkFault, cuda_major
from envfix.model.packages import Package
from envfix.model.versions import parse_version

_SMALLEST_WITH_RUNTIME = 400_000  # nvcc links cudart in by default
_LOADS_BY_HAND = re.compile(rb"CDLL\(|LoadLibrary\(|load_nvidia_dynamic_lib")
_MOST_SOURCES = 3000
_MOST_FORKS = 5


@contextmanager
def reading_addons(reading: Reading, linkage: Linkage) -> Iterator[Callable[[], list[Addon]]]:
    """Start reading the add-ons in a few forks, and give the function that waits for the result."""
    libraries = linkage.binaries.of
    names = sorted(libraries, key=lambda name: -len(libraries[name]))

    count = min(_MOST_FORKS, max(2, len(os.sched_getaffinity(0)) // 2))

    def share(start: int) -> ForkedWork[list[Addon]]:
        return ForkedWork(lambda: list(_addons_among(names[start::count], reading, linkage)))

    def result() -> list[Addon]:
        found = {addon.name: addon for fork in forks for addon in fork.result()}
        return [found[name] for name in libraries if name in found]

    with ExitStack() as stack:
        forks = [stack.enter_context(share(start)) for start in range(count)]
        yield result


def _addons_among(names: list[str], reading: Reading, linkage: Linkage) -> Iterator[Addon]:
    for name in names:
        package, paths = reading.env.installed[name], linkage.binaries.of[name]
        if is_idle(reading.matrix, name, reading.env.torch):
            continue
        files = {} if is_cuda_library(name) else dict(_loadable_files(paths, linkage.process, reading.python.abi))
        chosen = [path for path, elf in files.items() if isinstance(elf, ElfError) or _uses_gpu_stack(elf)]
        addon = _AddonReader(reading, linkage, package, files, chosen).addon() if chosen else Addon(name)
        if name == "deepspeed":
            addon = _with_recorded_build(addon, package)
        if chosen or addon.built_for_torch:
            yield addon


def _loadable_files(paths: list[str], process: Process, abi: str) -> Iterator[tuple[str, Elf | ElfError]]:
    """Leave out the copies that auditwheel adds, files for other Pythons and platforms, and linker scripts."""
    program = process.disk.program
    for path in paths:
        tag = TAGGED.search(path)
        for_other_python = tag and tag[2] and f"cp{tag[2]}" != abi
        if for_other_python or os.path.dirname(path).endswith(".libs"):
            continue
        elf = process.disk.read(path)
        for_other_processor = isinstance(elf, Elf) and program and elf.machine != program.machine
        is_linker_script = isinstance(elf, NotElfError) and not tag
        if elf and not for_other_processor and not is_linker_script:
            yield path, elf


def _links_torch(elf: Elf | ElfError) -> bool:
    return isinstance(elf, Elf) and any(map(TORCH_LIBRARY.match, elf.needed))


def _uses_gpu_stack(elf: Elf) -> bool:
    linked = _links_torch(elf) or LIBCUDA in elf.needed or any(map(CUDA_LIBRARY.match, elf.needed))
    return linked or (elf.size > _SMALLEST_WITH_RUNTIME and SECTION in elf.sections)


class _AddonReader:
    """One package's binaries, opened in a process that has imported torch."""

    def __init__(
        self, reading: Reading, linkage: Linkage, package: Package, files: dict[str, Elf | ElfError], chosen: list[str]
    ) -> None:
        self._alternatives = Alternatives(chosen, package.location, reading.env.torch)
        unused = self._alternatives.passed_over()
        files = {path: elf for path, elf in files.items() if path not in unused}
        chosen = [path for path in chosen if path not in unused]
        self._reading, self._linkage, self._package, self._files = reading, linkage, package, files
        self._links_torch = any(_links_torch(files[path]) for path in chosen)
        self._process = linkage.process.fork()
        torch = reading.env.torch
        for name in {name for elf in files.values() if isinstance(elf, Elf) for name in elf.needed}:
            if torch and TORCH_LIBRARY.match(name) and name not in self._process.names:
                self._process.open(f"{torch.path}/lib/{name}")
        self._opened = [found for path in chosen if (found := self._process.open(path))]

    def addon(self) -> Addon:
        faults = {found.path: self._faults(found) for found in self._opened}
        archs: list[tuple[Arch, ...] | None] = []
        glibc: dict[str, list[Version]] = {}
        for found in self._opened:
            try:
                if isinstance(found.elf, Elf):
                    archs.append(gpu_code(found.elf))
                    glibc.setdefault(numberless(found.path), []).append(_glibc(found.elf))
            except ElfError as error:
                faults[found.path] = [LinkFault("corrupt", "", self._linkage.describe(found), (str(error),))]
        working = {numberless(path) for path in self._files if not faults.get(path)}
        unloadable = [path for path in faults if numberless(path) not in working]
        broken = tuple(fault for path in unloadable for fault in faults[path])
        peers = [path for path, elf in self._files.items() if _links_torch(elf) or not self._links_torch]
        return Addon(
            self._package.name,
            self._links_torch,
            tuple(dict.fromkeys(broken))[:8],
            partly=bool(broken) and any(self._stands_alone(path, faults) for path in peers),
            cxx11_abi=self._abi() if broken else None,
            glibc=max(map(min, glibc.values()), default=None),
            archs=None if None in archs else tuple(sorted({arch for some in archs for arch in some or ()})),
            source=source_of(self._package) if self._package.origin != "index" else None,
            chooses_binary=bool(broken) and all(map(self._alternatives.may_be_left_alone, unloadable)),
        )

    def _stands_alone(self, path: str, faults: dict[str, list[LinkFault]]) -> bool:
        """Whether this file loads, and needs none of the package's files that do not."""
        elf = self._files[path]
        if not isinstance(elf, Elf) or faults.get(path):
            return False
        broken = {os.path.basename(other) for other in faults if faults[other]}
        return broken.isdisjoint(elf.needed)

    def _faults(self, found: Found) -> list[LinkFault]:
        """The faults of one file that are certain to keep it from loading."""
        with_torch = _links_torch(found.elf)
        faults = self._linkage.faults_of(found, self._process, symbols=with_torch)
        own = {os.path.basename(path) for path in self._linkage.binaries.of[self._package.name]}
        missing = [
            fault for fault in faults if fault.kind == "missing" and fault.library.soname not in self._process.names
        ]
        certain = [
            fault
            for fault in missing
            if fault.library.soname not in own and self._cannot_do_without(fault.library.soname, with_torch)
        ]
        # What is absent may have had the symbols, and so may torch's own libraries while they fail to load.
        symbols_are_known = not missing and self._process.disk.knows_system and self._torch_loads()
        kinds = ("corrupt", "symbol") if symbols_are_known else ("corrupt",)
        certain += [fault for fault in faults if fault.kind in kinds]
        for fault in faults:
            if fault.kind == "version" and (self._reading.on_target or not fault.library.from_system):
                certain.append(fault)
        return certain

    def _torch_loads(self) -> bool:
        return not any(fault.kind in ("missing", "corrupt") for fault in self._linkage.faults)

    def _cannot_do_without(self, soname: str, with_torch: bool) -> bool:
        """Only CUDA's and torch's libraries count: others, such as FFmpeg, serve features that are optional."""
        torch = self._reading.env.torch
        if torch is None or any(fault.library.soname == soname for fault in self._linkage.faults):
            return False
        if TORCH_LIBRARY.match(soname):
            return torch.backend == "cpu" and "cuda" in soname
        other_major = torch.cuda is not None and cuda_major(soname) not in (None, torch.cuda.major)
        needed_here = with_torch and CUDA_LIBRARY.match(soname)
        if not other_major and not needed_here:
            return False
        return not (self._has_copy_elsewhere(soname) and self._loads_by_hand())

    def _has_copy_elsewhere(self, soname: str) -> bool:
        """Whether a wheel or a CUDA toolkit holds the library, although the loader does not look there."""
        if self._linkage.binaries.named(soname):
            return True
        homes = [self._reading.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
        toolkits = [*(glob.escape(home) for home in homes if home), "/usr/local/cuda*"]
        return any(glob.glob(f"{toolkit}/lib*/{glob.escape(soname)}") for toolkit in toolkits)

    def _loads_by_hand(self) -> bool:
        """Whether its Python code opens libraries itself, and so may find a copy that the loader would not."""
        if any(line.startswith(("nvidia-", "cuda-")) for line in self._package.requires or ()):
            return True
        inside = {os.path.relpath(path, self._package.location).partition("/")[0] for path in self._files}
        for name in inside - {".."}:
            sources = glob.iglob(f"{glob.escape(f'{self._package.location}/{name}')}/**/*.py", recursive=True)
            for _, path in zip(range(_MOST_SOURCES), sources, strict=False):
                with suppress(OSError), open(path, "rb") as file:
                    if _LOADS_BY_HAND.search(file.read()):
                        return True
        return False

    def _abi(self) -> bool | None:
        """Whether it uses the C++11 ABI, judged by the string types in its calls to torch."""
        with suppress(ElfError):
            elfs = [found.elf for found in self._opened if isinstance(found.elf, Elf)]
            names = [symbol.name for elf in elfs for symbol in elf.imports if TORCH_SYMBOL.match(symbol.name)]
            if any(b"__cxx11" in name or b"B5cxx11" in name for name in names):
                return True
            if any(re.search(rb"(RK|[Ecij])Ss", name) for name in names):
                return False
        return None


def _glibc(elf: Elf) -> Version:
    """The oldest glibc that can load this file."""
    names = (name.removeprefix("GLIBC_") for _, name in elf.version_needs.values() if name.startswith("GLIBC_2"))
    return max(filter(None, map(parse_version, names)), default=Version("2"))


def _with_recorded_build(addon: Addon, package: Package) -> Addon:
    """DeepSpeed's prebuilt ops tie it to a torch, even where none of its binaries shows that."""
    from envfix.collect.toolchain import read_deepspeed_ops

    ops = read_deepspeed_ops(package.location)
    return replace(addon, links_torch=True, built_for_torch=ops.torch, built_for_cuda=ops.cuda) if ops else addon
