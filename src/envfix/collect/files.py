"""The installed files, against each package's RECORD."""

from envfix.collect.reading import Reading
from envfix.model.files import FileAudit


def read_files(reading: Reading) -> FileAudit | None:
    return None
