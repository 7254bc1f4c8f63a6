"""Interprets the TLS options of a MySQL URL.

In SQLAlchemy and PyMySQL, `ssl_disabled=false` disables TLS, `ssl_verify_cert` drops the CA and the client certificate,
and `ssl_verify_identity` verifies no host name unless there is a CA.
"""

import ssl
from typing import Any

from sqlalchemy import URL
from sqlalchemy.util import asbool

from chalicelib.ports.support.tls import disable_strict_x509

_BOOLEAN_OPTIONS = ("ssl", "ssl_disabled", "ssl_verify_cert", "ssl_verify_identity", "ssl_check_hostname")
TLS_OPTIONS = (*_BOOLEAN_OPTIONS, "ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher")


def build_tls_arguments(url: URL) -> dict[str, Any]:
    """Return PyMySQL's TLS arguments for `url`.

    Without any, PyMySQL uses TLS if the server offers it, and verifies nothing.
    """
    options = {name: values[-1] for name, values in url.normalized_query.items() if name in TLS_OPTIONS}
    flags = {name: asbool(options[name]) for name in _BOOLEAN_OPTIONS if name in options}
    if flags.get("ssl_disabled") or flags.get("ssl") is False:
        return {"ssl_disabled": True}
    return {"ssl": _build_ssl_context(options, flags)} if options else {}


def _build_ssl_context(options: dict[str, str], flags: dict[str, bool]) -> ssl.SSLContext:
    context = disable_strict_x509(
        ssl.create_default_context(cafile=options.get("ssl_ca"), capath=options.get("ssl_capath"))
    )
    verify_certificate = flags.get("ssl_verify_cert", "ssl_ca" in options or "ssl_capath" in options)
    context.check_hostname = flags.get("ssl_verify_identity", flags.get("ssl_check_hostname", verify_certificate))
    context.verify_mode = ssl.CERT_REQUIRED if verify_certificate or context.check_hostname else ssl.CERT_NONE
    if "ssl_cert" in options:
        # Without a password argument, OpenSSL would prompt on the terminal for the password of an encrypted key.
        context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"), options.get("ssl_key_password", ""))
    if "ssl_cipher" in options:
        context.set_ciphers(options["ssl_cipher"])
    return context
