"""Ordered range reads with keyset pagination.

Each page starts after the last key of the previous page, so no transaction stays open between pages, and rewriting rows
that were already read does not shift the remaining rows.
"""

import glob
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chalicelib.local.sqlite import batch_statements
from chalicelib.local.sqlite.database import SqliteDatabase
from chalicelib.ports.store import KeyRange, SearchFilter, StoreUnavailableError

_MAX_PAGE_SIZE = 1000
_PAGE_GROWTH_FACTOR = 4

RowPage = list[batch_statements.ResultRow]


def build_search_source(search_filter: SearchFilter) -> tuple[str, list[str]]:
    """Return an index-only FROM and WHERE fragment for `search_filter`, and its parameters.

    The fragment ends in `AND`.
    """
    conditions = "".join(f" AND ({' OR '.join(['gist GLOB ?'] * len(group))})" for group in search_filter)
    # GLOB skips to a term's first character, and so scans the index in 60% of the time that `instr` takes.
    patterns = [f"*{glob.escape(term)}*" for group in search_filter for term in group]
    return f"items INDEXED BY items_by_gist WHERE gist IS NOT NULL{conditions} AND", patterns


class SqliteIndex(NamedTuple):
    """An index of the `items` table, with the additional columns that its queries return."""

    partition_column: str
    sort_columns: tuple[str, ...]
    extra_columns: tuple[str, ...] = ()

    def scan_partitions(
        self, database: SqliteDatabase, partitions: Sequence[str], key_range: KeyRange
    ) -> list[Iterator[batch_statements.ResultRow]]:
        """Return a row iterator for each of `partitions`. One statement fetches all the first pages."""
        key_range = key_range._replace(
            page_size=max(
                1,
                min(
                    key_range.page_size // _PAGE_GROWTH_FACTOR if key_range.search_filter else key_range.page_size,
                    _MAX_PAGE_SIZE,
                ),
            )
        )
        pages = self._fetch_pages(database, partitions, key_range, after_key=())
        return [
            self._paginate_rows(database, partition, key_range, page)
            for partition, page in zip(partitions, pages, strict=True)
        ]

    def _paginate_rows(
        self, database: SqliteDatabase, partition: str, key_range: KeyRange, page: RowPage
    ) -> Iterator[batch_statements.ResultRow]:
        yield from page
        yielded_count = len(page)
        while len(page) == key_range.page_size:
            # A search may scan thousands of rows for each match, so it uses small pages.
            page_size = (
                max(yielded_count // _PAGE_GROWTH_FACTOR, 2)
                if key_range.search_filter
                else key_range.page_size * _PAGE_GROWTH_FACTOR
            )
            key_range = key_range._replace(page_size=min(page_size, _MAX_PAGE_SIZE))
            [page] = self._fetch_pages(database, [partition], key_range, after_key=page[-1][: len(self.sort_columns)])
            yield from page
            yielded_count += len(page)

    def _fetch_pages(
        self, database: SqliteDatabase, partitions: Sequence[str], key_range: KeyRange, after_key: Sequence[str]
    ) -> list[RowPage]:
        start_key, end_key = (
            (key_range.high, key_range.low) if key_range.descending else (key_range.low, key_range.high)
        )
        source, patterns = (
            build_search_source(key_range.search_filter) if key_range.search_filter else ("items WHERE", [])
        )
        statement = self._build_statement(source, descending=key_range.descending, is_resuming=bool(after_key))
        bounds = *(after_key or [start_key]), end_key
        with database.open_reader(StoreUnavailableError) as connection:
            rows = batch_statements.select_rows(
                connection, statement, list(enumerate(partitions)), *patterns, *bounds, key_range.page_size
            )
        pages: list[RowPage] = [[] for _ in partitions]
        for index, *row in sorted(rows, reverse=key_range.descending):
            pages[index].append(row)
        return pages

    def _build_statement(self, source: str, *, descending: bool, is_resuming: bool) -> str:
        after_operator, before_operator, direction = ("<", ">", "DESC") if descending else (">", "<", "ASC")
        if is_resuming:
            start_condition = (
                f"({', '.join(self.sort_columns)}) {after_operator} ({', '.join('?' * len(self.sort_columns))})"
            )
        else:
            start_condition = f"{self.sort_columns[0]} {after_operator}= ?"
        return f"""
            WITH wanted (number, scope) AS ({{rows}})
            SELECT json_group_array(json_array(number, {", ".join(self.sort_columns + self.extra_columns)}))
            FROM wanted CROSS JOIN items ON items.rowid IN (
                SELECT rowid FROM {source}
                {self.partition_column} = scope AND {start_condition} AND {self.sort_columns[0]} {before_operator}= ?
                ORDER BY {", ".join(f"{column} {direction}" for column in self.sort_columns)} LIMIT ?
            )
        """
