"""Splits a URL into the origin and the request target."""

import re
import string
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from yarl import URL

from chalicelib.ports.http import HttpCallError

_MAX_CACHED_ORIGINS = 4096

_URL_PATTERN = re.compile(r"(https?://[^/?#@\x00-\x20]+)(?:/|(?=[?#]|\Z))([^#]*)", re.IGNORECASE)
_UNSAFE_CHARACTER_PATTERN = re.compile(r"[^!-~]")


class UrlOrigin(NamedTuple):
    url: URL
    scheme: str
    host: str
    """The host and port in the format of the `Host` header."""


def split_url(url: str) -> tuple[UrlOrigin, str]:
    """Return the origin of `url`, and its path and query without normalization.

    yarl would rewrite escapes and dot segments, which invalidates signed URLs.
    """
    if (match := _URL_PATTERN.match(url)) is None:
        raise HttpCallError("The URL must begin with http:// or https:// and a host without spaces or a login")
    origin, path = match.groups()
    if _UNSAFE_CHARACTER_PATTERN.search(path):
        path = quote(path, safe=string.punctuation, errors="surrogatepass")
    return _parse_origin(origin), "/" + path


@lru_cache(maxsize=_MAX_CACHED_ORIGINS)
def _parse_origin(text: str) -> UrlOrigin:
    try:
        url = URL(text).origin()
    except ValueError, IndexError:
        raise HttpCallError("The URL is not valid; check its host and port") from None
    return UrlOrigin(url, url.scheme, url.host_port_subcomponent or "")
