"""Compares Slotwise with pandas at importing a PostgreSQL table into Parquet."""

import logging
import tempfile
from argparse import Namespace
from collections.abc import Iterator

from bench.options import parse_counts
from bench.report import BenchTarget, Section
from bench.systems import data_tools

log = logging.getLogger(__name__)

_CREATE_TABLE_SQL = """
CREATE TABLE sales AS SELECT
    n::bigint AS id, n % 50000 AS customer, 'product ' || n % 1000 AS product,
    (n % 99991 / 100.0)::numeric(12, 2) AS price, timestamptz '2024-01-01 00:00Z' + n * interval '1 second' AS placed,
    n % 3 = 0 AS paid, md5(n::text) AS note
FROM generate_series(1, {rows}) n
"""
_QUERY = "SELECT * FROM sales"
_TOTALS_QUERY = "SELECT count(*), sum(id), sum(price), count(DISTINCT placed), max(note) FROM {}"
_NOTE = (
    "Seven columns, about 90 bytes a row, from a server on the same machine. pandas: read_sql on psycopg, then "
    "to_parquet. Each runs once, in a new process; `work` leaves out starting Python and importing libraries."
)


def add_options(group) -> None:
    group.add_argument(
        "--import-rows", type=parse_counts, default="1000000,10000000", metavar="N,N", help="default: %(default)s"
    )


def run_suite(options: Namespace) -> Iterator[Section]:
    from tests.support.database_servers import find_postgresql_directory, run_postgresql

    if not find_postgresql_directory():
        raise RuntimeError("PostgreSQL is not installed; apt-get install postgresql")
    with run_postgresql() as server:
        for row_count in options.import_rows:
            log.info("data-import: %d rows", row_count)
            server.execute_sql(
                "DROP TABLE IF EXISTS sales",
                _CREATE_TABLE_SQL.format(rows=row_count),
                "VACUUM ANALYZE sales",
                "CHECKPOINT",
            )
            yield _measure_import(server, row_count)


def _measure_import(server, row_count: int) -> Section:
    import duckdb

    source = {"url": server.url, "password": server.password, "sql": _QUERY}
    with tempfile.TemporaryDirectory() as directory, duckdb.connect() as connection:
        task_spec, file = {"kind": "import", "output": "out", **source}, f"{directory}/slotwise.parquet"
        slotwise_metrics = data_tools.measure_in_subprocess(
            data_tools.prepare_slotwise, task_spec=task_spec, files={"out": file}, scratch=directory
        )
        pandas_metrics = data_tools.measure_in_subprocess(
            data_tools.prepare_pandas, **source, file=f"{directory}/pandas.parquet"
        )
        has_equal_totals = connection.execute(_TOTALS_QUERY.format(f"'{file}'")).fetchall() == server.execute_sql(
            _TOTALS_QUERY.format("sales")
        )
    return Section(
        f"data-import: {row_count:,} rows from PostgreSQL",
        {"Slotwise": slotwise_metrics, "pandas": pandas_metrics},
        [
            BenchTarget(
                "times as fast as pandas", pandas_metrics["work, s"] / slotwise_metrics["work, s"], "at least", 3
            ),
            BenchTarget("peak memory, MB", slotwise_metrics["peak memory, MB"], "under", 400),
            BenchTarget("files whose totals differ from the source's", int(not has_equal_totals), "at most", 0),
        ],
        _NOTE,
    )
