"""An HTTP client with the user's certificates. Credentials come from the URL or from ~/.netrc."""

import contextlib
import netrc
import os
import ssl
from typing import TYPE_CHECKING

from envfix.index.settings import IndexSettings
from envfix.model.errors import WorkError

if TYPE_CHECKING:
    import httpx


def client(settings: IndexSettings, url: str) -> "httpx.Client":
    import httpx

    address = httpx.URL(url)
    trusted = {address.host, address.netloc.decode()} & set(settings.trusted_hosts)
    verify: ssl.SSLContext | bool = not trusted
    if address.scheme == "https" and not trusted:
        try:
            verify = ssl.create_default_context(cafile=settings.certificate) if settings.certificate else _default()
            if settings.client_certificate:
                verify.load_cert_chain(settings.client_certificate)
        except OSError as error:
            raise WorkError(f"the configured certificate cannot be used: {error}") from error
    auth = None
    if not address.userinfo:
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            auth = httpx.NetRCAuth(os.environ.get("NETRC"))
    return httpx.Client(verify=verify, auth=auth, follow_redirects=True, timeout=httpx.Timeout(30, connect=8))


def _default() -> ssl.SSLContext:
    import httpx

    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context
