"""Locates credentials inside text: URLs, forms, connection strings and shell code."""

import re
import shlex
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus

from chalicelib.domain.security.credential_names import is_credential_name
from chalicelib.domain.security.redaction import DROPPED, MASK

SHELL_DIRECTORY_VARIABLES = frozenset({"PWD", "OLDPWD"})
PLACEHOLDER_PATTERN = r"\{\{ *slotwise\.[^{}]{0,200}\}\}"


class Encoding(Enum):
    """The encoding of a value within the surrounding text."""

    PLAIN = auto()
    URL = auto()
    SHELL = auto()

    def encode(self, value: str) -> str:
        """Return the plaintext `value` as it must be written."""
        if self is Encoding.URL:
            return quote(value, safe="")
        return shlex.quote(value) if self is Encoding.SHELL else value

    def decode(self, text: str) -> list[str]:
        """Return every form in which a target may receive the written value `text`."""
        if self is Encoding.URL:
            return [text, unquote(text), unquote_plus(text)]
        return [text.strip("'\"")] if self is Encoding.SHELL else [text]


class TextSpan(NamedTuple):
    start: int
    end: int
    name: str
    encoding: Encoding


# Repetitions that can fail are bounded, so that scanning stays linear in the length of the text.
_URL_PATTERNS = {
    "password": re.compile(
        r"""://[^\s/:@\[]{0,256}:([^\s/?#"']{1,512}(?=@)|(?!\d*[/?#])[^\s"'@]{1,128}+(?=@))"""
        r"""|https?://([^\s/?#:@"']{1,512})@"""
    ),
    "path": re.compile(
        r"://(?:hooks\.slack\.com/(?:services|workflows|triggers)/|discord(?:app)?\.com/api/webhooks/"
        r"|[\w-]{1,63}\.webhook\.office\.com/webhookb2/|hooks\.zapier\.com/hooks/catch/)([\w/@*${}-]+)"
        r"|://api\.telegram\.org/bot([\w:%*${}-]+)"
    ),
}
"""Matches a URL's userinfo, and the path for services whose webhook URL is itself the credential."""

_ASSIGNMENT_PATTERN = re.compile(r"(?:\A|(?<=[?&#;\s]))([\w.%\[\]-]{1,128})=")
_QUOTED_VALUE_PATTERN = r"""'([^'\n]{1,4096})'|"([^"\n]{1,4096})"|"""
_QUERY_VALUE_PATTERN = re.compile(rf"""{_QUOTED_VALUE_PATTERN}((?:{PLACEHOLDER_PATTERN}|[^&\s"<>])+)""")
_FIRST_VALUE_PATTERN = re.compile(
    rf"""{_QUOTED_VALUE_PATTERN}((?:{PLACEHOLDER_PATTERN}|(?!;[\w ]{{1,64}}=|;\Z)[^&\s])+)"""
)
_SEMICOLON_VALUE_PATTERN = re.compile(r"([^;\n]+)")
_UNAMBIGUOUS_NAME_PATTERN = re.compile(r"passw|pwd|secret|token|api.?key", re.IGNORECASE)
"""After a space, an assignment may be prose or SQL, where `key` and `session` are ordinary words."""

_SHELL_LITERAL = r"""('(?:(?!\$\{)[^'\n]){1,4096}+'|"[^"$`\\\n]{1,4096}+"|[^\s;&|<>()'"$`\\]{1,4096}+)(?![^\s;&|)])"""
_SHELL_ASSIGNMENT_PATTERN = re.compile(rf"(?<![^\s;(])([A-Z][A-Z0-9_]{{0,127}}|--[\w-]{{1,64}})={_SHELL_LITERAL}")
_SHELL_ARGUMENT_NAME = r"([\w-]{0,64}?(?i:password|passwd|secret|token|api[_-]?key))"
_SHELL_OPTION = re.compile(rf"(?<!\S)--(?!no-|ask-|skip-){_SHELL_ARGUMENT_NAME}[ \t]++(?!-){_SHELL_LITERAL}")
_DEFAULT_VALUE = r""":?[-=]("[^"$`\\\n]{1,4096}+"|'[^'$\n]{1,4096}+'|[^}"'$`\\\n]{1,4096}+)\}"""
_SHELL_DEFAULT = re.compile(rf"\$\{{([A-Z][A-Z0-9_]{{0,127}}+){_DEFAULT_VALUE}")
_SHELL_ASSIGNED_DEFAULT = re.compile(rf"""(?<![^\s;(])([A-Z][A-Z0-9_]{{0,127}}+)="?\$\{{\w{{1,128}}+{_DEFAULT_VALUE}""")
_SHELL_FORM_FIELD = re.compile(rf"""(?<![^\s"']){_SHELL_ARGUMENT_NAME}=([^&\s"';|()<>\\]+)""")
_SHELL_JSON_MEMBER = re.compile(rf""""{_SHELL_ARGUMENT_NAME}" ?: ?"([^"\n\\]{{1,4096}})["]""")
_PROGRAM_START = r"""(?<![^\s/;|&("'])"""
_COMMAND_PART = r"""(?:[^\n;|&'"]|'[^'\n]*+'|"[^"\n]*+")"""
# A search ends at the program's next occurrence, where another begins, so that the text is not scanned repeatedly.
_MYSQL_COMMAND, _CURL_COMMAND = (
    rf"{_PROGRAM_START}(?:{program})(?:(?!{_PROGRAM_START}(?:{program})){_COMMAND_PART}){{0,256}}?"
    for program in ("mysql|mariadb", "curl")
)
_PASSWORD_OPTIONS = {
    Encoding.SHELL: re.compile(rf"{_MYSQL_COMMAND} -p(?!\d+:\d){_SHELL_LITERAL}"),
    Encoding.PLAIN: re.compile(rf"""{_CURL_COMMAND} (?:-u ?|--user )["']?[^\s:"']{{1,256}}:([^\s"';|&()<>\\]+)"""),
}
_SHELL_QUERY_PATTERN = re.compile(r"""[?&]([\w.%\[\]-]{1,128})=([^&\s"';|()<>\\]+)""")
_SHELL_HEADER_PATTERN = re.compile(r"""(?:-H|--header)[ =]?["']([\w-]{1,128}): ?([^"'\n\\]{1,4096})["']""")


def find_text_spans(text: str) -> list[TextSpan]:
    """Return the credentials in the URLs and `name=value` pairs of `text`, in order."""
    spans = _remove_overlaps([*_find_url_spans(text), *_find_assignment_spans(text)])
    if spans and text.startswith(f"{spans[0].name}=") and _is_form(text, spans):
        spans[0] = spans[0]._replace(encoding=Encoding.URL)
    return spans


def find_shell_spans(code: str) -> list[TextSpan]:
    """Return the literal credentials in the shell code `code`, in order. An expansion is code, and stays readable."""
    variables = [
        span
        for pattern in (_SHELL_ASSIGNMENT_PATTERN, _SHELL_OPTION, _SHELL_DEFAULT, _SHELL_ASSIGNED_DEFAULT)
        for span in _find_named_spans(pattern, code, Encoding.SHELL)
        if span.name not in SHELL_DIRECTORY_VARIABLES
    ]
    arguments = [
        *_find_url_spans(code),
        *_find_named_spans(_SHELL_QUERY_PATTERN, code, Encoding.URL),
        *_find_named_spans(_SHELL_HEADER_PATTERN, code, Encoding.PLAIN),
        *_find_named_spans(_SHELL_FORM_FIELD, code, Encoding.PLAIN),
        *_find_named_spans(_SHELL_JSON_MEMBER, code, Encoding.PLAIN),
        *(
            TextSpan(*match.span(1), "password", encoding)
            for encoding, pattern in _PASSWORD_OPTIONS.items()
            for match in pattern.finditer(code)
        ),
    ]
    literals = [span for span in arguments if not re.search("[$`]", code[span.start : span.end])]
    return _remove_overlaps([*variables, *literals])


def _is_form(text: str, spans: list[TextSpan]) -> bool:
    """Ignore the values in `spans`: a mask must have the encoding of the value that it stands for."""
    starts, ends = [0, *(span.end for span in spans)], [*(span.start for span in spans), len(text)]
    visible_text = "".join(text[start:end] for start, end in zip(starts, ends, strict=True))
    return not (text.startswith("-") or ";" in visible_text or " " in visible_text)


def _find_url_spans(text: str) -> Iterator[TextSpan]:
    if "://" not in text:
        return
    for name, pattern in _URL_PATTERNS.items():
        for match in pattern.finditer(text):
            yield TextSpan(*_get_value_range(match), name, Encoding.URL if name == "password" else Encoding.PLAIN)


def _find_assignment_spans(text: str) -> Iterator[TextSpan]:
    position = 0
    while assignment := _ASSIGNMENT_PATTERN.search(text, position):
        name, position = assignment[1], assignment.end()
        separator = text[assignment.start() - 1] if assignment.start() else ""
        is_named = is_credential_name(name) and (not separator.isspace() or _UNAMBIGUOUS_NAME_PATTERN.search(name))
        if not (is_named or text.startswith((MASK, DROPPED), position)):
            continue
        is_query = separator in {"?", "&", "#"}
        pattern = (
            _QUERY_VALUE_PATTERN if is_query else _SEMICOLON_VALUE_PATTERN if separator == ";" else _FIRST_VALUE_PATTERN
        )
        if value := pattern.match(text, position):
            yield TextSpan(*_get_value_range(value), name, Encoding.URL if is_query else Encoding.PLAIN)
            position = value.end()


def _find_named_spans(pattern: re.Pattern[str], text: str, encoding: Encoding) -> Iterator[TextSpan]:
    for match in pattern.finditer(text):
        if is_credential_name(match[1]) or match[2] in {MASK, DROPPED}:
            yield TextSpan(*match.span(2), match[1], encoding)


def _get_value_range(match: re.Match[str]) -> tuple[int, int]:
    return match.span(match.lastindex or 0)


def _remove_overlaps(spans: Iterable[TextSpan]) -> list[TextSpan]:
    disjoint: list[TextSpan] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not disjoint or span.start >= disjoint[-1].end:
            disjoint.append(span)
    return disjoint
