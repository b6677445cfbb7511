"""The `envfix` command. Starting the driver takes as long as loading envfix, so the two overlap."""

import atexit
import gc
import os
import sys

from envfix.collect.environment import find_python
from envfix.probes.bare_fork import DRIVER_TIMEOUT, BareFork, can_fork

_PLAIN_FLAGS = {"--json", "--strict", "--quick", "--require-gpu"}


def _examines_this_machine(arguments: list[str]) -> bool:
    """Whether this command is certain to do that, and is not a rank of a job."""
    words = [word for word in arguments[1:] if word not in _PLAIN_FLAGS]
    plain = arguments[:1] in (["doctor"], ["verify"]) and (not words or (len(words) == 2 and words[0] == "--python"))
    return plain and sys.platform == "linux" and os.environ.keys().isdisjoint(("RANK", "SLURM_PROCID"))


def _named_python(arguments: list[str]) -> str | None:
    return next((word for word in reversed(arguments[1:]) if word not in _PLAIN_FLAGS), None)


def _start_driver(arguments: list[str]) -> BareFork | None:
    """Start CUDA before anything else is imported: on a GPU machine, `doctor` ends when that has answered."""
    try:
        python, _ = find_python(_named_python(arguments), os.environ)
        timeout = float(os.environ.get("ENVFIX_DRIVER_TIMEOUT") or DRIVER_TIMEOUT)
        return BareFork(python, "cuda_init", timeout) if can_fork() else None
    except Exception:  # the command will meet the same, and say so
        return None


def _start_queries(arguments: list[str], cuda: BareFork | None) -> None:
    """Start the other children, and the fork that reads the environment."""
    from contextlib import suppress

    from envfix.collect.query_processes import QueryProcesses
    from envfix.model.errors import EnvfixError
    from envfix.probes.early import start_ptx_probe

    with suppress(EnvfixError, OSError):  # the command will meet the same, and say so
        queries = QueryProcesses(_named_python(arguments), os.environ, machine=True, early=True, cuda=cuda)
        if arguments[0] == "verify":
            start_ptx_probe(queries.executable, os.environ)
        from envfix.collect import head_start  # only now, since every millisecond delays the children's answers

        head_start.begin(queries)


def _exit_without_teardown(status: int) -> None:
    """Run the exit handlers, and skip the taking apart of every module.

    Returns if the output cannot be written, or if a thread has yet to finish.
    """
    import threading
    from contextlib import suppress

    if any(not thread.daemon for thread in threading.enumerate() if thread is not threading.main_thread()):
        return
    atexit._run_exitfuncs()
    with suppress(OSError):
        sys.stdout.flush()
        os._exit(status)


def main() -> None:
    gc.set_threshold(200_000)  # envfix makes many small objects and few cycles
    arguments = sys.argv[1:]
    is_early = _examines_this_machine(arguments)
    cuda = _start_driver(arguments) if is_early else None
    from envfix.cli.signals import stop_like_ctrl_c
    from envfix.model.errors import Exit

    try:
        stop_like_ctrl_c()
        if is_early:
            _start_queries(arguments, cuda)
        from envfix.cli import main as command_line

        command_line.main()
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    except SystemExit as ending:
        if arguments[:1] in (["doctor"], ["lock"]) and ending.code in (Exit.FINE, Exit.FAILED):
            _exit_without_teardown(int(ending.code or 0))
        raise


if __name__ == "__main__":
    main()
