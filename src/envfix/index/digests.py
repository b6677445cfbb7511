"""Hashes for the files of an index that publishes none."""

import hashlib
from dataclasses import replace

from envfix.index.http import client
from envfix.index.settings import IndexSettings
from envfix.model.errors import WorkError
from envfix.model.plan import Artifact, PackageChange
from envfix.model.request import Progress


def with_digests(change: PackageChange, settings: IndexSettings, progress: Progress) -> PackageChange:
    artifacts = [one for one in change.artifacts if one.sha256 or one.commit]
    for one in () if artifacts else change.artifacts:
        progress(f"downloading {one.filename} for its hash")
        artifacts.append(replace(one, sha256=_digest(one, settings)))
    return replace(change, artifacts=tuple(artifacts))


def _digest(artifact: Artifact, settings: IndexSettings) -> str:
    import httpx

    fault = f"the index gives no hash for {artifact.filename}, and it cannot be downloaded"
    if settings.offline:
        raise WorkError(fault, "leave out --offline")
    url, hasher = settings.with_credentials(artifact.url), hashlib.sha256()
    try:
        with client(settings, url) as session, session.stream("GET", url) as response:
            if not response.is_success:
                raise WorkError(f"{fault} (status {response.status_code})")
            for block in response.iter_bytes():
                hasher.update(block)
    except httpx.HTTPError as error:
        raise WorkError(f"{fault} ({error or type(error).__name__})") from error
    return hasher.hexdigest()
