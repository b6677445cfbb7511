"""Reading in a forked process, so that a second core or a slow disk's queue is put to use."""

import contextlib
import gc
import os
import pickle
import signal
from collections.abc import Callable, Collection
from typing import BinaryIO, Generic, TypeVar

T = TypeVar("T")


def forks_help() -> bool:
    """Whether there is a second core, and no second thread: also none of CUDA or OpenMP, where envfix is a library."""
    try:
        return len(os.listdir("/proc/self/task")) == 1 and len(os.sched_getaffinity(0)) > 1
    except OSError:
        return False


class ForkedWork(Generic[T]):
    """Run `work` in a forked process for the length of a `with` block.

    `work` must have no side effects: where forking is unsafe or the fork fails, `result` runs it in this process.
    """

    def __init__(self, work: Callable[[], T], keep: Collection[int] = (), *, group: bool = False) -> None:
        """`keep` holds the file descriptors that `work` reads; the fork closes all others.

        With `group`, the fork leads a process group, and whatever it has started ends with it.
        """
        self._work, self._keep, self._group = work, keep, group
        self._fork: tuple[int, BinaryIO] | None = None

    def __enter__(self) -> "ForkedWork[T]":
        with contextlib.suppress(OSError):
            if forks_help():
                self._start()
        return self

    def _start(self) -> None:
        """Fork. Signals are blocked until the fork has dropped its handlers, which could undo a transaction."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            source, sink = os.pipe()
            with open(sink, "wb") as answer:
                reply = open(source, "rb")  # noqa: SIM115  (closed on exit)
                pid = os.fork()
                if self._group:
                    with contextlib.suppress(OSError):
                        os.setpgid(pid, 0)  # on both sides, since either may run first
                if pid:
                    self._fork = pid, reply
                    return
                try:
                    _detach({sink, *self._keep})
                    answer.write(pickle.dumps(self._work()))
                    answer.close()
                finally:
                    os._exit(0)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @property
    def forked(self) -> bool:
        return self._fork is not None

    def answer(self) -> T | None:
        """What the fork found; None if there is no fork, or it failed."""
        if self._fork:
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                found: T = pickle.load(self._fork[1])
                return found
        return None

    def result(self) -> T:
        found = self.answer()
        return self._work() if found is None else found

    def __exit__(self, *_exception: object) -> None:
        if self._fork:
            pid, reply = self._fork
            reply.close()
            with contextlib.suppress(OSError):
                os.kill(-pid if self._group else pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _detach(kept: Collection[int]) -> None:
    """Close all descriptors but `kept` and reset signals, so that an orphaned fork holds no lock and can be ended."""
    gc.disable()  # or a collected file would close a number that is in use again
    for name in os.listdir("/proc/self/fd"):
        if int(name) not in kept:
            os.closerange(int(name), int(name) + 1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
