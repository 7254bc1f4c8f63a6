"""Validates and normalizes names, folder paths, mail addresses and URLs."""

import re
import unicodedata
from email.utils import getaddresses, quote
from typing import Annotated
from urllib.parse import SplitResult, urlsplit

from pydantic import Field

from chalicelib.domain.common.model import validate_on_input

ROOT_FOLDER = ""
_MAX_NAME_LENGTH = 128
_MAX_FOLDER_LENGTH = 512
_MAX_FOLDER_DEPTH = 16
_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji require these characters.
_IDEOGRAPHIC_SPACE = "\u3000"  # Chinese and Japanese keyboards produce it, and it is visibly wider.
_FLAG_EMOJI_PATTERN = re.compile(
    "\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f"
)  # Subdivision flags, such as Scotland's.
VARIABLE_NAME_PATTERN = re.compile(r"[A-Za-z_]\w*", re.ASCII)
"""The name of an environment variable that every shell accepts."""
_EMAIL_PATTERN = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?", re.ASCII | re.IGNORECASE)

# Unicode's non-ASCII spaces, then the letters and marks that render as whitespace or are invisible.
_INVISIBLE_CHARACTER_PATTERN = re.compile(
    r"[\xa0\u1680\u2000-\u200b\u202f\u205f\u3000"
    r"\xad\u034f\u115f\u1160\u17b4\u17b5\u180e\u2060\u2800\u3164\ufeff\uffa0]"
    # Other scripts and emoji need joiners and variation selectors, but between ASCII characters they have no effect.
    r"|(?<![^ -~])[\u200c\u200d\ufe00-\ufe0f]+(?![^ -~])"
)


def describe_invisible_character(text: str, allowed: str = "") -> str | None:
    """Return an error message for the first invisible character of `text` that is not in `allowed`, or None."""
    for match in _INVISIBLE_CHARACTER_PATTERN.finditer(text):
        if (character := match[0][0]) not in allowed:
            character_name = f"U+{ord(character):04X} ({unicodedata.name(character).lower()})"
            return f"contains {character_name} at character {match.start() + 1}; use a plain space there, or remove it"
    return None


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC, because keyboards and file systems compose accented letters differently."""
    return unicodedata.normalize("NFC", text)


def _normalize_with_limit(text: str, max_length: int) -> str:
    """Normalize `text`, then check `max_length`.

    NFC expands some letters, and a record with an overlong name is unreadable.
    """
    if len(text := normalize_unicode(text)) > max_length:
        raise ValueError(f"is too long once its accents are spelled out; use at most {max_length} characters")
    return text


def _validate_name(text: str) -> str:
    if "/" in text:
        raise ValueError("contains '/'; use `folder` for the path")
    return _normalize_with_limit(_validate_printable(text), _MAX_NAME_LENGTH)


def _validate_printable(text: str) -> str:
    for character in _FLAG_EMOJI_PATTERN.sub("", text):
        category = unicodedata.category(character)
        # Unassigned code points (Cn) are accepted, because an older Python classifies newer emoji as unassigned.
        if category in {"Cc", "Cf", "Cs", "Zl", "Zp"} and character not in _JOINERS:
            raise ValueError(f"contains the unprintable character U+{ord(character):04X}; remove it")
    if text != text.strip():
        raise ValueError("begins or ends with a space; remove it")
    if text.strip(_JOINERS) in {"", ".", ".."}:
        raise ValueError("cannot be part of a URL; use a name with a letter or digit")
    return text


def _validate_folder(text: str) -> str:
    path = text.strip("/")
    parts = path.split("/") if path else []
    if len(parts) > _MAX_FOLDER_DEPTH:
        raise ValueError(f"is too deep; use at most {_MAX_FOLDER_DEPTH} levels")
    if "" in parts:
        raise ValueError("has an empty level; write a path such as 'Sample/Flows'")
    return _normalize_with_limit("/".join(map(_validate_printable, parts)), _MAX_FOLDER_LENGTH)


def _reject_invisible_characters(text: str) -> str:
    if problem := describe_invisible_character(text, allowed=_IDEOGRAPHIC_SPACE):
        raise ValueError(problem)
    return text


def get_folder_ancestry(folder: str) -> list[str]:
    """Return the root folder, each further ancestor of `folder`, and `folder` itself, in that order."""
    parts = folder.split("/") if folder else []
    return ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]


def _parse_mailbox(text: str) -> tuple[str, str]:
    """Return the display name, which may be empty, and the address of `ops@example.com` or `Ops <ops@example.com>`."""
    name, address = "", text
    if "<" in text and text.endswith(">") and len(mailboxes := getaddresses([text])) == 1:
        name, address = mailboxes[0]
    # A mail library decodes "=?...?=", which could encode another address or a line break.
    if not _EMAIL_PATTERN.fullmatch(address) or "=?" in text or not text.isprintable():
        raise ValueError("is not a mail address; write one, such as 'ops@example.com' or 'Ops <ops@example.com>'")
    return name, address


def _normalize_recipient(text: str) -> str:
    """Drop the display name, because the rules on recipients compare addresses."""
    return _parse_mailbox(text)[1]


def _normalize_sender(text: str) -> str:
    name, address = _parse_mailbox(text)
    return f'"{quote(name)}" <{address}>' if re.search(r"[^\w ]", name) else f"{name} <{address}>" if name else address


def split_url(text: str, *schemes: str) -> SplitResult:
    if re.search(r"[\x00-\x1f\x7f\\]", text) or text != text.strip():
        raise ValueError("contains a control character, a backslash or a space at one end; remove it")
    try:
        parts = urlsplit(text)
        parts.port  # noqa: B018 - reading it checks it
    except ValueError:
        raise ValueError("has a host or port that cannot be read; write it as 'host.example.com:8443'") from None
    if parts.scheme not in schemes or not parts.hostname or " " in parts.netloc:
        raise ValueError(
            f"needs a scheme and a host; begin it with {' or '.join(f'{scheme}://host' for scheme in schemes)}"
        )
    return parts


def _validate_web_url(text: str) -> str:
    if "@" in split_url(text, "https", "http").netloc:
        raise ValueError("holds a login, which would show wherever the URL does; use a header or a connection")
    return text


def get_origin_url(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


Name = Annotated[str, Field(min_length=1, max_length=_MAX_NAME_LENGTH), validate_on_input(_validate_name)]
Folder = Annotated[str, Field(max_length=_MAX_FOLDER_LENGTH), validate_on_input(_validate_folder)]
NewName = Annotated[Name, validate_on_input(_reject_invisible_characters)]
"""A name that is being assigned. A `Name` only refers to an existing name, which may predate this rule."""
NewFolder = Annotated[Folder, validate_on_input(_reject_invisible_characters)]
Email = Annotated[str, Field(max_length=254), validate_on_input(_normalize_recipient)]
Sender = Annotated[str, Field(max_length=254), validate_on_input(_normalize_sender)]
"""An address that keeps its display name, for a mail's `From` header."""
WebUrl = Annotated[str, Field(max_length=4096), validate_on_input(_validate_web_url)]
Description = Annotated[str, Field(max_length=2000)]
ExternalId = Annotated[str, Field(min_length=1, max_length=256)]
