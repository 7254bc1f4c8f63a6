"""Splits a script into statements, and replaces parameter markers with SQL."""

from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from chalicelib.data.errors import NonRetryableDataError
from chalicelib.domain.data.sql_lexer import MARKER_PATTERN, SqlDialect, SqlSyntax, SqlToken, TokenKind, tokenize_sql

_ROUTINE_KEYWORDS = {"TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "PACKAGE"}
_NON_ROUTINE_KEYWORDS = {"TABLE", "VIEW", "INDEX", "SEQUENCE", "DATABASE", "SCHEMA"}
_BLOCK_KEYWORDS = {"IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR", "DECLARE"}


class Statement(NamedTuple):
    line_number: int
    tokens: list[SqlToken]
    words: list[str]
    """The text of the statement's tokens in upper case, without whitespace and comments."""

    @property
    def parameter_indexes(self) -> list[int]:
        return [_parse_parameter_index(token) for token in self.tokens if token.kind is TokenKind.MARKER]

    def replace_tokens(self, new_tokens: list[SqlToken]) -> Statement:
        words = [token.text.upper() for token in new_tokens if token.kind is not TokenKind.BLANK]
        return Statement(self.line_number, new_tokens, words)

    def render_sql(self, render_parameter: Callable[[int], str]) -> str:
        return "".join(
            f" {render_parameter(_parse_parameter_index(token))} "
            if token.kind is TokenKind.MARKER
            else MARKER_PATTERN.sub("", token.text)
            for token in self.tokens
        )


def split_statements(sql: str, syntax: SqlSyntax) -> list[Statement]:
    statements: list[Statement] = []
    line_number, in_statement = 1, False
    for token in tokenize_sql(sql, syntax):
        if token.has_quoted_marker:
            raise NonRetryableDataError(
                f"Line {line_number} has a parameter inside quotes; write it without them, where a value can stand"
            )
        if token.kind is TokenKind.END:
            in_statement = in_statement and token.text == ";" and _is_incomplete(statements[-1].words, syntax.dialect)
        elif token.kind is not TokenKind.BLANK and not in_statement:
            statements.append(Statement(line_number, [], []))
            in_statement = True
        if in_statement:
            statements[-1].tokens.append(token)
            if token.kind is not TokenKind.BLANK:
                statements[-1].words.append(token.text.upper())
        line_number += token.text.count("\n")
    for statement in statements:
        while statement.tokens[-1].kind in (TokenKind.BLANK, TokenKind.END):
            statement.tokens.pop()
    return statements


def is_compound(words: Sequence[str]) -> bool:
    """Return whether the MySQL statement in `words` may have a body, whose end only the server can determine."""
    # Twelve words cover the longest DEFINER clause. After a keyword such as TABLE, "event" is only an identifier.
    head = takewhile(lambda word: word not in _NON_ROUTINE_KEYWORDS, words[:12])
    is_routine = words[0] in ("CREATE", "ALTER") and not _ROUTINE_KEYWORDS.isdisjoint(head)
    return is_routine or words[0] in _BLOCK_KEYWORDS or list(words[:2]) == ["BEGIN", "NOT"] or ":" in words[1:2]


def _is_incomplete(words: list[str], dialect: SqlDialect) -> bool:
    """Return whether a semicolon after `words` is part of their statement instead of ending it."""
    if dialect == "mysql":
        return is_compound(words)
    if words[0] != "CREATE" or words[-2:] in ([";", "END"], ["ATOMIC", "END"]):
        return False
    if dialect == "sqlite":
        return words[1:2] == ["TRIGGER"] or words[1:3] in (["TEMP", "TRIGGER"], ["TEMPORARY", "TRIGGER"])
    return words.count("(") > words.count(")") or ("BEGIN", "ATOMIC") in pairwise(words)


def _parse_parameter_index(marker: SqlToken) -> int:
    return int(marker.text.strip("\0"))
