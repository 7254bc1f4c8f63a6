"""Validates user-supplied HTTP header names and values."""

import re
from typing import Annotated

from pydantic import Field

from chalicelib.domain.common.model import validate_on_input
from chalicelib.domain.security.redaction import MASK, UNMATCHED_MASK_MESSAGE

HTTP_TOKEN_PATTERN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
"""Matches an HTTP token, such as a header name or a method."""

_RESERVED_HEADER_PATTERN = re.compile(
    r"slotwise-.*|webhook-(id|timestamp|signature)|idempotency-key|host|content-length|transfer-encoding"
    r"|connection|upgrade|te|expect",
    re.IGNORECASE,
)


def _validate_header_name(text: str) -> str:
    if not HTTP_TOKEN_PATTERN.fullmatch(text):
        raise ValueError("is not a header name; use letters, digits and '-', without a colon")
    if _RESERVED_HEADER_PATTERN.fullmatch(text):
        raise ValueError("is a header that Slotwise sets itself; leave it out")
    return text


def _validate_header_value(text: str) -> str:
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
        raise ValueError("contains a line break or control character; remove it")
    return text.strip()


def validate_unmasked_header(text: str) -> str:
    if (value := _validate_header_value(text)) == MASK:
        raise ValueError(UNMATCHED_MASK_MESSAGE)
    return value


HeaderName = Annotated[str, Field(max_length=128), validate_on_input(_validate_header_name)]
HeaderValue = Annotated[str, Field(max_length=8192), validate_on_input(_validate_header_value)]
"""A header value. It may be `MASK`, which saving a job either replaces with the stored value or rejects."""
