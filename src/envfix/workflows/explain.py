"""`envfix explain`."""

import os
from collections.abc import Callable, Sequence

from envfix.hangs.dumps import read_dumps, sort_out
from envfix.hangs.job import job_of
from envfix.logs.files import log_files
from envfix.logs.reading import Reading, read_logs, read_string
from envfix.matrix.loading import load_matrix
from envfix.model.errors import InputError
from envfix.model.findings import Report
from envfix.model.paths import PathLike
from envfix.model.snapshot import Snapshot
from envfix.review.explanation import report_from_text, report_with_machine
from envfix.target.project import ignored


def explain(
    *paths: PathLike,
    ignore: Sequence[str] = (),
    torch_index: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Diagnose logs, pasted reports and flight-recorder dumps, root cause first: files, folders, or `-` for stdin."""
    return explain_with_hosts(paths, ignore, torch_index, progress)[0]


def explain_with_hosts(
    paths: Sequence[PathLike], ignore: Sequence[str], torch_index: str | None, progress: Callable[[str], None] | None
) -> tuple[Report, tuple[str, ...]]:
    """As `explain`, and also return the hosts that the logs name, which a public report must hide."""
    matrix, silenced = load_matrix(), ignored(ignore)
    dumps, logs = sort_out(log_files(paths))
    records, refused = read_dumps(dumps, progress)
    try:
        reading = read_logs(logs, matrix, progress) if logs or not dumps else Reading()
    except InputError as error:
        if not records or not all(map(os.path.exists, logs)):
            raise
        reading = Reading(skipped=[error.message])
    if dumps and not records and not logs:
        raise InputError(f"cannot read the dump {dumps[0]}: {refused[dumps[0]]}")
    job = job_of(records, refused, reading.rank_messages)
    hosts = {*reading.rank_messages.hosts.values(), *job.hosts.values()} - {*reading.hosts, "localhost"}
    return report_from_text(reading, matrix, silenced, torch_index, job), (*reading.hosts, *sorted(hosts))


def explain_text(
    text: str,
    env: Snapshot | None = None,
    *,
    name: str = "output",
    ignore: Sequence[str] = (),
    torch_index: str | None = None,
) -> Report:
    """As `explain`, for a string, which the evidence calls `name`.

    `env` is the machine that printed it. Its facts replace the text's, and of its problems only those that the text
    bears out are reported.
    """
    matrix, silenced = load_matrix(), ignored(ignore)
    reading = read_string(text, matrix, name)
    if env is None:
        return report_from_text(reading, matrix, silenced, torch_index)
    return report_with_machine(reading, env, matrix, silenced, torch_index)
