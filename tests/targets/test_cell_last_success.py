"""In a cell, `lastSuccess` is no later than the last success of any enclosing group or flow."""

from pathlib import Path

import pytest

from tests.support.harness import TARGET_URL, format_time
from tests.targets.data_job_builders import build_flow, build_import, create_sql_connection, list_rows, run_successfully
from tests.targets.group_builders import build_group
from tests.targets.script_builders import build_shell, get_log

pytest_plugins = ["tests.support.database_servers"]


def list_received_values(harness):
    return [request.headers["Since"] for request in harness.target.requests if "Since" in request.headers]


@pytest.mark.parametrize("is_history_expired", [False, True])
def test_nested_cell_repeats_the_interval_of_a_failed_outer_group(harness, is_history_expired):
    harness.create_job(
        name="extract", httpTarget={"url": TARGET_URL, "headers": {"Since": "at {{slotwise.lastSuccess}}"}}
    )
    harness.create_job(name="merge")
    harness.create_job(name="inner", **build_group(["extract"]))
    harness.create_job(name="outer", **build_group(["inner"], ["merge"]))
    run_successfully(harness, "extract")
    for time, merge_status in [("09:00", 200), ("10:00", 500)]:
        harness.set_time(time)
        harness.target.enqueue_responses(200, merge_status)
        harness.run_job("outer")
    harness.set_time("2031-01-07 11:00" if is_history_expired else "11:00")
    harness.run_tick()

    run_successfully(harness, "outer")
    run_successfully(harness, "extract")

    expected_times = ["", "", format_time("09:00"), format_time("09:00"), format_time(harness.clock.now())]
    assert [value.removeprefix("at").strip() for value in list_received_values(harness)] == expected_times


def test_inline_script_gets_the_last_success_of_the_outermost_group(sqlite_harness):
    harness = sqlite_harness
    harness.create_job(name="inner", **build_group([build_shell('echo "$SLOTWISE_LAST_SUCCESS_TIME"')]))
    harness.create_job(name="outer", **build_group(["inner"]))
    run_successfully(harness, "outer")
    harness.set_time("09:00")
    run_successfully(harness, "inner")
    harness.set_time("10:00")

    run_successfully(harness, "outer")

    [[cell]] = harness.admin.get(f"/runs/{harness.list_runs('inner')[-1]['id']}")["steps"]
    assert get_log(harness, cell["runId"])["text"].strip() == format_time("08:55:10")


def test_refresh_node_gets_the_last_success_of_its_flow(sqlite_harness, sqlite):
    harness = sqlite_harness
    create_sql_connection(harness, sqlite)
    harness.create_job(name="changes", **build_import("SELECT {{slotwise.lastSuccess}} AS since"))
    harness.create_job(name="merge", **build_flow([], {"refresh": "changes"}))
    run_successfully(harness, "merge")
    harness.set_time("09:00")
    run_successfully(harness, "changes")
    harness.set_time("10:00")

    run_successfully(harness, "merge")

    assert list_rows(harness, "changes") == [{"since": format_time("08:55:10")}]


def test_documented_incremental_query_reads_each_row_once(sqlite_harness, database):
    harness = sqlite_harness
    query = (Path(__file__).parents[2] / "docs/placeholders.md").read_text().partition("```sql")[2].partition("```")[0]
    database.execute_sql("CREATE TABLE orders (id integer, placed timestamp)")
    # Both server fixtures are in the zone +05:45, in which they read a time without an offset.
    times = ["08:00", "09:30"] if database.url.startswith("sqlite") else ["13:45", "15:15"]
    database.execute_sql(*(f"INSERT INTO orders VALUES ({n}, '2030-01-07 {time}:00')" for n, time in enumerate(times)))
    create_sql_connection(harness, database)
    harness.create_job(**build_import(query))

    for expected_id, time in enumerate(["09:00", "10:00"]):
        harness.set_time(time)
        run_successfully(harness, "job")
        assert [row["id"] for row in list_rows(harness, "job")] == [expected_id]


@pytest.mark.parametrize("name", ["changes", "outer"])
def test_rerun_of_the_latest_success_repeats_its_interval(sqlite_harness, sqlite, name):
    harness = sqlite_harness
    create_sql_connection(harness, sqlite)
    harness.create_job(name="changes", **build_import("SELECT {{slotwise.lastSuccess}} AS since"))
    harness.create_job(name="outer", **build_group(["changes"]))

    for time, expected in [("09:00", None), ("10:00", format_time("09:00"))]:
        harness.set_time(time)
        original = run_successfully(harness, name)
        harness.clock.advance(minutes=1)
        harness.admin.post(f"/runs/{original['id']}/rerun")
        harness.run_until_idle()

        assert harness.admin.get("/datasources/changes")["runId"] == harness.list_runs("changes")[-1]["id"]
        assert list_rows(harness, "changes") == [{"since": expected}]
