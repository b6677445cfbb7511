"""What the installed packages hold and need. Reading that changes nothing, so forks can do it.

The libraries take longest. Each other reader is imported in its own fork, so that they need not wait for it."""

from collections.abc import Callable
from dataclasses import replace

from envfix.collect.forked_work import ForkedWork
from envfix.collect.libraries import read_libraries
from envfix.collect.reading import Reading
from envfix.model.files import FileAudit
from envfix.model.needs import Unmet
from envfix.model.snapshot import Snapshot


def read_contents(reading: Reading, *, audit: bool, meanwhile: Callable[[], Snapshot]) -> Snapshot:
    """Add the libraries, the state of the files and the unmet needs to the snapshot that `meanwhile` reads.

    `audit` checks every package's files.
    """
    with (
        ForkedWork(lambda: read_libraries(reading)) as linked,
        ForkedWork(lambda: _files(reading, audit)) as files,
        ForkedWork(lambda: _suspected(reading) if audit else []) as suspected,
        ForkedWork(lambda: _declared(reading)) as declared,
    ):
        env = meanwhile()
        libraries, linking = linked.result()
        unmet = _each_need_once(declared.result(), suspected.result())
        return replace(env, libraries=libraries, linking=linking, files=files.result(), unmet=unmet)


def _files(reading: Reading, audit: bool) -> FileAudit:
    from envfix.collect.files import read_files
    from envfix.collect.shadows import read_shadows

    return read_files(reading) if audit else FileAudit(shadows=tuple(read_shadows(reading)))


def _declared(reading: Reading) -> list[Unmet]:
    from envfix.collect.requirements import declared_needs

    return declared_needs(reading)


def _suspected(reading: Reading) -> list[Unmet]:
    from envfix.collect.undeclared import suspected_needs

    return list(suspected_needs(reading))


def _each_need_once(declared: list[Unmet], suspected: list[Unmet]) -> tuple[Unmet, ...]:
    pairs = {(unmet.package, unmet.needs) for unmet in declared}
    by_pair = {(unmet.package, unmet.needs): unmet for unmet in suspected}
    return (*declared, *(unmet for pair, unmet in by_pair.items() if pair not in pairs))
