"""Validates SQL imports, SQL scripts and the column names of published results."""

import re

from chalicelib.data.duckdb.quoting import require_distinct_names
from chalicelib.data.errors import NonRetryableDataError
from chalicelib.data.sql.column_conversion import ResultField
from chalicelib.data.sql.statement_splitter import Statement

_QUERY_KEYWORDS = {"SELECT", "WITH", "VALUES", "TABLE", "(", "SHOW", "EXPLAIN", "DESCRIBE", "DESC"}
_TRANSACTION_KEYWORDS = {"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT"}
_AUTOCOMMIT_PATTERN = re.compile(r"(?:^SET|,|@ @|\.|SESSION|LOCAL) AUTOCOMMIT (?:: )?= (?!(?:0|OFF|FALSE)\b)")


def validate_column_names(fields: list[ResultField]) -> None:
    require_distinct_names((field.name for field in fields), "columns", "give each a name of its own with AS")


def validate_import(statements: list[Statement]) -> None:
    if len(statements) != 1:
        raise NonRetryableDataError(
            f"An import is one query, not {len(statements)} statements; for more, publish from a SQL script"
        )
    words = statements[0].words
    # MySQL's INTO OUTFILE writes even in a read-only transaction.
    if words[0] not in _QUERY_KEYWORDS or (
        "INTO" in words and any(word.endswith(("OUTFILE", "DUMPFILE")) for word in words)
    ):
        raise NonRetryableDataError(
            "An import only reads, with a query such as SELECT; to change something, use a SQL script"
        )


def validate_script(statements: list[Statement], *, transaction: bool) -> None:
    if not statements:
        raise NonRetryableDataError("The script has no statement; write one")
    for statement in statements if transaction else ():
        keyword, *next_words = statement.words[:3]
        is_allowed = (keyword == "ROLLBACK" and "TO" in next_words) or (keyword == "BEGIN" and "NOT" in next_words[:1])
        if (keyword in _TRANSACTION_KEYWORDS and not is_allowed) or [keyword, *next_words[:1]] == [
            "PREPARE",
            "TRANSACTION",
        ]:
            raise NonRetryableDataError(
                f"Remove the {keyword} at line {statement.line_number}: a script already runs in one transaction, "
                "unless `transaction` is false"
            )
        if keyword == "SET" and _AUTOCOMMIT_PATTERN.search(" ".join(statement.words)):
            raise NonRetryableDataError(
                f"Remove the autocommit at line {statement.line_number}: a failure could no longer be rolled back"
            )
