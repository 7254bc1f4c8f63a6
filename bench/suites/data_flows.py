"""Compares a flow with the same SQL run directly in DuckDB."""

import logging
import statistics
import tempfile
from argparse import Namespace
from collections.abc import Iterator

from bench.options import parse_count
from bench.report import BenchTarget, Measurements, Section
from bench.systems import data_tools

log = logging.getLogger(__name__)

_ROUND_COUNT = 5
_SOURCE_QUERIES = {
    "orders": """
        SELECT range AS id, hash(range) % 50000 AS customer, range % 10 > 0 AS paid,
            TIMESTAMPTZ '2024-01-01 00:00:00Z' + to_seconds(range * 10) AS placed
        FROM range({rows} // 4 + 1)""",
    "order_rows": """
        SELECT range // 4 AS order_id, 'product ' || hash(range) % 1000 AS product, 1 + range % 5 AS quantity,
            (range % 9973 / 100)::DECIMAL(12, 2) AS price
        FROM range({rows})""",
}
_SALES_QUERY = (
    "SELECT r.*, customer, placed, quantity * price AS revenue FROM order_rows r JOIN orders ON id = order_id"
)
_FLOWS = {
    "top 20 products": {
        "sales": f"{_SALES_QUERY} WHERE paid",
        "totals": "SELECT product, sum(revenue) AS revenue, count(DISTINCT customer) AS buyers FROM sales GROUP BY 1",
        "result": "FROM totals ORDER BY revenue DESC, product LIMIT 20",
    },
    "a join that keeps every row": {"result": _SALES_QUERY},
}
_NOTE = (
    f"Medians of {_ROUND_COUNT} alternating runs, each in a new process, "
    f"from Parquet to Parquet. Bare DuckDB has a view "
    "for each source and node, and one COPY. `work` leaves out starting Python and importing libraries."
)


def add_options(group) -> None:
    group.add_argument("--flow-rows", type=parse_count, default=10_000_000, metavar="N", help="default: %(default)s")


def run_suite(options: Namespace) -> Iterator[Section]:
    import duckdb

    with tempfile.TemporaryDirectory() as directory, duckdb.connect() as connection:
        files = {name: f"{directory}/{name}.parquet" for name in (*_SOURCE_QUERIES, "ours", "theirs")}
        for name, sql in _SOURCE_QUERIES.items():
            connection.execute(f"COPY ({sql.format(rows=options.flow_rows)}) TO '{files[name]}'")
        for title, nodes in _FLOWS.items():
            log.info("data-flow: %s", title)
            slotwise_metrics, duckdb_metrics = _measure_flow(nodes, files, directory)
            checksums = {
                connection.execute(f"SELECT sum(hash(t)) FROM '{files[name]}' t").fetchone()
                for name in ("ours", "theirs")
            }
            yield Section(
                f"data-flow: {title}, over {options.flow_rows:,} rows",
                {"Slotwise": slotwise_metrics, "bare DuckDB": duckdb_metrics},
                [
                    BenchTarget(
                        "times the cost of bare DuckDB",
                        slotwise_metrics["work, s"] / duckdb_metrics["work, s"],
                        "at most",
                        1.2,
                    ),
                    BenchTarget("results that differ from bare DuckDB's", len(checksums) - 1, "at most", 0),
                ],
                _NOTE,
            )


def _measure_flow(nodes: dict[str, str], files: dict[str, str], directory: str) -> list[Measurements]:
    task_spec = {
        "kind": "flow",
        "inputs": {name: name for name in _SOURCE_QUERIES},
        "queries": [{"name": name, "sql": sql} for name, sql in nodes.items()],
        "outputs": {"ours": "result"},
    }
    views = {name: f"FROM '{files[name]}'" for name in _SOURCE_QUERIES} | nodes
    view_statements = "".join(f"CREATE VIEW {name} AS {sql}; " for name, sql in views.items())
    rounds = [
        (
            data_tools.measure_in_subprocess(
                data_tools.prepare_slotwise, task_spec=task_spec, files=files, scratch=directory
            ),
            data_tools.measure_in_subprocess(
                data_tools.prepare_duckdb, sql=f"{view_statements} COPY result TO '{files['theirs']}'"
            ),
        )
        for _ in range(_ROUND_COUNT)
    ]
    return [
        {name: statistics.median(run[name] for run in runs) for name in runs[0]} for runs in zip(*rounds, strict=True)
    ]
