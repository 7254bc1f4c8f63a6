import csv
import io
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest

from tests.support.polling import wait_until
from tests.targets.data_job_builders import (
    build_flow,
    build_import,
    build_node,
    build_output,
    build_sql_script,
    create_sql_connection,
    list_rows,
    run_successfully,
)
from tests.targets.script_builders import get_outcome, start_run

pytest_plugins = ["tests.support.database_servers"]

MAX_BIGINT, EXACT_DECIMAL = 2**63 - 1, "12345678901234567890.123456789"
TYPES_AND_LITERALS = {
    "postgresql": ("numeric(29, 9)", "timestamptz", "json", "bytea", "'2024-03-31 01:30:00.25+02'", r"'\x00ff'"),
    "mariadb": ("decimal(29, 9)", "timestamp(6) NULL", "json", "blob", "'2024-03-31 05:15:00.25'", "x'00ff'"),
}
"""Column types and literals for each server. MariaDB's timestamp literal is in the server's time zone, +05:45."""

SLEEP_QUERIES = {
    "postgresql": ("SELECT pg_sleep(50)::text AS n", "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"),
    "mariadb": ("SELECT sleep(50) AS n", "SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"),
}


def download_datasource(harness, name, file_format):
    return Path(
        harness.admin.send_request("GET", f"/datasources/{name}/download", format=file_format).headers["X-Sendfile"]
    )


@pytest.mark.parametrize("server", TYPES_AND_LITERALS)
def test_values_round_trip_through_import_flow_and_download(sqlite_harness, request, server):
    harness, database = sqlite_harness, request.getfixturevalue(server)
    decimal, instant, document, binary, time, blob = TYPES_AND_LITERALS[server]
    database.execute_sql(
        f"CREATE TABLE t (big bigint, exact {decimal}, moment {instant}, doc {document}, raw {binary}, words text)",
        f"""INSERT INTO t VALUES ({MAX_BIGINT}, {EXACT_DECIMAL}, {time}, '{{"a": [1, null]}}', {blob}, '=日本語 🙂')""",
        "INSERT INTO t VALUES (-1, NULL, NULL, NULL, NULL, NULL)",
    )
    create_sql_connection(harness, database)
    harness.create_job(name="t", **build_import("SELECT * FROM t WHERE coalesce(words, '') NOT LIKE '%:x%'"))
    harness.create_job(
        **build_flow(["t"], {"refresh": "t"}, build_node("copy", "FROM t ORDER BY big DESC"), build_output("copy"))
    )
    run_successfully(harness, "job")

    expected_row = {
        "big": str(MAX_BIGINT),
        "exact": EXACT_DECIMAL,
        "moment": "2024-03-30T23:30:00.25Z",
        "doc": '{"a": [1, null]}',
    }
    expected_row |= {"raw": "AP8=", "words": "=日本語 🙂"}
    assert (
        list_rows(harness, "copy")
        == list_rows(harness, "t")
        == [expected_row, dict.fromkeys(expected_row) | {"big": -1}]
    )
    csv_rows = csv.DictReader(io.StringIO(download_datasource(harness, "copy", "csv").read_text("utf-8-sig")))
    assert list(csv_rows) == [expected_row | {"words": "'=日本語 🙂"}, dict.fromkeys(expected_row, "") | {"big": "-1"}]
    parquet_table = duckdb.read_parquet(str(download_datasource(harness, "copy", "parquet")))
    values = parquet_table.select("big, exact, epoch_ms(moment), raw").fetchall()
    assert values[0] == (MAX_BIGINT, Decimal(EXACT_DECIMAL), 1711841400250, b"\x00\xff")


@pytest.mark.parametrize(
    ("server", "series_sql"), [("postgresql", "generate_series(1, 100001) AS seq"), ("mariadb", "seq_1_to_100001")]
)
def test_leading_nulls_and_empty_result_keep_column_types(sqlite_harness, request, server, series_sql):
    harness = sqlite_harness
    create_sql_connection(harness, request.getfixturevalue(server))
    query = f"SELECT CAST(CASE WHEN seq > 100000 THEN 1.5 END AS DECIMAL(5, 2)) AS late FROM {series_sql}"
    harness.create_job(name="late", **build_import(query))
    harness.create_job(name="empty", **build_import(f"{query} WHERE seq < 0"))
    start_run(harness, "empty")
    run_successfully(harness, "late")

    for name, row_count in ("late", 100_001), ("empty", 0):
        datasource = harness.admin.get(f"/datasources/{name}")
        assert (datasource["rows"], datasource["columns"]) == (row_count, [{"name": "late", "type": "DECIMAL(5,2)"}])
    assert list_rows(harness, "empty") == []
    assert download_datasource(harness, "empty", "csv").read_text("utf-8-sig") == '"late"\n'
    assert download_datasource(harness, "late", "csv").read_text().endswith('""\n"1.50"\n')


@pytest.mark.parametrize(
    ("server", "build_target", "stop_method"),
    [
        ("postgresql", build_import, "cancel"),
        ("mariadb", build_import, "timeout"),
        ("postgresql", build_sql_script, "timeout"),
    ],
)
def test_cancel_or_timeout_aborts_statement_on_server(sqlite_harness, request, server, build_target, stop_method):
    harness, database = sqlite_harness, request.getfixturevalue(server)
    sleep_query, activity_query = SLEEP_QUERIES[server]
    create_sql_connection(harness, database)
    harness.create_job(responseTimeOut="2m", **build_target(sleep_query))
    run_id = start_run(harness, "job")
    wait_until(lambda: database.execute_sql(activity_query))

    if stop_method == "cancel":
        harness.admin.post(f"/runs/{run_id}/cancel")
    else:
        harness.run_until("08:57:30")
    harness.run_until_idle()

    expected = ("CANCELLED", "cancelled") if stop_method == "cancel" else ("FAILED", "timeout")
    assert get_outcome(harness.admin.get(f"/runs/{run_id}")) == expected
    wait_until(lambda: not database.execute_sql(activity_query))
    assert not any(datasource["rows"] for datasource in harness.admin.list_all("/datasources"))
