"""The TLS context of outgoing HTTPS calls. aiohttp's own context is global, so it must not be reconfigured."""

import ssl
import threading
from functools import cache

from chalicelib.ports.support.tls import disable_strict_x509

_CREATION_LOCK = threading.Lock()  # `cache` alone would let each prefetch thread load the root certificates.


def get_default_tls_context() -> ssl.SSLContext:
    """Return the process's context. The first call creates it, which is slow because it loads the root certificates."""
    with _CREATION_LOCK:
        return _create_tls_context()


@cache
def _create_tls_context() -> ssl.SSLContext:
    context = disable_strict_x509(ssl.create_default_context())
    context.set_alpn_protocols(["http/1.1"])
    return context
