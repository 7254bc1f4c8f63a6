"""Makes the standard `CAST(<placeholder> AS timestamptz)` work in databases that lack that type."""

from collections.abc import Sequence

from chalicelib.data.sql.statement_splitter import Statement
from chalicelib.domain.data.sql_lexer import TokenKind
from chalicelib.domain.data.task_specs import InstantText

_TIMESTAMP_TYPES = (["TIMESTAMPTZ"], ["TIMESTAMP"], ["TIMESTAMP", "WITH", "TIME", "ZONE"], ["DATETIME"])


def remove_instant_casts(statement: Statement, parameters: Sequence[str | None]) -> Statement:
    """Return `statement` with each cast of an instant or NULL parameter to a timestamp replaced by the parameter."""
    words = statement.words
    token_indexes = [index for index, token in enumerate(statement.tokens) if token.kind is not TokenKind.BLANK]
    marker_indexes = [
        index
        for index, token_index in enumerate(token_indexes)
        if statement.tokens[token_index].kind is TokenKind.MARKER
    ]
    removed_indexes: set[int] = set()
    for index, parameter_index in zip(marker_indexes, statement.parameter_indexes, strict=True):
        if words[index - 2 : index] == ["CAST", "("] and isinstance(parameters[parameter_index], InstantText | None):
            for type_words in _TIMESTAMP_TYPES:
                end = index + len(type_words) + 2
                if words[index + 1 : end + 1] == ["AS", *type_words, ")"]:
                    removed_indexes.update(token_indexes[index - 2 : index], token_indexes[index + 1 : end + 1])
    return statement.replace_tokens(
        [token for index, token in enumerate(statement.tokens) if index not in removed_indexes]
    )
