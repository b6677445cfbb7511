"""What a lock was asked for, in a form that holds on another machine."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from envfix.formats.requirements import Requirements, split_extras
from envfix.index.requested import read_requested
from envfix.index.settings import IndexSettings, index_settings, portable
from envfix.locking.conda import from_conda
from envfix.matrix.store import Matrix
from envfix.matrix.torch import WheelIndex
from envfix.model.errors import InputError
from envfix.model.frozen import frozen
from envfix.model.lock import LockIndexes
from envfix.model.paths import PathLike
from envfix.model.projects import LocalProject
from envfix.model.request import Indexes, Parts, Request
from envfix.model.snapshot import Snapshot
from envfix.model.text import bare_address, without_credentials
from envfix.resolve.case import Wanted
from envfix.resolve.request import wanted_of
from envfix.target.project import ignored


@frozen
class LockRequest:
    wanted: Wanted
    settings: IndexSettings
    named: LockIndexes
    typed: tuple[str, ...]
    """The requirements on the command line."""
    options: tuple[str, ...]
    """The options that ask for the same files and indexes."""
    private: tuple[str, ...]
    """The addresses that needed credentials."""
    unused: tuple[str, ...]
    """Local places in this machine's configuration, which the target will not have."""
    indexes: Indexes
    parts: Parts
    has_project: bool
    folders: tuple[LocalProject, ...]
    """As seen from the lock's own folder."""
    left_to_conda: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        """Nothing was asked for. A requirements file without lines is a request for no packages."""
        return not self.typed and not {"-r", "-e"} & {*self.options}


def read_lock_request(
    request: Request, indexes: Indexes, ignore: Sequence[str], matrix: Matrix, folder: Path, env: Snapshot
) -> LockRequest:
    """Read the requirements and the index settings. Paths become relative to `folder`, where the lock will lie."""
    if request.replace:
        raise InputError("--replace is for an installed environment, and a lock starts from an empty one")
    default_torch_index = matrix.rows(WheelIndex)[0].url

    def settings_for(files: Requirements) -> IndexSettings:
        return index_settings(indexes, default_torch_index, files=files)

    conda = from_conda(request, env, matrix, settings_for)
    files = read_requested(conda.rest, env.markers, settings_for, conda.files)
    wanted, configured = wanted_of(files, indexes, settings_for(files), env, matrix)
    wanted = replace(wanted, ignore=ignored(ignore))
    links = (*indexes.find_links, *files.find_links)
    settings = portable(configured, links, files.extra_index_urls)
    index_url = indexes.index_url or files.index_url
    named = LockIndexes(
        index_url and bare_address(index_url),
        tuple(bare_address(url) for url in files.extra_index_urls if url in configured.extra_index_urls),
        tuple(_lockable(_seen_from(folder, link)) for link in links),
        "--no-index" in files.flags,
        tuple(files.trusted_hosts),
        {name: bare_address(url) for name, url in settings.by_package.items()},
        tuple(requirement.name for requirement in files.required if requirement.url),
    )
    options = list(_options(request, indexes, folder))
    for problem_id in sorted(wanted.ignore):
        options += ["--ignore", problem_id]
    if settings.torch_index != default_torch_index.rstrip("/"):
        options += ["--torch-index", settings.torch_index or "none"]
    addresses = (index_url, settings.torch_index, *files.extra_index_urls, *links, *settings.by_package.values())
    private = [
        clean for url in (*addresses, *settings.direct_urls) if url and (clean := without_credentials(url)) != url
    ]
    kept = (*settings.find_links, *settings.extra_index_urls)
    unused = [place for place in (*configured.find_links, *configured.extra_index_urls) if place not in kept]
    return LockRequest(
        wanted=wanted,
        settings=settings,
        named=named,
        typed=tuple(_typed_seen_from(folder, text) for text in request.requirements),
        options=tuple(options),
        private=tuple(dict.fromkeys(private)),
        unused=tuple(unused),
        indexes=indexes,
        parts=conda.rest.parts,
        has_project=files.has_project,
        folders=tuple(replace(local, path=_typed_seen_from(folder, local.path)) for local in wanted.folders),
        left_to_conda=conda.left_to_conda,
    )


def _options(request: Request, indexes: Indexes, folder: Path) -> Iterator[str]:
    for option, paths in (("-r", request.requirement_files), ("-c", request.constraint_files)):
        yield from (word for path in paths for word in (option, _with_extras_seen_from(folder, path)))
    yield from (word for text in request.editables for word in ("-e", _with_extras_seen_from(folder, text)))
    yield from (word for name in request.extras for word in ("--extra", name))
    if request.all_extras:
        yield "--all-extras"
    yield from (word for name in request.groups for word in ("--group", name))
    if indexes.index_url:
        yield from ("--index-url", indexes.index_url)
    for name, url in sorted(indexes.by_package.items()):
        yield from ("--index", f"{canonicalize_name(name)}={url}")
    yield from (word for link in indexes.find_links for word in ("--find-links", _seen_from(folder, link)))


def _with_extras_seen_from(folder: Path, place: PathLike) -> str:
    path, extras = (place, ()) if os.path.exists(place) else split_extras(os.fspath(place))
    return _seen_from(folder, path) + (f"[{','.join(extras)}]" if extras else "")


def _typed_seen_from(folder: Path, text: str) -> str:
    """A requirement as it is, and a path in a form that no installer takes for a package's name."""
    if not text.startswith((".", "/")):
        return text
    seen = _with_extras_seen_from(folder, text)
    return seen if re.match(r"\.\.?($|[/\[])|/", seen) else f"./{seen}"


def _seen_from(folder: Path, place: PathLike) -> str:
    if "://" in str(place):
        return bare_address(str(place))
    try:
        path = Path(os.path.relpath(os.path.realpath(place), os.path.realpath(folder)))
    except ValueError:  # another drive
        path = Path(place).absolute()
    if not (os.path.isfile(place) or os.path.isdir(place)):  # a pipe's real name differs each time
        path = Path(place)
    return os.fsencode(path.as_posix()).decode(errors="surrogateescape")  # a lock is UTF-8 under any locale


def _lockable(link: str) -> str:
    """Refuse a folder's name in which an installer would see a comment, a variable or the end of the line."""
    if "://" not in link and (not link.isprintable() or re.search(r"#|\$\{", link)):
        raise InputError(f"a lock cannot name the folder {link!r}", "give it a name of printable UTF-8 without # or ${")
    return link


def command_line(words: Sequence[str]) -> str:
    return shlex.join(["envfix", "lock", *map(without_credentials, words)])
