"""Resolves dependencies around sources that would give their metadata only when built against torch."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from envfix.formats.sdist import Source
from envfix.index.closure import Query, Resolved, close
from envfix.index.sdists import at_url, inspected, published
from envfix.index.settings import IndexSettings
from envfix.index.uv import BuildError
from envfix.model.errors import EnvfixError, InputError
from envfix.model.packages import Package, parse_requirement, requirement_name
from envfix.model.plan import Artifact
from envfix.model.snapshot import Snapshot

_RELEASES_READ = 25
_DEFAULT_TOOLS = ("setuptools", "wheel", "packaging")


class Unbuilt:
    """Shows uv a stand-in package for each such source, and puts the source back into uv's answer."""

    def __init__(self, env: Snapshot, settings: IndexSettings) -> None:
        self._env, self._settings = env, settings
        self._by_url: dict[str, tuple[Artifact, Source] | None] = {}
        self._releases: dict[tuple[str, Version], tuple[Artifact, Source]] = {}
        self._named_by_url: dict[str, Source] = {}
        self._looked_up: dict[tuple[str, str], tuple[Artifact, Source] | None] = {}
        self._withheld: set[str] = set()

    def source_of(self, artifact: Artifact, name: str) -> tuple[Artifact, Source]:
        known = (
            entry for entry in (*self._by_url.values(), *self._releases.values()) if entry and entry[0] == artifact
        )
        return next(known, None) or inspected(artifact, name, self._settings)

    def with_settings(self, settings: IndexSettings) -> "Unbuilt":
        """Keep what has been read, except of the packages that may now come as wheels only."""
        other = Unbuilt(self._env, settings)
        other._by_url = self._by_url
        other._releases = {key: entry for key, entry in self._releases.items() if key[0] not in settings.only_binary}
        return other

    def guessed(self) -> set[Artifact]:
        """The sources whose dependencies could not be read."""
        read = filter(None, (*self._by_url.values(), *self._releases.values()))
        return {artifact for artifact, source in read if source.requires is None}

    def close(self, query: Query) -> dict[str, Resolved]:
        """Resolve the query. Each time that uv fails to build a source for lack of torch, read it and ask again."""
        direct: dict[tuple[str, Version], tuple[Artifact, Source]] = {}
        roots = list(self._without_urls(query, direct))
        named = {name for name, _ in direct}
        installed = [package for package in query.installed if package.name not in named]
        taken = {(package.name, package.release) for package in installed}
        held = {package.name: package.release for package in installed if package.release}
        while True:
            offered = {key: entry for key, entry in self._releases.items() if key not in taken} | direct
            stand_ins = [_stand_in(*key, source) for key, (_, source) in offered.items()]
            shown = [package for package in installed if package.name not in self._withheld]
            asked = replace(query, roots=roots, installed=[*stand_ins, *shown], preferred={**query.preferred, **held})
            try:
                answer = close(asked, self._env, self._settings)
                break
            except BuildError as error:
                if not (self._read_instead(error) or self._withhold_tools(error, installed)):
                    raise
        for (name, version), (artifact, _) in offered.items():
            if name in answer and answer[name].version == version:
                answer[name] = replace(answer[name], artifacts=(artifact,))
        return answer

    def _without_urls(self, query: Query, direct: dict[tuple[str, Version], tuple[Artifact, Source]]) -> Iterator[str]:
        for line in query.roots:
            root = parse_requirement(line) if "@" in line else None
            if root and root.url and root.url not in self._by_url:
                self._by_url[root.url] = at_url(root.name, root.url, self._settings)
            found = self._by_url[root.url] if root and root.url else None
            if root and found:
                self._named_by_url[root.name] = found[1]
            if root is None or found is None or not (found[0].commit or found[1].uses_torch):
                yield line
                continue
            if found[1].version is None:
                hint = "build its wheel first, and name the wheel's folder with --find-links"
                raise InputError(f"the source of {root.name} does not state its version", hint)
            direct[root.name, Version(found[1].version)] = found
            yield f"{root.name}[{','.join(sorted(root.extras))}]==={found[1].version}"

    def _withhold_tools(self, error: BuildError, installed: Sequence[Package]) -> bool:
        """Stop showing uv the installed packages that the failed build needs, and say whether there were any.

        They are offered as wheels of metadata only, and uv takes those for its builds too.
        """
        if not installed or (source := self._source_that_failed(error)) is None:
            return False
        tools = {*_DEFAULT_TOOLS, *map(requirement_name, source.build_requires)}
        with suppress(EnvfixError):
            tools |= close(Query(source.build_requires, excludes=["torch"]), self._env, self._settings).keys()
        new = {package.name for package in installed} & tools - self._withheld
        self._withheld |= new
        return bool(new)

    def _source_that_failed(self, error: BuildError) -> Source | None:
        if error.release is None:
            return self._named_by_url.get(error.package or "")
        found = self._published_source(error.release)
        return found[1] if found else None

    def _published_source(self, release: tuple[str, str]) -> tuple[Artifact, Source] | None:
        """The index is asked once for each name and version."""
        if release not in self._looked_up and self._env.python:
            artifact, _ = published(*release, self._env.python, self._settings)
            self._looked_up[release] = inspected(artifact, release[0], self._settings) if artifact else None
        return self._looked_up.get(release)

    def _read_instead(self, error: BuildError) -> bool:
        """Read the source that uv failed to build, and say whether it uses torch. Other failures recur at `apply`."""
        failed = error.release
        if failed is None:
            return False
        name, version = failed[0], Version(failed[1])
        if (name, version) in self._releases or len(self._releases) >= _RELEASES_READ:
            return False
        if (found := self._published_source(failed)) is None:
            return False
        artifact, source = found
        if not source.uses_torch and "No module named 'torch'" in error.output:
            source = replace(source, needs_torch=True, uses_torch=True)
        if source.uses_torch:
            self._releases[name, version] = artifact, source
        return source.uses_torch


def _stand_in(name: str, version: Version, source: Source) -> Package:
    requires = tuple(source.requires or ())
    return Package(name, str(version), requires=(*requires, "torch") if source.needs_torch else requires)
