"""The variables that a snapshot may hold."""

import re
from collections.abc import Mapping

from envfix.model.text import without_credentials

_ALLOWED = re.compile(r"(CUDA|NCCL|TORCH|PYTORCH|TRITON)_\w+|LD_(LIBRARY_PATH|PRELOAD)|PYTHONPATH")
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|_KEY$")


def read_variables(environ: Mapping[str, str]) -> dict[str, str]:
    names = sorted(name for name in environ if _ALLOWED.fullmatch(name) and not _SECRET.search(name))
    return {name: without_credentials(environ[name]) for name in names}
