"""A pasted report as a snapshot."""

import os

from envfix.logs.reading import read_logs, read_string
from envfix.logs.snapshot import snapshot_of, with_pypi_variant
from envfix.matrix.loading import load_matrix
from envfix.model.errors import InputError
from envfix.model.paths import PathLike
from envfix.model.snapshot import Snapshot


def snapshot_from_report(path: PathLike, text: str) -> Snapshot:
    """What a pasted report says of its machine. Packages that it does not list may be installed all the same."""
    matrix = load_matrix()
    # A file may be an archive, and a pipe cannot be read again.
    reading = read_logs([path], matrix) if os.path.isfile(path) else read_string(text, matrix, str(path))
    env = with_pypi_variant(snapshot_of(reading, matrix), matrix)
    if not (env.gpus or env.driver or env.packages):
        raise InputError(
            f"{path} is no snapshot, and names no GPU, driver or package",
            "give the output of `envfix snapshot`, `python -m torch.utils.collect_env` or nvidia-smi",
        )
    return env
