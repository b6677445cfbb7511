"""`envfix doctor`."""

import os
from collections.abc import Sequence
from dataclasses import replace

from envfix.matrix.store import load_matrix
from envfix.model.findings import Report
from envfix.model.request import Target
from envfix.resolve.advice import diagnose
from envfix.workflows.glance import glance
from envfix.workflows.project import ignored
from envfix.workflows.target import gather


def doctor(target: Target | None = None, *, ignore: Sequence[str] = (), torch_index: str | None = None) -> Report:
    """Find what is wrong, root causes first. It uses no network and changes nothing.

    With `torch_index="none"`, fixes name only the builds on PyPI.
    """
    matrix = load_matrix()
    fleet = gather(target or Target(), matrix)
    pypi_only = (torch_index or os.environ.get("ENVFIX_TORCH_INDEX", "")).lower() == "none"
    return replace(diagnose(fleet, matrix, ignore=ignored(ignore), pypi_only=pypi_only), stack=glance(fleet))
