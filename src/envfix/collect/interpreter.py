"""What the environment's interpreter says about itself."""

import os
from collections.abc import Mapping
from dataclasses import replace

from envfix.collect.environment import HINT
from envfix.collect.query_processes import QueryProcesses
from envfix.model.codec import decode
from envfix.model.errors import InputError
from envfix.model.interpreter import Interpreter
from envfix.probes.child import Ending


def find_interpreter(python: str | os.PathLike[str] | None, environ: Mapping[str, str] = os.environ) -> Interpreter:
    queries = QueryProcesses(python, environ, machine=False)
    return interpreter_in(queries.interpreter.wait(), queries)[0]


def interpreter_in(answer: Ending, queries: QueryProcesses) -> tuple[Interpreter, Mapping[str, str]]:
    """Also returns the variables as they are once the interpreter's start-up hooks have run."""
    if answer.result is None or answer.result["status"] != "passed":
        reason = answer.result["detail"] if answer.result else answer.how
        raise InputError(f"{queries.executable} is not a working Python 3.8 or newer ({reason})", HINT)
    python = replace(decode(Interpreter, answer.result), executable=queries.executable, chosen_by=queries.chosen_by)
    return python, answer.result["environ"]
