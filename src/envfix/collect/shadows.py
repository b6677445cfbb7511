"""Folders that a variable puts ahead of the environment's own packages."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envfix.collect.reading import Reading
from envfix.collect.torch import read_torch
from envfix.model.files import Shadow

_NAMES_KEPT = 8


def read_shadows(reading: Reading) -> Iterator[Shadow]:
    env, python = reading.env, reading.python
    hidden: dict[str, dict[str, None]] = {}
    for package in env.packages or ():
        first = env.installed[package.name]
        if first.location != package.location and str(first) != str(package):
            hidden.setdefault(first.location, {})[package.name] = None
    listed = reading.environ.get("PYTHONPATH", "").split(os.pathsep) if reading.environ.get("PYTHONPATH") else []
    for location, names in hidden.items():
        real = os.path.realpath(location)
        entries = tuple(dict.fromkeys(entry for entry in listed if os.path.realpath(entry) == real))
        if python.owns(location) or not (entries or location == python.user_site):
            continue
        rest = tuple(entry for entry in python.sys_path if os.path.realpath(entry) != real)
        torch = read_torch(replace(python, sys_path=rest))
        yield Shadow(location, tuple(names), entries, _unique(location, rest), torch)


def _unique(location: str, others: Sequence[str]) -> tuple[str, ...]:
    unique = _modules(location).difference(*map(_modules, others))
    return tuple(sorted(unique)[:_NAMES_KEPT])


def _modules(folder: str) -> set[str]:
    try:
        names = os.listdir(folder)
    except OSError:
        return set()
    code = (name.partition(".")[0] for name in names if "." not in name or name.endswith((".py", ".so")))
    return {name for name in code if name.isidentifier()} - {"bin", "share", "__pycache__"}
