"""Runs a flow's queries on DuckDB.

A query with one reader is inlined into that reader's statement, so that DuckDB plans them together. Any other query is
materialized once in a temporary table, so that all its readers see the same rows.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import duckdb

from chalicelib.data.duckdb.connection import (
    DuckDbConnection,
    build_parquet_source,
    describe_parquet,
    format_duckdb_error,
    open_duckdb,
    translate_duckdb_errors,
    write_parquet,
)
from chalicelib.data.duckdb.quoting import fold_identifier, quote_identifier, require_distinct_names
from chalicelib.data.duckdb.serialization import iterate_json_rows
from chalicelib.data.duckdb.type_casts import build_cast_list, get_column_types, get_storage_type
from chalicelib.data.errors import DataTaskError, NonRetryableDataError
from chalicelib.data.execution_context import ExecutionContext
from chalicelib.data.flows.instants import rewrite_text_comparisons
from chalicelib.data.flows.validation import find_input_tables
from chalicelib.data.sql.statement_splitter import split_statements
from chalicelib.domain.data.sql_lexer import SqlSyntax
from chalicelib.domain.data.task_specs import FlowQuery, FlowTaskSpec, TableMetadata

_PREVIEW_ROW_COUNT = 10
_PREVIEW_WIDTH = 500

QueryParameters = dict[str, str | None]


class ParsedQuery(NamedTuple):
    name: str
    sql: str
    parameters: QueryParameters
    input_names: list[str]


def run_flow(spec: FlowTaskSpec, context: ExecutionContext) -> dict[str, TableMetadata]:
    require_distinct_names([*spec.inputs, *(query.name for query in spec.queries)], "sources or nodes", "rename one")
    with (
        open_duckdb(context.scratch_directory / "spill", **_get_memory_settings()) as connection,
        context.interrupt_on_stop(connection.interrupt),
        translate_duckdb_errors(),
    ):
        connection.execute(
            "SET allowed_paths = ?", [[str(context.files[key]) for key in (*spec.input_keys, *spec.output_keys)]]
        )
        connection.execute("SET enable_external_access = false; SET lock_configuration = true")
        return _FlowRunner(connection, spec, context).run()


class _FlowRunner:
    def __init__(self, connection: DuckDbConnection, spec: FlowTaskSpec, context: ExecutionContext) -> None:
        self._connection = connection
        self._spec = spec
        self._context = context
        self._inlined_nodes: dict[str, ParsedQuery] = {}

    def run(self) -> dict[str, TableMetadata]:
        spec, connection = self._spec, self._connection
        known_names = {fold_identifier(name): name for name in spec.inputs}
        nodes = []
        for query_index, query in enumerate(spec.queries):
            with self._attribute_errors(query.name):
                nodes.append(self._parse_query(query_index, query, known_names))
            known_names[fold_identifier(query.name)] = query.name
        if unknown_names := [name for name in spec.outputs.values() if fold_identifier(name) not in known_names]:
            raise NonRetryableDataError(
                f"The output {unknown_names[0]!r} is neither a source nor a node; name one of them"
            )
        outputs = {key: known_names[fold_identifier(name)] for key, name in spec.outputs.items()}
        reader_counts = Counter([*(*node.input_names for node in nodes), *outputs.values()])
        limit_clause = "" if spec.sample_rows is None else f"LIMIT {spec.sample_rows:d}"
        for name, key in spec.inputs.items():
            with translate_duckdb_errors(f"The source {name!r} cannot be read: "):
                connection.execute(
                    f"CREATE TEMP VIEW {quote_identifier(name)} AS FROM "
                    f"{build_parquet_source(self._context.files[key])} {limit_clause}"
                )
        for node in nodes:
            with self._attribute_errors(node.name):
                self._define_node(node, materialize=bool(limit_clause) or reader_counts[node.name] != 1)
                if limit_clause:
                    self._log_preview(node.name)
        return {key: self._write_output(name, key) for key, name in outputs.items()}

    def _parse_query(self, query_index: int, query: FlowQuery, known_names: dict[str, str]) -> ParsedQuery:
        statements = split_statements(query.sql, SqlSyntax("postgresql"))
        if len(statements) != 1:
            raise NonRetryableDataError(f"It must be one query, not {len(statements)} statements")
        sql = statements[0].render_sql(lambda index: f"$slotwise_{query_index}_{index}")
        parameters = {
            f"slotwise_{query_index}_{index}": query.parameters[index] for index in statements[0].parameter_indexes
        }
        table_names = find_input_tables(self._connection, sql, known_names, self._spec.readable_names)
        instant_names = [f"slotwise_{query_index}_{index}" for index in query.instants]
        return ParsedQuery(
            query.name, rewrite_text_comparisons(self._connection, sql, instant_names), parameters, table_names
        )

    def _define_node(self, node: ParsedQuery, *, materialize: bool) -> None:
        self._inlined_nodes[node.name] = node
        query, parameters = self._build_query(node.name)
        if materialize:
            self._connection.execute(f"CREATE TEMP TABLE {quote_identifier(node.name)} AS {query}", parameters)
            del self._inlined_nodes[node.name]
        else:
            self._connection.execute(f"DESCRIBE {query}", parameters)

    def _write_output(self, name: str, key: str) -> TableMetadata:
        with self._attribute_errors(name):
            query, parameters = self._build_query(name)
            columns = build_cast_list(get_column_types(self._connection, query, parameters), get_storage_type)
            write_parquet(self._connection, f"SELECT {columns} FROM ({query})", self._context.files[key], parameters)
            return describe_parquet(self._connection, self._context.files[key])

    def _log_preview(self, name: str) -> None:
        [(row_count,)] = self._connection.execute(f"SELECT count(*) FROM {quote_identifier(name)}").fetchall()
        self._context.write_log(f"Rows of {name!r} in the sample: {row_count:,}")
        for row in iterate_json_rows(self._connection, f"FROM {quote_identifier(name)} LIMIT {_PREVIEW_ROW_COUNT}"):
            text = json.dumps(row, ensure_ascii=False)
            self._context.write_log(f"  {text[:_PREVIEW_WIDTH]}{'...' if len(text) > _PREVIEW_WIDTH else ''}")

    def _list_inlined_nodes(self, name: str) -> list[ParsedQuery]:
        """Return the inlined nodes that run when `name` is read, in dependency order."""
        node = self._inlined_nodes.get(name)
        return [*(*self._list_inlined_nodes(input_name) for input_name in node.input_names), node] if node else []

    def _build_query(self, name: str) -> tuple[str, QueryParameters]:
        nodes = self._list_inlined_nodes(name)
        ctes = ", ".join(f"{quote_identifier(node.name)} AS ({node.sql}\n)" for node in nodes)
        parameters = {key: value for node in nodes for key, value in node.parameters.items()}
        return f"{ctes and 'WITH '}{ctes} SELECT * FROM {quote_identifier(name)}", parameters

    @contextmanager
    def _attribute_errors(self, name: str) -> Iterator[None]:
        self._context.raise_if_stopped()
        try:
            yield
        except NonRetryableDataError as rejection:
            raise NonRetryableDataError(f"The node {name!r} was refused: {rejection}") from None
        except RecursionError:
            raise NonRetryableDataError(
                f"The node {name!r} is nested too deeply; split it into several nodes"
            ) from None
        except duckdb.Error as error:
            if isinstance(error, duckdb.DataError | duckdb.InvalidInputException):
                name = next(
                    (node.name for node in self._list_inlined_nodes(name)[:-1] if self._reproduces_error(node, error)),
                    name,
                )
            self._context.raise_if_stopped()
            raise DataTaskError(f"The node {name!r} failed: {format_duckdb_error(error)}") from None

    def _reproduces_error(self, node: ParsedQuery, error: duckdb.Error) -> bool:
        """Return whether `node` alone raises the type of `error`.

        An invalid value fails the whole combined statement, so only running each node separately identifies its source.
        """
        query, parameters = self._build_query(node.name)
        try:
            self._connection.execute(f"SELECT max(hash(COLUMNS(*))) FROM ({query})", parameters).fetchall()
        except duckdb.Error as node_error:
            return type(node_error) is type(error)
        return False


def _get_memory_settings() -> dict[str, str]:
    # DuckDB's default limit is 80% of memory, which leaves too little for Python in a small Lambda.
    megabytes = os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")
    return {"memory_limit": f"{int(megabytes) // 2}MiB"} if megabytes else {}
