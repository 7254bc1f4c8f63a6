"""Converts between a page cursor and the token that a client receives.

A search may stop at a job that the user may not view, so the token is encrypted and does not reveal the cursor.
"""

import base64
import hashlib

# Only the API loads PyNaCl. The alternative, `cryptography`, would also load in data tasks: PyMySQL imports it.
lazy from nacl.exceptions import CryptoError
lazy from nacl.secret import Aead

from chalicelib.domain.common.validation import create_field_error
from chalicelib.services.common.request_context import RequestContext


def derive_token_key(context: RequestContext) -> bytes:
    """Return a key that binds a token to the user and the request path of `context`."""
    return hashlib.sha256(f"{context.user.page_key}/{context.path}".encode()).digest()


def encrypt_cursor(key: bytes, page_cursor: str) -> str:
    return base64.urlsafe_b64encode(Aead(key).encrypt(page_cursor.encode()), padded=False).decode()


def decrypt_cursor(key: bytes, token: str) -> str:
    """Return the cursor in `token`. Raise a field error unless `encrypt_cursor` returned `token` for `key`."""
    try:
        ciphertext = base64.b64decode(token, b"-_", padded=False, ignorechars=b"", canonical=True)
        return Aead(key).decrypt(ciphertext).decode()
    except ValueError, CryptoError:
        raise create_field_error(
            "pageToken", token, "is not one that this list gave you; send a `nextPageToken` as it came"
        ) from None
