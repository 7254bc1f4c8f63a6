"""The certificate verification settings that all TLS clients share."""

import ssl


def disable_strict_x509(context: ssl.SSLContext) -> ssl.SSLContext:
    """Disable Python's strict RFC 5280 checks in `context`. The chain and host name are still verified, as in curl.

    The strict checks reject a CA from a plain `openssl req -x509`, and the certificates that MySQL generates for
    itself.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
