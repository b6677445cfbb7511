"""Starts child processes before the rest of envfix is imported, so that both load at the same time."""

import atexit
import json
from collections.abc import Mapping, Sequence

from envfix.probes.bare_fork import BareFork
from envfix.probes.child import Child

DEFAULT_TIMEOUT = 180.0
LEAN_CONTEXT = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
"""Halves the time that a context takes to make, for a program with one stream."""
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
"""As torchrun sets it. Otherwise each probe starts a thread for every core, and those spin beside the other probes."""
PTX_VARIABLES = {**LEAN_CONTEXT, "CUDA_CACHE_DISABLE": "1", "CUDA_CACHE_PATH": ""}

_unclaimed: dict[str, Child] = {}


def start(
    python: Sequence[str],
    program: str,
    arguments: Mapping[str, object],
    *,
    environ: Mapping[str, str],
    timeout: float,
    await_exit: bool = True,
    early: bool = False,
    begun: BareFork | None = None,
) -> Child:
    """Start a program, or take over the child that was started `early` with exactly the same arguments."""
    key = json.dumps([python, program, arguments, dict(environ), timeout], sort_keys=True)
    child = _unclaimed.pop(key, None) or Child(
        python, program, arguments, environ=environ, timeout=timeout, await_exit=await_exit, begun=begun
    )
    if early:
        _unclaimed[key] = child
        atexit.register(child.stop)
    return child


def start_ptx_probe(python: str, environ: Mapping[str, str]) -> None:
    """Start `ptx` early. It frees its contexts before it answers, so an exclusive GPU need not wait for its exit."""
    variables = {**ONE_THREAD, **environ, **PTX_VARIABLES}
    start([python], "ptx", {}, environ=variables, timeout=DEFAULT_TIMEOUT, await_exit=False, early=True)
