"""Which environment the user means. It is found before the driver starts, so this module must import little."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

HINT = "give --python an interpreter, such as .venv/bin/python, or an environment's folder"


def find_python(given: str | os.PathLike[str] | None, environ: Mapping[str, str]) -> tuple[str, str]:
    """The executable and what chose it. Its symlink stays unresolved, because that is what makes a venv."""
    if given is not None:
        path = os.path.expanduser(given)
        on_path = None if os.sep in path or os.path.exists(path) else _which(path, environ.get("PATH"))
        return _executable(on_path or path, "--python"), "--python"
    if environ.get("VIRTUAL_ENV"):
        return _executable(environ["VIRTUAL_ENV"], "VIRTUAL_ENV"), "VIRTUAL_ENV"
    if environ.get("CONDA_PREFIX") and environ.get("CONDA_DEFAULT_ENV") != "base":
        return _executable(environ["CONDA_PREFIX"], "CONDA_PREFIX"), "CONDA_PREFIX"
    if os.path.isfile(".venv/pyvenv.cfg"):
        return _executable(".venv", "./.venv"), "./.venv"
    folders = [folder for folder in environ.get("PATH", os.defpath).split(os.pathsep) if not is_own_tool(folder)]
    for name in ("python3", "python"):
        if found := _which(name, os.pathsep.join(folders)):
            return os.path.abspath(found), "PATH"
    raise _bad_input("no environment is active, and PATH has no python3")


def _bad_input(message: str, hint: str = HINT) -> Exception:
    from envfix.model.errors import InputError

    return InputError(message, hint)


def _which(name: str, path: str | None) -> str | None:
    import shutil

    return shutil.which(name, path=path)


def is_own_tool(folder: str) -> bool:
    """Whether this is the bin folder of the environment that uvx or pipx made for envfix and put on PATH."""
    made_for_envfix = "/archive-v" in sys.prefix or any(
        os.path.exists(os.path.join(sys.prefix, marker)) for marker in ("uv-receipt.toml", "pipx_metadata.json")
    )
    return made_for_envfix and os.path.realpath(os.path.dirname(folder)) == os.path.realpath(sys.prefix)


def _executable(path: str, chosen_by: str) -> str:
    if os.path.isdir(path):
        names = ("bin/python", "bin/python3", "python", "python3", "Scripts/python.exe", "python.exe")
        inside = [os.path.join(path, name) for name in names]
        found = next((file for file in inside if os.path.lexists(file) and not os.path.isdir(file)), None)
        if found is None:
            raise _bad_input(f"the folder {path} (from {chosen_by}) holds no Python interpreter")
        path = found
    if os.path.islink(path) and not os.path.exists(path):
        raise _bad_input(
            f"the interpreter {path} links to {os.path.realpath(path)}, which is gone",
            "put that Python back, or make the environment again",
        )
    if not os.path.exists(path):
        raise _bad_input(f"there is no interpreter at {path} (from {chosen_by})")
    return os.path.abspath(path)
