"""Comparing what the files of two environments show: how packages were built, and which libraries load."""

import os
import re
from collections.abc import Iterable, Iterator

from envfix.comparing.side import Observation, Side, same_text, unknown_to
from envfix.model.diff import Difference
from envfix.model.files import Damage
from envfix.model.libraries import DRIVER_LIBRARIES, Library
from envfix.model.snapshot import Snapshot
from envfix.model.text import listed

# Many wheels ship such files by accident, and whichever is installed last wins.
_LITTER = re.compile(r"[^/]+\.py|(tests?|docs?|examples?|scripts|benchmarks?)/.*")


def build_differences(a: Side, b: Side) -> Iterator[Observation]:
    """Compare the builds of the packages that have the same version. Another version is another build anyway."""
    alike = {name for name, package in a.env.installed.items() if str(package) == str(b.env.installed.get(name))}
    in_a, in_b = dict(_build_facts(a.env)), dict(_build_facts(b.env))
    for (name, fact), left in in_a.items():
        right = in_b.get((name, fact))
        if name in alike and left and right and left != right:
            yield Difference("build", name, f"{fact} {left}", f"{fact} {right}")
    if a.env.files is None or b.env.files is None:
        yield unknown_to(a if a.env.files is None else b, "damaged files")
        return
    damage = [
        {found.package: _describe_damage(found) for found in files.damage} for files in (a.env.files, b.env.files)
    ]
    for name in sorted(alike):
        left, right = (found.get(name) or "files as installed" for found in damage)
        if left != right:
            yield Difference("build", name, left, right)


def _build_facts(env: Snapshot) -> Iterator[tuple[tuple[str, str], str | None]]:
    if env.torch:
        yield ("torch", "imports as"), str(env.torch)
        yield ("torch", "GPU code for"), _words(env.torch.archs)
        yield ("torch", "C++11 ABI"), _on_or_off(env.torch.cxx11_abi)
    for addon in env.linking.addons if env.linking else ():
        yield (addon.name, "GPU code for"), _words(addon.archs)
        yield (addon.name, "C++11 ABI"), _on_or_off(addon.cxx11_abi)
        yield (addon.name, "built for torch"), str(addon.built_for_torch or "")
    for build in env.linking.builds if env.linking else ():
        yield (build.name, "GPU code for"), _words(build.archs)
        yield (build.name, "built with CUDA"), str(build.cuda or "")


def _words(items: Iterable[object] | None) -> str:
    return " ".join(sorted(map(str, items or ())))


def _on_or_off(setting: bool | None) -> str | None:
    return {True: "on", False: "off", None: None}[setting]


def _describe_damage(damage: Damage) -> str:
    rewritten = [*damage.changed, *(path for overwrite in damage.overwritten for path in overwrite.paths)]
    changed = [path for path in rewritten if path == f"{damage.package}.py" or not _LITTER.fullmatch(path)]
    kinds = {"missing": list(damage.missing), "broken": list(damage.broken), "changed": changed}
    parts = [f"{listed(sorted(paths))} {kind}" for kind, paths in kinds.items() if paths]
    return "; ".join([*parts, f"built for {damage.built_for}"] if damage.built_for else parts)


def library_differences(a: Side, b: Side) -> Iterator[Observation]:
    if a.env.libraries is None or b.env.libraries is None:
        yield unknown_to(a if a.env.libraries is None else b, "loaded libraries")
        return
    in_a, in_b = _libraries(a.env), _libraries(b.env)
    for soname in sorted({*in_a, *in_b}):
        if soname in DRIVER_LIBRARIES and not a.env.origin == b.env.origin == "live":
            continue  # they are read only with the machine
        left, right = in_a.get(soname), in_b.get(soname)
        if not (left and right and _same_library(a, left, b, right)):
            yield Difference("library", soname, _describe_library(left), _describe_library(right))


def _libraries(env: Snapshot) -> dict[str, Library]:
    """The copy of each library that torch would load or, failing that, another user of CUDA."""
    of_others = [library for build in (env.linking.builds if env.linking else ()) for library in build.libraries]
    return {library.soname: library for library in (*of_others, *(env.libraries or ())) if library.path}


def _same_library(a: Side, left: Library, b: Side, right: Library) -> bool:
    if left.stub != right.stub or (left.version and right.version and left.version != right.version):
        return False
    if left.package or right.package:
        return left.package == right.package
    return same_text(a, os.path.normpath(left.path), b, os.path.normpath(right.path))


def _describe_library(library: Library | None) -> str | None:
    if library is None:
        return None
    return f"{library.version or ''} from {library.package or library.path}".strip()


def supplier_of(env: Snapshot, soname: str) -> str | None:
    """The package that the library loads from: "" if it does not load, None if it is no package's."""
    library = _libraries(env).get(soname)
    return library.package if library else ""
