"""The PyTorch wheel index: static PEP 503 pages under `<root>/<variant>/<project>/`."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from envfix.index.http import client
from envfix.index.settings import IndexSettings
from envfix.model.errors import WorkError
from envfix.model.text import without_credentials


class IndexUnreachableError(WorkError):
    """The index gave no answer, or refused us."""


def wheel_versions(names: list[str], project: str) -> set[Version]:
    versions = set()
    for name in names:
        try:
            found, version, _, _ = parse_wheel_filename(name)
        except (InvalidWheelFilename, ValueError):
            continue
        if found == project:
            versions.add(version)
    return versions


class TorchIndex:
    """It also lists copies of common packages, so it serves only the projects that are pinned to it."""

    def __init__(self, root: str, settings: IndexSettings) -> None:
        self._roots = [root] if root.endswith("/whl") else [root, f"{root}/whl"]
        self._settings = settings
        self._pages: dict[tuple[str, str], set[Version]] = {}
        self._answered = False

    def url(self, variant: str) -> str:
        return f"{self._roots[0]}/{variant}"

    def versions(self, project: str, variant: str) -> set[Version]:
        if (project, variant) not in self._pages:
            page = self._page(project, variant) or ""
            links = re.findall(r"""href=["']([^"'#?]+)""", page)
            self._pages[project, variant] = wheel_versions([unquote(x.rpartition("/")[2]) for x in links], project)
        return self._pages[project, variant]

    def _page(self, project: str, variant: str) -> str | None:
        for root in self._roots:
            if (page := self._get(f"{root}/{variant}/{project}/")) is not None:
                self._roots, self._answered = [root], True
                return page
        return None

    @property
    def has_answered(self) -> bool:
        """403 means a missing project on the real index and a bad token on a mirror; one page tells them apart."""
        return self._answered

    def _get(self, url: str) -> str | None:
        if url.startswith("file:"):
            page = Path(unquote(urlsplit(url).path), "index.html")
            return page.read_text(errors="replace") if page.is_file() else None
        import httpx

        try:
            with client(self._settings, url) as session:
                response = session.get(url, headers={"Accept": "text/html"})
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self.unreachable(str(error) or type(error).__name__) from error
        if response.status_code in (403, 404):
            return None
        if not response.is_success:
            raise self.unreachable(f"status {response.status_code}")
        return response.text

    def unreachable(self, reason: str) -> IndexUnreachableError:
        return IndexUnreachableError(
            without_credentials(f"the PyTorch index at {self._roots[0]} cannot be reached ({reason})"),
            "name a mirror with --torch-index",
        )
