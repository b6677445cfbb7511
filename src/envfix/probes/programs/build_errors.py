"""torch raises a failed build's whole output, in which the cause is one line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

_CAUSE = re.compile(r"^.*(?:\berror\s*:|\bfatal\s*:|: not found|No such file or directory|cannot find -l).*", re.M)


@contextmanager
def naming_the_cause() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = _CAUSE.search(str(error)) if str(error).startswith("Error building extension") else None
        if cause is None:
            raise
        raise RuntimeError(f"the build failed: {cause[0].strip()}") from error
