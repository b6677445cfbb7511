"""Packages that ship one binary for each torch or CUDA, and load the one that fits, or none."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from envfix.collect.good_imports import has_imported, remember_import
from envfix.model.imports import ImportResult
from envfix.model.libraries import Addon
from envfix.model.packages import Torch
from envfix.model.snapshot import Snapshot

_TAG = re.compile(r"[-_.]?(?<![a-z])(torch|pt|cuda|cu)[-_]?(\d+(?:[._]\d+)?)x?")
_IMPORT_TIMEOUT = 60.0


def numberless(path: str) -> str:
    """The same for libbitsandbytes_cuda124.so and its like, of which only one has to load."""
    return re.sub(r"\d+", "", path)


class Alternatives:
    """The binaries of one package, with what their paths below `root` say that they are built for."""

    def __init__(self, paths: Collection[str], root: str, torch: Torch | None) -> None:
        self._torch = torch
        self._names = {path: path.removeprefix(root) for path in paths}
        self._families: dict[str, list[str]] = {}
        for path in paths:
            self._families.setdefault(self._family(path), []).append(path)

    def passed_over(self) -> set[str]:
        """The files that have a sibling whose name is for this very torch or CUDA."""
        skipped: set[str] = set()
        for family in self._families.values():
            if fitting := set(filter(self._is_named_for_this_torch, family)):
                skipped |= set(family) - fitting
        return skipped

    def may_be_left_alone(self, path: str) -> bool:
        """Whether it is one of several builds, or named for another, so that only the package's code can tell."""
        if path not in self._names:
            return False
        is_one_of_several = len(self._families[self._family(path)]) > 1
        return not self._is_named_for_this_torch(path) and (is_one_of_several or bool(_TAG.search(self._names[path])))

    def _family(self, path: str) -> str:
        """The same for `hook.so`, `hook_cu12.so` and `cu13/hook.so`."""
        return re.sub("/+", "/", numberless(_TAG.sub("", self._names[path])))

    def _is_named_for_this_torch(self, path: str) -> bool:
        tags = _TAG.findall(self._names[path])
        return bool(tags) and all(re.sub(r"\D", "", number) in self._spellings(kind) for kind, number in tags)

    def _spellings(self, kind: str) -> set[str]:
        """How a file's name gives this torch's release, or its CUDA's: 2 and 29, or 12 and 128."""
        if self._torch is None:
            return set()
        version = self._torch.version if kind in ("torch", "pt") else self._torch.cuda
        if version is None:
            return set()
        return {f"{version.major}", f"{version.major}{version.minor}", f"{version.major}{version.minor}{version.micro}"}


def with_addons_imported(env: Snapshot, environ: Mapping[str, str]) -> Snapshot:
    """Import, each in a child, the add-ons whose files do not tell whether they would load a faulty binary.

    That costs an import of torch, and healthy environments have such add-ons, so a success is remembered.
    """
    if env.linking is None:
        return env
    suspects = {addon.name: addon for addon in env.linking.addons if addon.chooses_binary}
    known_good = [name for name, addon in suspects.items() if has_imported(name, env, addon.faults)]
    imports: dict[str, bool | None] = dict.fromkeys(known_good, True)
    if untried := [name for name in suspects if name not in imports]:
        from envfix.probes.importing import import_packages

        for name, result in import_packages(env, untried, environ=environ, timeout=_IMPORT_TIMEOUT).items():
            imports[name] = _imports(suspects[name], result)
            if imports[name]:
                remember_import(name, env, suspects[name].faults)
    addons = tuple(replace(addon, imports=imports.get(addon.name)) for addon in env.linking.addons)
    return replace(env, linking=replace(env.linking, addons=addons))


def _imports(addon: Addon, result: ImportResult) -> bool | None:
    """None where the import did not get as far as the choice of a binary."""
    if result.status in ("passed", "crashed"):
        return result.status == "passed"
    in_the_loader = any(fault.library.soname in result.message for fault in addon.faults) or ".so" in result.message
    by_its_own_code = result.at_fault in ("", addon.name) and result.provider in ("", addon.name) and not result.absent
    return False if result.status == "raised" and (in_the_loader or by_its_own_code) else None
