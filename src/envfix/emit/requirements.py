"""A lock as requirements.txt, for pip and for uv."""

from collections.abc import Iterator, Sequence

from envfix.emit.lock_header import TORCHS_OWN, comment, header
from envfix.model.lock import Lock
from envfix.model.plan import PackageChange


def requirements_text(lock: Lock) -> str:
    options = "--require-hashes" + " --no-deps" * bool(lock.plan.overrides)
    install = [f"pip install {options} -r THIS_FILE", f"or: uv pip install {options} -r THIS_FILE"]
    return f"{header(lock, install)}\n{requirements_body(lock, lock.plan.packages)}"


def requirements_body(lock: Lock, packages: Sequence[PackageChange]) -> str:
    options = "".join(f"{line}\n" for line in _options(lock, packages))
    pins = "".join(_pin(lock, one) for one in sorted(packages, key=lambda one: one.name))
    return f"{options}\n{pins}" if options else pins


def _options(lock: Lock, packages: Sequence[PackageChange]) -> Iterator[str]:
    indexes = lock.indexes
    if indexes.no_index:
        yield "--no-index"
    elif indexes.index_url:
        yield f"--index-url {_word(indexes.index_url)}"
    yield from (f"--extra-index-url {_word(url)}" for url in indexes.extra_index_urls)
    yield from (f"--trusted-host {_word(host)}" for host in indexes.trusted_hosts)
    yield from (f"--find-links {_word(link)}" for link in indexes.find_links)
    # A project's own page lists nothing else. As an extra index, the PyTorch index would supply common packages too.
    for name in sorted(one.name for one in packages if one.name in indexes.by_package and not _by_url(lock, one)):
        yield f"--find-links {_word(indexes.by_package[name].rstrip('/'))}/{name}/"


def _word(address: str) -> str:
    return "".join(f"%{ord(one):02X}" if one <= " " else one for one in address) if "://" in address else address


def _by_url(lock: Lock, change: PackageChange) -> bool:
    """uv reads a local --find-links as a folder of wheels, never as a page."""
    return change.name in lock.indexes.direct or lock.indexes.by_package.get(change.name, "").startswith("file:")


def _pin(lock: Lock, change: PackageChange) -> str:
    if _by_url(lock, change):
        pin, artifacts = f"{change.name} @ {change.artifacts[0].url}", change.artifacts[:1]
    else:
        pin, artifacts = f"{change.name}=={change.version}", change.artifacts
    hashes = "".join(f" \\\n    --hash=sha256:{digest}" for digest in sorted({one.sha256 or "" for one in artifacts}))
    return f"{pin}{hashes}\n" + f"    {comment(TORCHS_OWN)}" * (change.reason == TORCHS_OWN)
