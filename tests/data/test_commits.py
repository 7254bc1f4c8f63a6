"""Tests of scripts without a transaction, of maintenance statements, and of whether a failed script reports a
commit.
"""

import threading

import pytest

from chalicelib.domain.data.task_specs import SqlTaskSpec
from chalicelib.ports.blobs import BlobStoreUnavailableError
from chalicelib.wiring.data_task_runner import run_data_task

INSERT = "INSERT INTO t VALUES (1)"
FAILING_QUERY = "SELECT * FROM absent"
COMMITTING_PROCEDURE = f"CREATE PROCEDURE p() LANGUAGE plpgsql AS $$ BEGIN {INSERT}; COMMIT; {INSERT}; END $$"


def create_table(database, *statements):
    database.execute_sql("CREATE TABLE t (n integer)", *statements)
    return database


def count_rows(database):
    return database.execute_sql("SELECT count(*) FROM t")[0][0]


@pytest.mark.parametrize(
    ("script", "row_count", "committed"),
    [
        (f"{INSERT}; {FAILING_QUERY}", 0, False),
        (f"CALL plain(); {FAILING_QUERY}", 0, False),
        ("SET @a = 1; CREATE TABLE t (n int)", 0, False),
        (f"{INSERT}; CREATE TABLE u (n int); {FAILING_QUERY}", 1, True),
        (f"{INSERT}; CREATE TABLE t (n int)", 1, True),
        (f"CALL committing(); {FAILING_QUERY}", 1, True),
        (f"{INSERT}; EXECUTE IMMEDIATE 'CREATE TABLE u (n int)'; {FAILING_QUERY}", 1, True),
        (f"BEGIN NOT ATOMIC {INSERT}; COMMIT; {FAILING_QUERY}; END", 1, True),
        (f"INSERT INTO myisam VALUES (1); {FAILING_QUERY}", 0, True),
    ],
)
def test_mysql_reports_whether_a_failed_script_committed(runner, mariadb, script, row_count, committed):
    create_table(
        mariadb,
        "CREATE TABLE myisam (n int) ENGINE = MyISAM",
        f"CREATE PROCEDURE plain() {INSERT}",
        f"CREATE PROCEDURE committing() BEGIN {INSERT}; COMMIT; END",
    )
    report = runner.run_script(mariadb, script)
    assert report.failure
    assert (count_rows(mariadb), report.has_committed) == (row_count, committed)


@pytest.mark.parametrize(("prefix", "committed"), [(INSERT, False), (f"{INSERT}; CREATE TABLE u (n int)", True)])
def test_stopped_mysql_script_reports_whether_it_committed(runner, mariadb, prefix, committed):
    sleep_probe = "SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep' AND db = database()"
    create_table(mariadb)
    report = runner.run_and_stop(
        lambda: runner.run_script(mariadb, f"{prefix}; DO sleep(600)"), lambda: mariadb.execute_sql(sleep_probe)
    )
    assert (report.has_committed, count_rows(mariadb)) == (committed, int(committed))


def test_rejected_commit_has_committed_nothing(runner, postgresql):
    postgresql.execute_sql("CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    report = runner.run_script(postgresql, f"{INSERT}; {INSERT}")
    assert (bool(report.failure), report.has_committed) == (True, False)


def test_failed_upload_after_the_commit_is_reported_as_committed(sqlite, tmp_path):
    class UnavailableStorage:
        def put_file(self, key, file):
            raise BlobStoreUnavailableError("no response")

    spec = SqlTaskSpec(kind="script", url=create_table(sqlite).url, sql=f"{INSERT} RETURNING n", output="out")
    report = run_data_task(spec, UnavailableStorage(), tmp_path, stop=threading.Event(), write_log=print)
    assert (bool(report.failure), report.has_committed, count_rows(sqlite)) == (True, True, 1)


def test_script_without_a_transaction_commits_each_statement(runner, database):
    report = runner.run_script(create_table(database), f"{INSERT}; {FAILING_QUERY}", transaction=False)
    assert (bool(report.failure), report.has_committed, count_rows(database)) == (True, True, 1)


@pytest.mark.parametrize("source", ["postgresql", "sqlite"])
def test_failed_first_statement_without_a_transaction_has_committed_nothing(runner, request, source):
    report = runner.run_script(request.getfixturevalue(source), INSERT, transaction=False)
    assert (bool(report.failure), report.has_committed) == (True, False)


def test_script_without_transaction_may_use_explicit_transactions(runner, database):
    script = f"BEGIN; {INSERT}; COMMIT; BEGIN; {INSERT}; ROLLBACK; SELECT n FROM t"
    assert runner.run_script(create_table(database), script, transaction=False, output="out").failure is None
    assert runner.read_rows() == [(1,)]
    assert "open transaction" in runner.run_script(database, f"BEGIN; {INSERT}; SELECT 1", transaction=False).failure
    assert count_rows(database) == 1


def test_postgresql_publishes_exact_values_without_a_transaction(runner, postgresql):
    runner.run_script(
        postgresql, "SELECT date '2030-01-02', 0.1::float8 + 0.2::float8", transaction=False, output="out"
    )
    assert runner.read_text_rows() == [("2030-01-02", "0.30000000000000004")]


@pytest.mark.parametrize(
    ("source", "statement"),
    [
        ("postgresql", "VACUUM ANALYZE t"),
        ("postgresql", "CREATE INDEX CONCURRENTLY IF NOT EXISTS i ON t (n)"),
        ("postgresql", "REINDEX TABLE CONCURRENTLY t"),
        ("sqlite", "VACUUM"),
        ("sqlite", "PRAGMA journal_mode = WAL"),
        ("sqlite", "PRAGMA wal_checkpoint(TRUNCATE)"),
    ],
)
def test_maintenance_statement_needs_the_flag_only_among_other_statements(runner, request, source, statement):
    database = create_table(request.getfixturevalue(source))
    report = runner.run_script(database, f"{statement}; {INSERT}")
    assert "Set `transaction` to false" in report.failure
    assert not report.is_retryable
    assert runner.run_script(database, f"-- nightly\n{statement};").failure is None
    assert runner.run_script(database, f"{INSERT}; {statement}", transaction=False).failure is None
    assert count_rows(database) == 1


@pytest.mark.parametrize("transaction", [True, False])
def test_procedure_that_commits_has_its_effect_once(runner, postgresql, transaction):
    create_table(postgresql, COMMITTING_PROCEDURE)
    assert runner.run_script(postgresql, "CALL p()", transaction=transaction).failure is None
    assert count_rows(postgresql) == 2

    postgresql.execute_sql("TRUNCATE t", "CREATE UNIQUE INDEX ON t (n)")
    report = runner.run_script(postgresql, "CALL p()", transaction=transaction)
    assert (bool(report.failure), report.has_committed, count_rows(postgresql)) == (True, True, 1)


@pytest.mark.parametrize("transaction", [True, False])
@pytest.mark.parametrize("statement", ["VACUUM INTO '{}'", "VACUUM INTO '' || '{}'", "ATTACH '{}' AS other"])
def test_sqlite_opens_no_other_file_without_a_transaction(runner, sqlite, tmp_path, statement, transaction):
    assert runner.run_script(
        create_table(sqlite), statement.format(tmp_path / "copy.db"), transaction=transaction
    ).failure
    assert not (tmp_path / "copy.db").exists()


@pytest.mark.parametrize("operation", ["OPTIMIZE", "ANALYZE", "CHECK", "REPAIR"])
def test_mysql_maintenance_error_row_fails_the_script(runner, mariadb, operation):
    assert runner.run_script(create_table(mariadb), f"{operation} TABLE t", output="out").failure is None
    assert "no_such_table' doesn't exist" in runner.run_script(mariadb, f"{operation} TABLE t, no_such_table").failure


def test_mysql_maintenance_error_in_a_procedure_fails_the_script(runner, mariadb):
    mariadb.execute_sql("CREATE PROCEDURE p() OPTIMIZE TABLE no_such_table")
    assert "no_such_table' doesn't exist" in runner.run_script(mariadb, "CALL p()").failure
