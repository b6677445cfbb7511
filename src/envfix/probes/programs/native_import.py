"""Imports one package's modules, after those that its binaries cannot load without."""

from __future__ import annotations

import importlib

from .verdicts import Skip


def main(first: list[str], modules: list[str]) -> dict[str, object]:
    for name in first:
        try:
            importlib.import_module(name)
        except Exception as error:
            raise Skip(f"{name} does not import") from error
    for name in modules:
        try:
            importlib.import_module(name)
        except SystemExit as error:
            raise ImportError(f"{name} exits when it is imported") from error
    return {}
