"""Splits SQL into tokens, distinguishing code from quoted text and comments."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import Literal, NamedTuple

SqlDialect = Literal["postgresql", "mysql", "sqlite"]


class SqlSyntax(NamedTuple):
    dialect: SqlDialect
    """DuckDB uses the PostgreSQL dialect."""
    backslash_escapes: bool = False
    """Whether a backslash is an escape character in a plain string literal. This is a server setting."""
    foreign_quotes: bool = False
    """Whether dollar quotes and backticks delimit quoted text, even if `dialect` does not have them."""


class TokenKind(Enum):
    BLANK = auto()
    """Whitespace or a comment."""
    QUOTED = auto()
    MARKER = auto()
    CODE = auto()
    END = auto()
    """A semicolon, or the replacement that MySQL's `DELIMITER` command has set."""


class SqlToken(NamedTuple):
    kind: TokenKind
    text: str

    @property
    def has_quoted_marker(self) -> bool:
        """Whether the token is quoted text that contains a parameter marker, which cannot be bound there."""
        return self.kind is TokenKind.QUOTED and MARKER_PATTERN.search(self.text) is not None


MARKER_PATTERN = re.compile(r"\0(\d+)\0")
_DELIMITER_PATTERN = re.compile(r"(?i:delimiter)[ \t]+(\S+)")
_COMMENT_BOUNDARY_PATTERN = re.compile(r"/\*|\*/")


def tokenize_sql(sql: str, syntax: SqlSyntax) -> Iterator[SqlToken]:
    offset, delimiter, between_statements = 0, ";", True
    while offset < len(sql):
        if between_statements and syntax.dialect == "mysql" and (command := _DELIMITER_PATTERN.match(sql, offset)):
            kind, end, delimiter = TokenKind.BLANK, command.end(), command[1]
        elif sql.startswith(delimiter, offset):
            kind, end = TokenKind.END, offset + len(delimiter)
        elif syntax.dialect == "postgresql" and sql.startswith("/*", offset):
            kind, end = _scan_nested_comment(sql, offset)
        else:
            match = _compile_token_pattern(syntax).match(sql, offset)
            assert match
            kind, end = TokenKind[str(match.lastgroup)], match.end()
        yield SqlToken(kind, sql[offset:end])
        offset, between_statements = end, kind is TokenKind.END or (between_statements and kind is TokenKind.BLANK)


def _scan_nested_comment(sql: str, start: int) -> tuple[TokenKind, int]:
    depth = 0
    for boundary in _COMMENT_BOUNDARY_PATTERN.finditer(sql, start):
        depth += 1 if boundary[0] == "/*" else -1
        if not depth:
            return TokenKind.BLANK, boundary.end()
    return TokenKind.QUOTED, len(sql)


@cache
def _compile_token_pattern(syntax: SqlSyntax) -> re.Pattern[str]:
    string = _build_quote_regex("'", syntax.backslash_escapes)
    letter = r"\w\x80-\U0010ffff"
    dollar_quote = rf"(?P<tag>\$(?!\d)[{letter}]*\$).*?(?:(?P=tag)|\Z)"
    match syntax.dialect:
        case "postgresql":
            comments = [r"--[^\n\r]*"]
            quotes = [string, _build_quote_regex('"'), "[eE]" + _build_quote_regex("'", True), dollar_quote]
            word = rf"[{letter}][{letter}$]*"
        case "mysql":
            # MySQL executes the content of /*! */, so it counts as code.
            comments = [r"(?:--(?=\s|\Z)|#)[^\n]*", r"/\*(?!M?!).*?\*/"]
            quotes = [string, _build_quote_regex('"', syntax.backslash_escapes), _build_quote_regex("`")]
            word = rf"[{letter}]+"
        case "sqlite":
            comments = [r"--[^\n]*", r"/\*.*?(?:\*/|\Z)"]
            quotes = [string, _build_quote_regex('"'), _build_quote_regex("`"), r"\[[^\]]*\]?"]
            word = rf"[{letter}]+"
    if syntax.foreign_quotes:
        # A dollar sign inside an identifier does not open a quote.
        quotes.append(_build_quote_regex("`") if dollar_quote in quotes else rf"(?<![\w$]){dollar_quote}")
    regexes_by_kind = {
        "BLANK": [r"[\s\ufeff]+", *comments],
        "QUOTED": quotes,
        "MARKER": [MARKER_PATTERN.pattern],
        "CODE": [word, "."],
    }
    return re.compile(
        "|".join(f"(?P<{kind}>{'|'.join(regexes)})" for kind, regexes in regexes_by_kind.items()), re.DOTALL
    )


def _build_quote_regex(quote: str, backslash_escapes: bool = False) -> str:
    """Return a regex for text enclosed in `quote`.

    An unclosed quote matches to the end, and the database reports the error.
    """
    content = rf"[^{quote}\\]+|\\." if backslash_escapes else f"[^{quote}]+"
    return f"{quote}(?:{content}|{quote}{quote})*+{quote}?"
