"""Decides from its name whether a header, variable, parameter or JSON member holds a credential."""

import re
from functools import lru_cache

CREDENTIAL_KEYWORDS = (
    *("auth", "bearer", "cookie", "credential", "jwt", "key", "pass", "pwd"),
    *("secret", "session", "sig", "token", "_pat", "-pat"),
)
"""Every credential name contains one of these, in lower case. Text without any needs no closer inspection."""

_WORD_BOUNDARY_PATTERN = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")

# The patterns below match a name's words, in lower case and separated by single spaces.
_CREDENTIAL_PATTERN = re.compile(
    r"auth|bearer|cookie|credential|jwt|key|passw|pwd|secret|session|signature|token"
    r"|pass ?(?:phrase|code)|pass$(?<!bypass)(?<!compass)|\bsig\b| pat$"
)
_ORDINARY_WORDS_PATTERN = re.compile(
    r"author(?!i[sz])|authentic(?:ity)?$|secretar|tokeni[sz]|key ?(?:word|board|space|note|frame)"
    r"|\b(?:mon|don|tur|hoc|joc|whis)key|^primary keys?"
    r"|\b(?:sort|sorting|partition|foreign|unique|range|row|shard|group|order|lookup|join|cache|object|s3|tag"
    r"|dedup|deduplication|idempotency|issue|public|kms|ssekms|parameter) ?keys?\b"
    r"|\b(?:max|min|num|total|input|output|prompt|completion)(?: \w+)? tokens\b"
)
_METADATA_SUFFIX_PATTERN = re.compile(
    r" (?:file|path|dir|directory|url|uri|endpoint|host|port|arn|name|names|type|method|mode|scheme|algorithm"
    r"|version|region|prefix|column|columns|field|fields|expression|count|length|size|limit|ttl|timeout|expiry"
    r"|enabled|required)$"
)
"""A name with this ending describes a credential, as `TOKEN_FILE` does, and does not hold one."""

_CONTAINER_PATTERN = re.compile(r"\b(?:auth|authentication|authorization|credentials?|secrets?|passwords?|cookies?)$")


@lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    """Return True if `name` contains a credential keyword that is not part of an ordinary word or phrase.

    Keywords match as substrings, because names such as `PGPASSWORD` and `apikey` have no word boundaries.
    """
    words = _split_words(name)
    return bool(
        _CREDENTIAL_PATTERN.search(_ORDINARY_WORDS_PATTERN.sub("-", words))
    ) and not _METADATA_SUFFIX_PATTERN.search(words)


@lru_cache(maxsize=4096)
def is_credential_container(name: str) -> bool:
    """Return True if every value inside an object called `name` is a credential, whatever its own name."""
    return bool(_CONTAINER_PATTERN.search(_split_words(name)))


def _split_words(name: str) -> str:
    return _WORD_BOUNDARY_PATTERN.sub(" ", name).strip().lower()
