"""A fork that reads what is installed while this process still loads the command line and the checks.

It starts before the rest of envfix has loaded, so this module must import little."""

import atexit
import os
import pickle
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, BinaryIO

from envfix.collect.forked_work import ForkedWork
from envfix.collect.query_processes import QueryProcesses
from envfix.probes.child import Child

if TYPE_CHECKING:
    from envfix.model.packages import Package
    from envfix.model.snapshot import Snapshot


class HeadStart:
    """The fork's two answers, to be taken in this order. Each is None if the fork failed before it."""

    def __init__(self, work: "ForkedWork[Snapshot]", first_answer: BinaryIO) -> None:
        self._work, self._first_answer = work, first_answer

    def inventory(self) -> "Snapshot | None":
        """The host, the variables, the packages and torch."""
        with self._first_answer, suppress(EOFError, pickle.UnpicklingError):
            found: Snapshot = pickle.load(self._first_answer)
            return found
        return None

    def whole(self) -> "Snapshot | None":
        """The inventory, with the packages' contents and their surroundings."""
        return self._work.answer()


_unclaimed: dict[Child, HeadStart] = {}


def begin(queries: QueryProcesses) -> None:
    """Start reading in full the environment on this machine that `queries` ask about."""
    with ExitStack() as stack:
        source, sink = os.pipe()
        first_answer = stack.enter_context(open(source, "rb"))
        with open(sink, "wb") as sender:
            work = ForkedWork(lambda: _read(queries, sender), keep=[queries.interpreter.descriptor, sink], group=True)
            stack.enter_context(work)
        if work.forked:
            _unclaimed[queries.interpreter] = HeadStart(work, first_answer)
        atexit.register(stack.pop_all().close)


def claim(queries: QueryProcesses) -> HeadStart | None:
    """The fork that was begun for this very interpreter, if there is one."""
    return _unclaimed.pop(queries.interpreter, None)


def _read(queries: QueryProcesses, first_answer: BinaryIO) -> "Snapshot":
    """Each module is imported as late as it can be, so that it loads while a further fork is at work."""
    from envfix.collect.interpreter import interpreter_in
    from envfix.collect.packages import read_packages

    def list_packages() -> "tuple[Package, ...]":
        return read_packages(interpreter_in(queries.interpreter.watch(), queries)[0])

    with ForkedWork(list_packages, keep=[queries.interpreter.descriptor]) as listed, first_answer:
        from envfix.collect.contents import read_contents
        from envfix.collect.inventory import first_reading, with_packages
        from envfix.collect.sysfs import SystemFiles
        from envfix.matrix.loading import load_matrix

        python, environ = interpreter_in(queries.interpreter.watch(), queries)
        reading = first_reading(python, environ, SystemFiles(), load_matrix(), on_target=True)
        reading = with_packages(reading, listed.result)

        def meanwhile() -> "Snapshot":
            with first_answer:
                first_answer.write(pickle.dumps(reading.env))
            from envfix.collect.surroundings import read_surroundings

            return read_surroundings(reading)

        return read_contents(reading, audit=True, meanwhile=meanwhile)
