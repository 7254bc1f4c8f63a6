"""Makes SQLite compare a time placeholder as an instant.

SQLite has no timestamp type. It compares '2030-01-07 09:00:00' with '2030-01-07T08:00:00Z' as text, and a cast to a
timestamp yields the number 2030. So both operands of such a comparison are wrapped in a function that parses them.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from chalicelib.data.errors import NonRetryableDataError
from chalicelib.data.sql.instant_casts import remove_instant_casts
from chalicelib.data.sql.statement_splitter import Statement
from chalicelib.domain.data.sql_lexer import SqlToken, TokenKind
from chalicelib.domain.data.task_specs import InstantText, UnixTimeText

INSTANT_FUNCTION = "slotwise_instant"

_MIN_INSTANT = datetime.min.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SELECTING_FUNCTIONS = {"COALESCE", "IFNULL", "NULLIF", "IIF", "MIN", "MAX"}
"""These return one of their arguments, so the result is an instant if an argument is."""
_CLAUSE_KEYWORDS = {"SELECT", "FROM", "WHERE", "ON", "HAVING", "SET", "VALUES", "RETURNING", "GROUP", "ORDER", "LIMIT"}
_SEPARATORS = _CLAUSE_KEYWORDS | {
    *(",", ";", "AS", "BY", "OR", "ALL", "ASC", "DESC", "NULLS", "WHEN", "THEN", "ELSE", "DO", "LIKE", "GLOB"),
    *("JOIN", "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "NATURAL", "UNION", "EXCEPT", "INTERSECT", "WINDOW"),
}
# A sequence of terms is matched as a string with one symbol for each term: these, "," for a separator, "t" for a term
# whose value is an instant, "u" for a Unix time, and "x" for any other part of an operand.
_SYMBOLS = {"BETWEEN": "B", "AND": "A", "NOT": "N", "IS": "S", "IN": "I", "DISTINCT": "D", "||": "|"}
_SYMBOLS |= dict.fromkeys(["<", "<=", ">", ">=", "=", "==", "!=", "<>"], "=") | dict.fromkeys("+-*/%", "+")
_OPERATORS = {"<=", ">=", "==", "!=", "<>", "||", "<<", ">>", "->", "->>"}
_OPERAND_REGEX = "([tux|+]+)"
_COMPARISON_PATTERN = re.compile(f"(?<![tux|+]){_OPERAND_REGEX}(?:=|SN?(?:D,)?|N?B{_OPERAND_REGEX}A){_OPERAND_REGEX}")
_UNSUPPORTED_OPERATION_PATTERN = re.compile(r"t\+|\+t|tN?I|It")
_TEXT_TYPE_PATTERN = re.compile("CHAR|TEXT|CLOB")
_TIME_TYPE_PATTERN = re.compile("DATE|TIME")


@dataclass
class _Term:
    """A word, an operator, a function call, or an expression in parentheses or in CASE and END."""

    text: str
    symbol: str
    first_index: int
    last_index: int
    """`first_index` and `last_index` refer to the statement's tokens."""


def convert_to_microseconds(value: float | str | bytes | None) -> int | None:
    """Return a sort key for the instant in `value`. Text without an offset is UTC, as in SQLite's date functions."""
    if value is None:
        return None
    if value in ("", 0):  # As the default in COALESCE, these sort before every instant.
        return 0
    try:
        instant = datetime.fromisoformat(value)  # type: ignore[arg-type]
    except TypeError, ValueError:
        raise NonRetryableDataError(
            f"A time placeholder is compared with {value!r:.40}, which is not text such as '2030-01-07 09:00:00'. "
            "Give the placeholder the column's format, as in {{slotwise.scheduledTime | unix}}, and use no CAST"
        ) from None
    return ((instant if instant.tzinfo else instant.replace(tzinfo=UTC)) - _MIN_INSTANT) // _MICROSECOND


def rewrite_time_comparisons(statement: Statement, parameters: Sequence[str | None]) -> Statement:
    """Return `statement` with its time placeholders compared as instants.

    Raise `NonRetryableDataError` where that is impossible.
    """
    if not statement.parameter_indexes:
        return statement
    statement = remove_instant_casts(statement, parameters)
    return statement.replace_tokens(_Rewriter(statement, parameters).rewrite_tokens())


class _Rewriter:
    def __init__(self, statement: Statement, parameters: Sequence[str | None]) -> None:
        self._tokens = statement.tokens
        self._words = _read_words(statement, parameters)
        self._instant_aliases: set[str] = set()
        self._prefixes: dict[int, str] = {}
        self._suffixes: dict[int, str] = {}

    def rewrite_tokens(self) -> list[SqlToken]:
        self._rewrite_terms(self._read_terms(closing=None)[0])
        tokens = []
        for index, token in enumerate(self._tokens):
            prefix, suffix = (
                SqlToken(TokenKind.CODE, texts.get(index, "")) for texts in (self._prefixes, self._suffixes)
            )
            tokens += [part for part in (prefix, token, suffix) if part.text]
        return tokens

    def _read_terms(self, closing: str | None) -> tuple[list[_Term], int]:
        """Return the terms before the word `closing`, and that word's token index. Nested terms are rewritten."""
        terms: list[_Term] = []
        clause, expects_assignment = "", False
        for term in self._words:
            previous = terms[-1] if terms else _Term("", ",", 0, 0)
            if previous.text == ".":
                term.symbol = "x"
            elif term.text == closing:
                return terms, term.last_index
            elif term.text in _CLAUSE_KEYWORDS or term.text == ",":
                clause = clause if term.text == "," else term.text
                expects_assignment = clause == "SET"
            elif term.text == "=" and expects_assignment:
                term.symbol, expects_assignment = ",", False
            elif term.text in ("(", "CASE"):
                function = (
                    terms.pop()
                    if term.text == "(" and previous.symbol == "x" and previous.text.isidentifier()
                    else None
                )
                term = self._read_nested_term(term, function)
            if previous.text == "AS":
                term.symbol = "x" if term.symbol == "t" else term.symbol  # The body of a CTE is not a value.
                if term.text and _is_instant_alias(terms, clause):
                    self._instant_aliases.add(term.text)
            elif term.symbol == "x" and term.text in self._instant_aliases:
                term.symbol = "t"
            terms.append(term)
        return terms, len(self._tokens) - 1

    def _read_nested_term(self, opening: _Term, function: _Term | None) -> _Term:
        terms, last_index = self._read_terms(closing=")" if opening.text == "(" else "END")
        is_instant = self._rewrite_terms(terms)
        if function and function.text == "CAST":
            self._validate_cast(terms, is_instant=is_instant)
        is_instant = is_instant and (function is None or function.text in _SELECTING_FUNCTIONS)
        return _Term("", "t" if is_instant else "x", (function or opening).first_index, last_index)

    def _rewrite_terms(self, terms: list[_Term]) -> bool:
        """Wrap the operands of the comparisons in `terms`, and return whether the value of `terms` is an instant."""
        symbols = "".join(term.symbol for term in terms)
        symbols = re.sub(r"t(?=\|)|(?<=\|)t", "x", symbols)  # A concatenation is text.
        if _UNSUPPORTED_OPERATION_PATTERN.search(symbols):
            raise NonRetryableDataError(
                "SQLite has a time placeholder as text, so arithmetic and IN do not work on it. Write an offset as in "
                "{{slotwise.scheduledTime - 1h}}, or use datetime({{slotwise.scheduledTime}})"
            )
        for comparison in _COMPARISON_PATTERN.finditer(symbols):
            operands = [terms[slice(*comparison.span(group))] for group in (1, 2, 3) if comparison[group]]
            for operand in operands:
                if "t" in comparison[0]:
                    self._wrap_operand(operand, f" {INSTANT_FUNCTION}(", ") ")
                elif [term.symbol for term in operand] == ["u"]:
                    # The cast gives it integer affinity, with which it compares correctly with numbers and with text.
                    self._wrap_operand(operand, " CAST(", " AS INTEGER) ")
        value_length = next((index for index, term in enumerate(terms) if term.text == "FROM"), len(terms))
        return "t" in _COMPARISON_PATTERN.sub("x", symbols[:value_length])

    def _wrap_operand(self, operand: list[_Term], prefix: str, suffix: str) -> None:
        first_index, last_index = operand[0].first_index, operand[-1].last_index
        self._prefixes[first_index] = prefix + self._prefixes.get(first_index, "")
        self._suffixes[last_index] = self._suffixes.get(last_index, "") + suffix

    def _validate_cast(self, terms: list[_Term], *, is_instant: bool) -> None:
        texts = [term.text for term in terms]
        type_name = " ".join(texts[texts.index("AS") + 1 :]).strip() if "AS" in texts else "TEXT"
        is_placeholder = bool(terms) and self._tokens[terms[0].first_index].kind is TokenKind.MARKER
        if (is_instant and not _TEXT_TYPE_PATTERN.search(type_name)) or (
            is_placeholder and _TIME_TYPE_PATTERN.search(type_name)
        ):
            raise NonRetryableDataError(
                f"In SQLite, CAST(... AS {type_name}) turns a time into its year. Remove the CAST; for a date or a "
                "number, write {{slotwise.scheduledTime | date}} or {{slotwise.scheduledTime | unix}}"
            )


def _is_instant_alias(terms: list[_Term], clause: str) -> bool:
    """Return whether `terms`, which end in AS, end in a select list's item that is only an instant."""
    return clause == "SELECT" and [term.symbol for term in terms[-3:-1]] == [",", "t"]


def _read_words(statement: Statement, parameters: Sequence[str | None]) -> Iterator[_Term]:
    """Yield a term for each token that is not blank, with the characters of an operator joined."""
    values = (parameters[index] for index in statement.parameter_indexes)
    tokens, first_index = statement.tokens, 0
    while first_index < len(tokens):
        last_index, text = first_index, tokens[first_index].text.upper()
        while last_index + 1 < len(tokens) and text + tokens[last_index + 1].text in _OPERATORS:
            last_index += 1
            text += tokens[last_index].text
        if tokens[first_index].kind is TokenKind.MARKER:
            value = next(values)
            symbol = "t" if isinstance(value, InstantText) else "u" if isinstance(value, UnixTimeText) else "x"
            yield _Term(text, symbol, first_index, last_index)
        elif tokens[first_index].kind is not TokenKind.BLANK:
            yield _Term(text, "," if text in _SEPARATORS else _SYMBOLS.get(text, "x"), first_index, last_index)
        first_index = last_index + 1
