from tests.targets.data_job_builders import build_sql_script, create_sql_connection, list_rows, run_successfully
from tests.targets.script_builders import get_outcome

pytest_plugins = ["tests.support.database_servers"]


def test_statements_run_verbatim_and_last_result_is_published(sqlite_harness, database):
    harness = sqlite_harness
    database.execute_sql("CREATE TABLE notes (note VARCHAR(40))")
    create_sql_connection(harness, database)
    sql = "INSERT INTO notes VALUES ('100%s; :x');\r\nINSERT INTO notes VALUES ('b'); SELECT * FROM notes ORDER BY 1;"
    harness.create_job(folder="Work", **build_sql_script(sql, publish={"name": "notes", "folder": "Out/Notes"}))

    run_successfully(harness, "job")

    assert list_rows(harness, "notes") == [{"note": "100%s; :x"}, {"note": "b"}]
    assert harness.admin.get("/datasources/notes")["folder"] == "Out/Notes"
    assert [folder["path"] for folder in harness.admin.list_all("/folders")] == ["Out", "Out/Notes", "Work"]


def test_a_failed_script_is_rolled_back_and_retried(sqlite_harness, sqlite):
    harness = sqlite_harness
    sqlite.execute_sql("CREATE TABLE notes (note TEXT)")
    create_sql_connection(harness, sqlite)
    harness.create_job(
        retryPolicy={"maxAttempts": 2}, **build_sql_script("INSERT INTO notes VALUES ('a');\nDELETE FROM later")
    )

    assert get_outcome(harness.run_job()) == ("RETRYING", "data-error")
    assert sqlite.execute_sql("SELECT * FROM notes") == []

    sqlite.execute_sql("CREATE TABLE later (n)")
    harness.run_until("08:55:40")
    harness.run_until_idle()
    assert harness.get_history() == [("08:55", "SUCCEEDED")]
    assert sqlite.execute_sql("SELECT * FROM notes") == [("a",)]


def test_a_script_cannot_open_the_store(sqlite_harness, sqlite, tmp_path):
    create_sql_connection(sqlite_harness, sqlite)
    sqlite_harness.create_job(**build_sql_script(f"ATTACH '{tmp_path}/data/slotwise.db' AS store"))
    assert get_outcome(sqlite_harness.run_job()) == ("FAILED", "data-error")


def test_mysql_binds_timestamps_in_session_zone_and_formats_as_text(sqlite_harness, mariadb):
    mariadb.execute_sql("CREATE TABLE times (plain DATETIME, zoned DATETIME, pattern VARCHAR(40))")
    create_sql_connection(sqlite_harness, mariadb)
    sql = """
        SET time_zone = '+05:30';
        INSERT INTO times VALUES (
            {{slotwise.scheduledTime}},
            {{slotwise.scheduledTime | local}},
            {{slotwise.scheduledTime | %Y-%m-%dT%H:%M:%SZ}}
        )"""
    sqlite_harness.create_job("0 0 1 1 *", timeZone="Europe/Berlin", **build_sql_script(sql))

    run_successfully(sqlite_harness, "job")

    assert mariadb.execute_sql("SELECT CAST(plain AS char), CAST(zoned AS char), pattern FROM times") == [
        ("2030-01-07 14:25:10", "2030-01-07 14:25:10", "2030-01-07T09:55:10Z")
    ]
