"""Whether staged files are those of their wheels.

uv links its unpacked cache into environments, so an edit in any of them reaches the cache, and only the archive's hash
is ever checked again.
"""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from envfix.formats.distinfo import has_digest
from envfix.install.ownership import package_of, recorded_files

_WORTH_A_THREAD = 1 << 18
_MOST_THREADS = 16


def altered_packages(dist_infos: Iterable[str]) -> set[str]:
    """Those with a file that is absent, or not as any of them recorded it; wheels share paths."""
    claims: dict[str, dict[str, str]] = {}
    for dist_info in dist_infos:
        name = package_of(dist_info)
        for path, digest in (recorded_files(dist_info) or {}).items():
            if digest:
                claims.setdefault(path, {})[name] = digest

    def is_altered(path: str) -> bool:
        return sizes[path] < 0 or all(has_digest(path, digest) is False for digest in claims[path].values())

    sizes = {path: _size(path) for path in claims}
    large = sorted((path for path in claims if sizes[path] >= _WORTH_A_THREAD), key=sizes.__getitem__, reverse=True)
    pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
    try:
        verdicts = pool.map(is_altered, large)
        altered = [path for path in claims if sizes[path] < _WORTH_A_THREAD and is_altered(path)]
        altered += [path for path, verdict in zip(large, verdicts, strict=True) if verdict]
    finally:
        pool.shutdown(cancel_futures=True)
    return {name for path in altered for name in claims[path]}


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return -1
