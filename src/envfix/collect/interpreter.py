"""Which environment the user means, and what its interpreter says about itself."""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace

from envfix.model.codec import decode
from envfix.model.errors import InputError
from envfix.model.interpreter import Interpreter
from envfix.model.request import PathLike
from envfix.probes.child import Child

_TIMEOUT = 60.0
_HINT = "give --python an interpreter, such as .venv/bin/python, or an environment's folder"


def find_python(given: PathLike | None, environ: Mapping[str, str]) -> tuple[str, str]:
    """The executable and what chose it. Its symlink stays unresolved, because that is what makes a venv."""
    if given is not None:
        path = os.path.expanduser(given)
        on_path = None if os.sep in path or os.path.exists(path) else shutil.which(path, path=environ.get("PATH"))
        return _executable(on_path or path, "--python"), "--python"
    if environ.get("VIRTUAL_ENV"):
        return _executable(environ["VIRTUAL_ENV"], "VIRTUAL_ENV"), "VIRTUAL_ENV"
    if environ.get("CONDA_PREFIX") and environ.get("CONDA_DEFAULT_ENV") != "base":
        return _executable(environ["CONDA_PREFIX"], "CONDA_PREFIX"), "CONDA_PREFIX"
    if os.path.isfile(".venv/pyvenv.cfg"):
        return _executable(".venv", "./.venv"), "./.venv"
    folders = [folder for folder in environ.get("PATH", os.defpath).split(os.pathsep) if not is_own_tool(folder)]
    for name in ("python3", "python"):
        if found := shutil.which(name, path=os.pathsep.join(folders)):
            return os.path.abspath(found), "PATH"
    raise InputError("no environment is active, and PATH has no python3", _HINT)


def is_own_tool(folder: str) -> bool:
    """uvx and pipx put the environment that they made for envfix first on PATH."""
    made_for_envfix = "/archive-v" in sys.prefix or any(
        os.path.exists(os.path.join(sys.prefix, marker)) for marker in ("uv-receipt.toml", "pipx_metadata.json")
    )
    return made_for_envfix and os.path.realpath(os.path.dirname(folder)) == os.path.realpath(sys.prefix)


def _executable(path: str, chosen_by: str) -> str:
    if os.path.isdir(path):
        names = ("bin/python", "bin/python3", "python", "python3", "Scripts/python.exe", "python.exe")
        inside = [os.path.join(path, name) for name in names]
        found = next((one for one in inside if os.path.lexists(one) and not os.path.isdir(one)), None)
        if found is None:
            raise InputError(f"the folder {path} (from {chosen_by}) holds no Python interpreter", _HINT)
        path = found
    if os.path.islink(path) and not os.path.exists(path):
        raise InputError(
            f"the interpreter {path} links to {os.path.realpath(path)}, which is gone",
            "put that Python back, or make the environment again",
        )
    if not os.path.exists(path):
        raise InputError(f"there is no interpreter at {path} (from {chosen_by})", _HINT)
    return os.path.abspath(path)


def start_under(executable: str, program: str, environ: Mapping[str, str], timeout: float) -> Child:
    try:
        return Child([executable], program, {}, environ=environ, timeout=timeout)
    except OSError as error:
        raise InputError(f"cannot run the interpreter {executable}: {error.strerror}", _HINT) from error


def read_interpreter(
    executable: str, chosen_by: str, environ: Mapping[str, str]
) -> tuple[Interpreter, Mapping[str, str]]:
    """Also returns the variables as they are once the interpreter's start-up hooks have run."""
    ending = start_under(executable, "interpreter", environ, _TIMEOUT).wait()
    if ending.result is None or ending.result["status"] != "passed":
        reason = ending.result["detail"] if ending.result else ending.how
        raise InputError(f"{executable} is not a working Python 3.8 or newer ({reason})", _HINT)
    return replace(decode(Interpreter, ending.result), executable=executable, chosen_by=chosen_by), ending.result[
        "environ"
    ]
