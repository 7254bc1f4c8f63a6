from datetime import datetime

import pytest

from chalicelib.data.errors import collapse_whitespace
from chalicelib.domain.data.task_specs import format_marker
from chalicelib.domain.security.redaction import redact_password
from tests.support.polling import wait_until

COMPOUND_SCRIPTS = {
    "postgresql": """
        /* outer /* inner; */ it's still a comment; */
        CREATE FUNCTION twice(n int) RETURNS int LANGUAGE plpgsql
            AS $body$ BEGIN PERFORM $$;'$$; RETURN 2 * n; END $body$;
        CREATE PROCEDURE add(n int) BEGIN ATOMIC
            SELECT CASE WHEN true THEN 1 END; INSERT INTO t VALUES (twice(n), E'a\\';b');
        END;
        CREATE RULE copied AS ON INSERT TO t DO ALSO (INSERT INTO seen VALUES (NEW.n); NOTIFY changes);
        CALL add(21)""",
    "mariadb": """
        # it's a comment;
        INSERT INTO t VALUES (1--1, "\\";"); DELETE FROM `t`;
        CREATE TRIGGER copied AFTER INSERT ON t FOR EACH ROW IF NEW.n > 0 THEN INSERT INTO seen VALUES (NEW.n); END IF;
        CREATE PROCEDURE put(n int) BEGIN DECLARE end int DEFAULT 2 * n; INSERT INTO t VALUES (end, 'a\\';b'); END;
        CALL put(21); -- done""",
    "sqlite": """
        CREATE TRIGGER [it's;] AFTER INSERT ON t BEGIN
            SELECT CASE WHEN 1 THEN 1 END; INSERT INTO seen VALUES (NEW.n);
        END;
        INSERT INTO t VALUES (42, 'a'';b');;""",
    "mariadb with DELIMITER": """
        DELIMITER $$
        CREATE PROCEDURE put() BEGIN INSERT INTO t VALUES (42, 'a'';b'); INSERT INTO seen VALUES (42); END$$
        DELIMITER ;
        CALL put();""",
}
SLEEP_AND_PROBE_QUERIES = {
    "postgresql": ("SELECT pg_sleep(600)", "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"),
    "mariadb": ("SELECT sleep(600)", "SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"),
}


def create_table(database):
    database.execute_sql("CREATE TABLE t (n integer, s text)")
    return database


@pytest.mark.parametrize("case", COMPOUND_SCRIPTS)
def test_semicolons_in_quotes_comments_and_bodies_do_not_split_statements(runner, request, case):
    database = create_table(request.getfixturevalue(case.split()[0]))
    database.execute_sql("CREATE TABLE seen (n integer)")
    assert runner.run_script(database, COMPOUND_SCRIPTS[case]).failure is None
    assert database.execute_sql("SELECT * FROM t, seen") == [(42, "a';b", 42)]


def test_log_reports_result_of_each_statement(runner, database):
    assert (
        runner.run_script(create_table(database), "INSERT INTO t (n) VALUES (1), (2);\n" + "SELECT 1;" * 7).failure
        is None
    )
    assert runner.log[0] in ("The statement at line 1: 2 rows", "The statement at line 1: INSERT 0 2")
    assert runner.log[1:] == ["The statement at line 2: 1 row"] * 7 + ["Committed"]


def test_failed_statement_rolls_back_earlier_statements(runner, database):
    report = runner.run_script(create_table(database), "INSERT INTO t VALUES (1, 'a');\n-- next\nSELECT * FROM absent")
    assert "line 3" in report.failure
    assert "absent" in report.failure
    assert report.is_retryable
    assert database.execute_sql("SELECT * FROM t") == []


def test_mysql_failure_reports_implicit_commit_of_ddl(runner, mariadb):
    script = "INSERT INTO t (n) VALUES (1); CREATE TABLE u (n int); INSERT INTO t (n) VALUES (2); SELECT absent"
    assert "MySQL commits at every statement such as CREATE" in runner.run_script(create_table(mariadb), script).failure
    assert mariadb.execute_sql("SELECT n FROM t") == [(1,)]


@pytest.mark.parametrize("statement", ["FLUSH TABLES", "CHECK TABLE t", "REPAIR TABLE t"])
def test_mysql_failure_reports_implicit_commit_of_maintenance_statement(runner, mariadb, statement):
    report = runner.run_script(create_table(mariadb), f"INSERT INTO t (n) VALUES (1); {statement}; SELECT absent")
    assert "MySQL commits" in report.failure
    assert mariadb.execute_sql("SELECT n FROM t") == [(1,)]


@pytest.mark.parametrize(
    ("setting", "expected_error"),
    [
        ("autocommit = 1", "Remove the autocommit at line 2"),
        ("@a = 0, @@session.autocommit := ON", "Remove the autocommit at line 2"),
        ("SESSION autocommit = DEFAULT", "Remove the autocommit at line 2"),
        ("@autocommit = @@autocommit, @@autocommit = 0", "absent"),
    ],
)
def test_script_cannot_enable_autocommit(runner, mariadb, setting, expected_error):
    report = runner.run_script(create_table(mariadb), f"INSERT INTO t (n) VALUES (1);\nSET {setting}; SELECT absent")
    assert expected_error in report.failure
    assert mariadb.execute_sql("SELECT n FROM t") == []


@pytest.mark.parametrize(
    "statement", ["CREATE TABLE u (event text)", "ALTER TABLE t ADD package int", "CREATE VIEW event AS SELECT 1"]
)
def test_identifier_such_as_event_does_not_start_compound_statement(runner, mariadb, statement):
    assert (
        "statement at line 2 failed" in runner.run_script(create_table(mariadb), f"{statement};\nSELECT absent").failure
    )


def test_error_is_single_line_with_script_line_number(runner, postgresql, mariadb):
    assert runner.run_script(postgresql, "SELECT 1;\n\nSELECT 2,\n  größe").failure == (
        'The statement at line 3 failed: column "größe" does not exist (line 4: größe)'
    )
    assert "exist QUERY: SELECT absent" in runner.run_script(postgresql, "DO $$ BEGIN PERFORM absent; END $$").failure
    assert "near 'FROM t'" in runner.run_script(mariadb, "SELECT 1, FROM\n  t").failure


def test_password_is_masked_after_whitespace_is_collapsed():
    assert redact_password(collapse_whitespace("near 'two  words'"), "two  words") == "near '***'"


def test_mysql_accepts_unix_time_in_any_session_time_zone(runner, mariadb):
    script = f"CREATE TABLE t (at timestamp); INSERT INTO t VALUES (FROM_UNIXTIME({format_marker(0)}))"
    assert runner.run_script(mariadb, script, "1894006800").failure is None
    assert mariadb.execute_sql("SELECT unix_timestamp(at) FROM t") == [(1894006800,)]


def test_mysql_import_accepts_desc_statement(runner, mariadb):
    assert runner.run_import(create_table(mariadb), "DESC t").tables["out"].row_count == 2


def test_script_may_use_savepoints_but_not_commit(runner, database):
    report = runner.run_script(create_table(database), "INSERT INTO t (n) VALUES (1);\ncommit; SELECT absent")
    assert "Remove the COMMIT at line 2" in report.failure
    script = "INSERT INTO t (n) VALUES (2); SAVEPOINT s; INSERT INTO t (n) VALUES (3); ROLLBACK TO SAVEPOINT s"
    assert runner.run_script(database, script).failure is None
    assert database.execute_sql("SELECT n FROM t") == [(2,)]


def test_deferred_constraint_violation_fails_script(runner, postgresql):
    postgresql.execute_sql("CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    report = runner.run_script(postgresql, "INSERT INTO t VALUES (1), (1) RETURNING n", output="out")
    assert report.failure.startswith("The commit failed: duplicate key")
    assert report.tables == {}


def test_percent_and_colon_are_preserved_and_parameters_are_bound(runner, database):
    value = "x\\'); DELETE FROM t; -- %s :a"
    script = (
        f"INSERT INTO t VALUES (7 % 4, '%s %(a)s :a ? %%'), ({format_marker(1)}, "
        f"{format_marker(0)}) -- not {format_marker(0)}"
    )
    assert runner.run_script(create_table(database), script, value, "5").failure is None
    assert database.execute_sql("SELECT * FROM t ORDER BY n") == [(3, "%s %(a)s :a ? %%"), (5, value)]
    assert (
        runner.run_import(database, f"SELECT n FROM t WHERE s = {format_marker(0)} AND s LIKE 'x%'", value).failure
        is None
    )
    assert runner.read_rows() == [(5,)]


@pytest.mark.parametrize("instant", ["2030-01-07T08:56:00Z", "2030-01-07T03:56:00-05:00"])
def test_mysql_binds_instants_in_the_session_time_zone(runner, mariadb, instant):
    mariadb.execute_sql("CREATE TABLE times (t TIMESTAMP NULL, d DATETIME)")
    script = f"""
        SET time_zone = '+05:30';
        INSERT INTO times VALUES ({format_marker(0)}, {format_marker(0)}), (NULL, {format_marker(1)});
        DELETE FROM times WHERE t <> {format_marker(0)}"""
    assert runner.run_script(mariadb, script, instant, "1950-01-01T00:00:00Z").failure is None
    assert mariadb.execute_sql("SELECT UNIX_TIMESTAMP(t), CAST(d AS char) FROM times ORDER BY d DESC") == [
        (datetime.fromisoformat(instant).timestamp(), "2030-01-07 14:26:00"),
        (None, "1950-01-01 00:00:00"),
    ]


def test_parameter_inside_quotes_is_rejected(runner, sqlite):
    assert (
        "Line 2 has a parameter inside quotes"
        in runner.run_script(sqlite, f"SELECT\n'a{format_marker(0)}'", "b").failure
    )


def test_sqlite_enforces_foreign_keys_only_after_leading_pragma(runner, sqlite):
    sqlite.execute_sql("CREATE TABLE p (n PRIMARY KEY)", "CREATE TABLE c (n REFERENCES p)")
    script = "INSERT INTO p VALUES (1); INSERT INTO c VALUES (2)"
    assert "FOREIGN KEY constraint failed" in runner.run_script(sqlite, f"PRAGMA foreign_keys = ON; {script}").failure
    assert sqlite.execute_sql("SELECT * FROM p") == []
    assert runner.run_script(sqlite, f"{script}; PRAGMA foreign_keys = ON").failure is None
    assert "no effect" in runner.log[-2]


def test_script_publishes_last_result(runner, database):
    script = "SELECT 1 AS a, 2 AS a; INSERT INTO t VALUES (1, 'a') RETURNING s, n; UPDATE t SET n = 2"
    assert runner.run_script(create_table(database), script, output="out").tables["out"].row_count == 1
    assert runner.read_rows() == [("a", 1)]
    assert database.execute_sql("SELECT n FROM t") == [(2,)]


def test_cursor_and_procedure_results_are_published(runner, postgresql, mariadb):
    script = "DECLARE c CURSOR FOR SELECT date 'infinity', '\\x00'::bytea, NULL AS n; FETCH ALL FROM c"
    assert runner.run_script(postgresql, script, output="out").failure is None
    assert runner.read_text_rows() == [("infinity", r"\x00", None)]
    script = "CREATE PROCEDURE p() BEGIN SELECT 1; SELECT 2; END; CALL p()"
    assert runner.run_script(mariadb, script, output="out").failure is None
    assert runner.read_rows() == [(2,)]


@pytest.mark.parametrize("last_statement", ["", "SELECT 1 AS a, 2 AS a"])
def test_script_with_unpublishable_result_is_rolled_back(runner, database, last_statement):
    assert runner.run_script(
        create_table(database), f"INSERT INTO t (n) VALUES (1); {last_statement}", output="out"
    ).failure
    assert database.execute_sql("SELECT * FROM t") == []


def test_copy_from_stdin_is_rejected_without_hanging(runner, postgresql):
    assert "no STDIN" in runner.run_script(create_table(postgresql), "COPY t FROM STDIN").failure


@pytest.mark.parametrize(
    ("source", "query", "expected_error"),
    [
        ("sqlite", "DELETE FROM t RETURNING n", "only reads"),
        ("sqlite", "SELECT 1; DELETE FROM t", "one query"),
        ("sqlite", "WITH a AS (SELECT 1) DELETE FROM t RETURNING n", "readonly"),
        ("postgresql", "WITH gone AS (DELETE FROM t RETURNING n) SELECT * FROM gone", "read-only"),
        ("postgresql", "SELECT set_config('transaction_read_only', 'off', true)", "read-write"),
        ("postgresql", "SELECT 1) TO STDOUT --", "syntax error"),
        ("mariadb", "SELECT wipe()", "READ ONLY"),
        ("mariadb", "SELECT 1 INTO OUTFILE 'rows'", "only reads"),
    ],
)
def test_import_is_read_only(runner, request, source, query, expected_error):
    database = create_table(request.getfixturevalue(source))
    database.execute_sql("INSERT INTO t (n) VALUES (1)")
    if source == "mariadb":
        database.execute_sql("CREATE FUNCTION wipe() RETURNS int BEGIN DELETE FROM t; RETURN 1; END")
    assert expected_error in runner.run_import(database, query).failure
    assert database.execute_sql("SELECT n FROM t") == [(1,)]


def test_error_after_many_rows_is_not_treated_as_end_of_result(runner, postgresql, mariadb):
    assert "division by zero" in runner.run_import(postgresql, "SELECT 1 / (9999 - generate_series(1, 9999))").failure
    query = "SELECT (SELECT 1 UNION SELECT 2 FROM dual WHERE seq = 9999) AS n FROM seq_1_to_9999"
    assert "more than 1 row" in runner.run_import(mariadb, query).failure


@pytest.mark.parametrize("source", SLEEP_AND_PROBE_QUERIES)
def test_stop_cancels_statement_on_server_and_rolls_back(runner, request, source):
    database = create_table(request.getfixturevalue(source))
    sleep_query, sleep_probe = SLEEP_AND_PROBE_QUERIES[source]
    script = f"INSERT INTO t (n) VALUES (1); {sleep_query}; INSERT INTO t (n) VALUES (2)"
    report = runner.run_and_stop(
        lambda: runner.run_script(database, script), should_stop=lambda: database.execute_sql(sleep_probe)
    )
    assert report.failure == "It was stopped before it finished"
    wait_until(lambda: not database.execute_sql(sleep_probe))
    assert database.execute_sql("SELECT * FROM t") == []


def test_stop_cancels_statement_waiting_for_lock(runner, postgresql):
    lock_probe = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with create_table(postgresql).connect() as lock_connection:
        lock_connection.execute("BEGIN; LOCK t")
        report = runner.run_and_stop(
            lambda: runner.run_import(postgresql, "TABLE t"), should_stop=lambda: postgresql.execute_sql(lock_probe)
        )
        assert report.failure == "It was stopped before it finished"
        assert postgresql.execute_sql(lock_probe) == []


def test_stop_interrupts_sqlite(runner, sqlite):
    script = "INSERT INTO t (n) VALUES (1); WITH a(n) AS (SELECT 1 UNION ALL SELECT n FROM a) SELECT max(n) FROM a"
    report = runner.run_and_stop(
        lambda: runner.run_script(create_table(sqlite), script), should_stop=lambda: runner.log
    )
    assert report.failure == "It was stopped before it finished"
    assert sqlite.execute_sql("SELECT * FROM t") == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("source", "query"),
    [
        ("postgresql", "SELECT repeat('x', 9999), generate_series(1, 1e9::int)"),
        ("mariadb", "SELECT repeat('x', 9999) FROM seq_1_to_1000000000"),
    ],
)
def test_stop_does_not_wait_for_remaining_rows(runner, request, source, query):
    database = request.getfixturevalue(source)
    report = runner.run_and_stop(
        lambda: runner.run_import(database, query), should_stop=lambda: any(runner.scratch_directory.glob("*/1.csv"))
    )
    assert report.failure == "It was stopped before it finished"
    assert list(runner.scratch_directory.iterdir()) == []
