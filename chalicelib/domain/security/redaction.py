"""Masks secrets in responses, audit items and output."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, quote_plus

MASK = "********"
DROPPED = "__DROPPED__"
"""Replaces a credential that an edit was not allowed to keep. An attempt that would send it fails instead."""

UNMATCHED_MASK_MESSAGE = "is a mask, and no stored value stands behind it; send the real value"

_PASSWORD_MASK = "***"

_MIN_SECRET_LENGTH = 4
"""Masking shorter text would make the output unreadable, and the masks' context would reveal the secret."""

_ESCAPE_PATTERN = re.compile(r"(?:\\u00|%)([0-7][0-9a-f])|&#x([0-7][0-9a-f]);|&#([0-9]{2,3});", re.IGNORECASE)

_SUCCESS_EXCERPT_BYTES = 300
"""This limit keeps the record of a simple run within one DynamoDB write unit."""

_FAILURE_EXCERPT_BYTES = 1000
"""The bytes kept from each end: the start identifies the output, and the end usually holds the error."""

TRUNCATION_MARKER = "\n[…]\n"


def redact_secrets(text: str, secrets: Iterable[str]) -> str:
    """Mask each of `secrets` in `text`, in every encoding in which a server may echo it."""
    return mask_encoded_forms(text, get_encoded_forms(secrets))


def redact_password(text: str, password: str | None, *derived_tokens: str) -> str:
    """Mask the `password` of a login, and the `derived_tokens` that contain it, in a message from the server.

    Unlike `redact_secrets`, this masks a password of any length, and does not split it as if it were a header.
    """
    if not password:
        return text
    collapsed = " ".join(password.split())  # Error messages have their whitespace collapsed.
    forms = {*_encode_secret(password), collapsed, base64.b64encode(password.encode()).decode(), *derived_tokens}
    return _replace_with_mask(text, _sort_longest_first(forms - {""}), _PASSWORD_MASK)


def get_encoded_forms(secrets: Iterable[str]) -> list[str]:
    """Return the encodings of `secrets` and of their parts, longest first."""
    return _sort_longest_first({*_encode_secret(part) for secret in secrets for part in _split_secret(secret)})


def _sort_longest_first(forms: Iterable[str]) -> list[str]:
    """Order `forms` for masking. Masking a short form first would leave the rest of a longer one that contains it."""
    return sorted(forms, key=lambda form: (-len(form), form))


def mask_encoded_forms(text: str, encoded_forms: Sequence[str]) -> str:
    if not encoded_forms or not _ESCAPE_PATTERN.search(text := _replace_with_mask(text, encoded_forms)):
        return text
    return "\n".join(_mask_escaped_line(line, encoded_forms) for line in text.split("\n"))


def _mask_escaped_line(line: str, encoded_forms: Sequence[str]) -> str:
    # Encoders differ in which characters they escape. Unescaping alters the line, so it is kept only if it exposes a
    # secret.
    unescaped = _ESCAPE_PATTERN.sub(
        lambda match: chr(int(match[3]) if match[3] else int(match[1] or match[2], 16)), line
    )
    return (
        masked if unescaped != line and (masked := _replace_with_mask(unescaped, encoded_forms)) != unescaped else line
    )


def _replace_with_mask(text: str, encoded_forms: Iterable[str], mask: str = MASK) -> str:
    for form in encoded_forms:
        text = text.replace(form, mask)
    return text


def _split_secret(secret: str) -> Iterator[str]:
    """Return `secret` and the parts that a server may parse from it as a header: a token, a cookie's value or a
    password.
    """
    scheme, _, rest = secret.partition(" ")
    parts = [secret, secret.strip(), *(pair.partition("=")[2].strip('" ') for pair in re.split("[;,]", secret))]
    if rest:
        parts.append(rest.strip())
    if scheme.lower() == "basic":
        try:
            user_password = base64.b64decode(rest).decode()
        except ValueError:
            pass
        else:
            parts += [user_password, user_password.partition(":")[2]]
    return (part for part in parts if len(part) >= _MIN_SECRET_LENGTH)


def _encode_secret(part: str) -> set[str]:
    escaped = json.dumps(part)[1:-1]
    latin = part.encode().decode("latin-1")  # Most servers decode headers as Latin-1.
    return {
        part,
        escaped,
        escaped.replace("/", "\\/"),
        json.dumps(part, ensure_ascii=False)[1:-1],
        html.escape(part),
        html.escape(part, quote=False),
        json.dumps(latin)[1:-1],
        latin,
        quote(part),
        quote(part, safe=""),
        quote_plus(part),
        base64.b64encode(part.encode(), padded=False).decode(),
    }


def build_output_excerpt(
    output: bytes, encoded_forms: Sequence[str], *, is_success: bool, is_complete: bool = True
) -> str | None:
    """Return `output` masked and truncated.

    Unless `is_complete`, its end is omitted: it is arbitrary, and may be a partial secret.
    """
    if not output:
        return None
    # Mask before truncating, or a secret that spans the truncation point would be partly exposed.
    masked = mask_encoded_forms(output.decode(errors="replace"), encoded_forms).encode()
    max_bytes = _SUCCESS_EXCERPT_BYTES if is_success else 2 * _FAILURE_EXCERPT_BYTES
    if len(masked) <= max_bytes:
        return masked.decode()
    if is_success or not is_complete:
        return masked[:max_bytes].decode(errors="ignore") + "…"
    return (
        masked[:_FAILURE_EXCERPT_BYTES].decode(errors="ignore")
        + TRUNCATION_MARKER
        + masked[-_FAILURE_EXCERPT_BYTES:].decode(errors="ignore")
    )
