"""MariaDB's text protocol rounds a FLOAT and omits the offset of a TIMESTAMP. The stored values must be exact."""

import subprocess

import pytest

from chalicelib.domain.data.task_specs import format_marker
from tests.data.conftest import get_column_types
from tests.support.database_servers import SourceDatabase

REPEATED_HOUR = [("2024-10-27 00:30:00.25+00",), ("2024-10-27 01:30:00.25+00",)]


@pytest.fixture(scope="session")
def berlin_time_zone(mariadb_server):
    command = ["mariadb-tzinfo-to-sql", "/usr/share/zoneinfo/Europe/Berlin", "Europe/Berlin"]
    script = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    statements = [statement.strip() for statement in script.split(";")]
    mariadb_server.execute_sql(
        *(statement for statement in statements if statement.startswith(("INSERT INTO time_zone", "SET @time_zone")))
    )


@pytest.fixture
def berlin_database(mariadb, berlin_time_zone):
    mariadb.execute_sql(
        "SET time_zone = '+00:00'",
        "CREATE TABLE t (id int, at timestamp(6) NULL, amount float)",
        "INSERT INTO t VALUES (2, '2024-10-27 01:30:00.25', 0.1), (1, '2024-10-27 00:30:00.25', 1234567)",
    )
    return SourceDatabase(f"{mariadb.url}?init_command=SET time_zone='Europe/Berlin'", mariadb.password)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM t ORDER BY id",
        "SELECT * FROM t ORDER BY id LIMIT 5 -- comment",
        "SELECT id, at, max(amount) AS amount FROM t GROUP BY id, at",
        "WITH a AS (SELECT * FROM t) SELECT * FROM a ORDER BY id;",
        "(SELECT * FROM t WHERE id = 2) UNION ALL (SELECT * FROM t WHERE id = 1) ORDER BY id",
    ],
)
@pytest.mark.parametrize("kind", ["import", "script"])
def test_floats_and_timestamps_are_exact_and_in_query_order(runner, berlin_database, query, kind):
    report = runner.run_script(berlin_database, query, kind=kind, output="out")

    assert get_column_types(report) == ["INTEGER", "TIMESTAMP WITH TIME ZONE", "FLOAT"]
    assert runner.read_rows('"at"::VARCHAR') == REPEATED_HOUR
    assert runner.read_rows("amount::VARCHAR") == [("1234567.0",), ("0.1",)]


def test_query_still_runs_in_the_session_time_zone(runner, berlin_database):
    runner.run_import(
        berlin_database, "SELECT amount AS `a``%b`, hour(at) FROM t WHERE at > '2024-10-27 02:00' AND id = 1"
    )
    assert runner.read_rows() == [(1234567, 2)]


def test_zero_timestamp_fails_and_names_its_column(runner, berlin_database):
    report = runner.run_script(berlin_database, "UPDATE t SET at = '0000-00-00'; SELECT at FROM t", output="out")
    assert "The column 'at' has a value that its type cannot hold" in report.failure


def test_describing_the_columns_has_no_side_effect(runner, berlin_database, mariadb):
    mariadb.execute_sql(
        "CREATE TABLE calls (n int)",
        "CREATE FUNCTION record_call() RETURNS float BEGIN INSERT INTO calls VALUES (1); RETURN 1234567; END",
    )
    assert runner.run_script(berlin_database, "SELECT record_call() AS n", output="out").failure is None
    assert (runner.read_rows(), mariadb.execute_sql("SELECT count(*) FROM calls")) == ([(1234567,)], [(1,)])
    runner.run_script(berlin_database, "UPDATE t SET id = id + 2; SELECT ROW_COUNT() AS n", output="out")
    assert runner.read_rows() == [(2,)]


@pytest.mark.parametrize(("column", "remedy"), [("amount", "amount + 0e0"), ("at", "UNIX_TIMESTAMP(at)")])
def test_inexact_column_of_a_procedure_fails_only_if_it_is_published(runner, berlin_database, mariadb, column, remedy):
    mariadb.execute_sql(f"CREATE PROCEDURE p() SELECT {column} FROM t")
    assert remedy in runner.run_script(berlin_database, "CALL p()", output="out").failure
    assert runner.run_script(berlin_database, "CALL p(); SELECT 1", output="out").failure is None


def test_procedure_publishes_timestamps_after_the_script_sets_a_fixed_offset(runner, berlin_database, mariadb):
    mariadb.execute_sql("CREATE PROCEDURE p() SELECT at FROM t ORDER BY id")
    assert runner.run_script(berlin_database, "SET time_zone = '+03:00'; CALL p()", output="out").failure is None
    assert runner.read_text_rows() == REPEATED_HOUR


@pytest.mark.parametrize("type_name", ["timestamptz", "timestamp with time zone", "DATETIME"])
def test_instant_placeholder_accepts_the_standard_cast(runner, berlin_database, type_name):
    query = f"SELECT count(*) FROM t WHERE at >= CAST({format_marker(0)} AS {type_name})"
    for instant, expected_count in [("2024-10-26T23:59:00Z", 2), ("2024-10-27T02:00:00Z", 0)]:
        assert runner.run_import(berlin_database, query, instant).failure is None
        assert runner.read_rows() == [(expected_count,)]
