"""The data of an older slot never replaces the data of a newer slot."""

from datetime import timedelta

import pytest

from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.store import keys
from tests.targets.data_job_builders import (
    build_flow,
    build_import,
    build_job_group,
    build_node,
    build_output,
    build_sql_script,
    create_sql_connection,
    list_data_files,
    list_rows,
    run_successfully,
)
from tests.targets.script_builders import get_outcome

pytest_plugins = ["tests.support.database_servers"]

DAY_QUERY = "SELECT {{slotwise.scheduledTime | date}} AS day"
DAILY = "0 9 * * *"
TODAY_ROWS = [{"day": "2030-01-07"}]
OLD_RANGE = {"from": "2030-01-01T09:00:00Z", "to": "2030-01-01T09:00:00Z"}
PUBLISHERS = {
    "import": build_import(DAY_QUERY),
    "script": build_sql_script(DAY_QUERY, publish={"name": "days"}),
    "flow": build_flow([], build_node("days", DAY_QUERY), build_output("days")),
}


def run_backfill(harness, name):
    backfill = harness.admin.post(f"/jobs/{name}/backfill", OLD_RANGE)
    harness.run_until_idle()
    return next(run for run in harness.list_runs(name) if run["backfill"] == backfill["id"])


def rerun_to_completion(harness, run, **body):
    run_id = harness.admin.post(f"/runs/{run['id']}/rerun", body)["id"]
    harness.run_until_idle()
    return harness.admin.get(f"/runs/{run_id}")


@pytest.mark.parametrize("kind", PUBLISHERS)
def test_backfill_warns_and_does_not_replace_newer_data(sqlite_harness, sqlite, kind):
    harness = sqlite_harness
    create_sql_connection(harness, sqlite)
    harness.create_job(DAILY, name="days", **PUBLISHERS[kind])
    assert harness.admin.post("/jobs/days/backfill", OLD_RANGE | {"dryRun": True})["warnings"] == []
    run_successfully(harness, "days")
    datasource = harness.admin.get("/datasources/days")
    harness.clock.advance(seconds=5)

    [warning] = harness.admin.post("/jobs/days/backfill", OLD_RANGE | {"dryRun": True})["warnings"]
    run = run_backfill(harness, "days")

    assert "'days' has the data of the slot 2030-01-07T08:55:10Z" in warning
    assert get_outcome(run) == ("SUCCEEDED", "superseded")
    assert (list_rows(harness, "days"), harness.admin.get("/datasources/days")) == (TODAY_ROWS, datasource)


@pytest.mark.parametrize("is_format_1", [False, True])
def test_only_a_rerun_of_the_latest_slot_publishes(harness, sqlite, is_format_1):
    create_sql_connection(harness, sqlite)
    harness.create_job(name="days", **build_import(DAY_QUERY))
    older = run_successfully(harness, "days")
    harness.clock.advance(seconds=5)
    latest = run_successfully(harness, "days")

    for original, expected_code in [(older, "superseded"), (latest, None), (latest, None), (older, "superseded")]:
        if is_format_1:
            remove_stored_slot(harness)
        harness.clock.advance(seconds=5)
        run = rerun_to_completion(harness, original)
        assert get_outcome(run) == ("SUCCEEDED", expected_code)
        assert (harness.admin.get("/datasources/days")["runId"] == run["id"]) == (expected_code is None)


def remove_stored_slot(harness):
    datasource = harness.runtime.repository.get_required(keys.DATASOURCES.build_name_key("days"))
    commit_units(
        harness.runtime,
        [UnitOfWork().save(datasource.copy_with(current=datasource.current.copy_with(scheduled_time=None)))],
    )


def test_format_1_version_is_protected_after_its_run_has_expired(sqlite_harness, sqlite):
    harness = sqlite_harness
    create_sql_connection(harness, sqlite)
    harness.create_job(DAILY, name="days", **build_import(DAY_QUERY))
    run = run_successfully(harness, "days")
    remove_stored_slot(harness)
    commit_units(
        harness.runtime, [UnitOfWork().delete(harness.runtime.repository.get_required(keys.build_run_key(run["id"])))]
    )

    assert get_outcome(run_backfill(harness, "days")) == ("SUCCEEDED", "superseded")
    assert list_rows(harness, "days") == TODAY_ROWS


def test_catch_up_does_not_replace_the_data_of_a_later_manual_run(sqlite_harness, sqlite):
    harness = sqlite_harness
    create_sql_connection(harness, sqlite)
    harness.create_job(DAILY, name="days", **build_import(DAY_QUERY))
    harness.set_time("2030-01-08 08:00")
    run_successfully(harness, "days")

    harness.run_until("2030-01-08 08:01")
    harness.run_until_idle()

    assert [get_outcome(run) for run in harness.list_runs("days") if run["trigger"] == "catch-up"] == [
        ("SUCCEEDED", "superseded")
    ]
    assert list_rows(harness, "days") == [{"day": "2030-01-08"}]


def test_later_steps_of_a_backfilled_group_read_their_own_slot(sqlite_harness, sqlite, tmp_path):
    harness = sqlite_harness
    create_sql_connection(harness, sqlite)
    sqlite.execute_sql("CREATE TABLE staging (day)")
    harness.create_job(name="load", **build_sql_script(f"DELETE FROM staging; INSERT INTO staging {DAY_QUERY}"))
    harness.create_job(name="days", **build_import("SELECT day FROM staging"))
    harness.create_job(name="inner", **build_job_group(["load"], ["days"]))
    harness.create_job(DAILY, name="nightly", **build_job_group(["inner"]))
    run_successfully(harness, "nightly")
    harness.create_job(name="copy", **build_flow(["days"], build_output("days", "copy")))
    harness.admin.patch("/jobs/nightly", build_job_group(["inner"], ["copy"]))
    harness.clock.advance(seconds=5)

    assert harness.admin.post("/jobs/nightly/backfill", OLD_RANGE | {"dryRun": True})["warnings"]
    run = run_backfill(harness, "nightly")

    assert get_outcome(run) == ("SUCCEEDED", "superseded")
    assert (list_rows(harness, "days"), list_rows(harness, "copy")) == (TODAY_ROWS, [{"day": "2030-01-01"}])
    harness.admin.post("/jobs/nightly/pause")
    harness.set_time(harness.clock.now() + timedelta(hours=2))
    harness.run_tick()
    assert len(list_data_files(tmp_path)) == 2


def test_failed_group_keeps_its_unpublished_output_for_a_resume(sqlite_harness, sqlite, tmp_path):
    harness = sqlite_harness
    create_sql_connection(harness, sqlite)
    harness.create_job(name="days", **build_import(DAY_QUERY))
    run_successfully(harness, "days")
    harness.create_job(name="check", **build_sql_script("SELECT n FROM source"))
    harness.create_job(name="copy", **build_flow(["days"], build_output("days", "copy")))
    harness.create_job("0 9 1 1 *", name="yearly", **build_job_group(["days"], ["check"], ["copy"]))
    failed_run = run_backfill(harness, "yearly")
    harness.set_time(harness.clock.now() + timedelta(days=1))
    harness.run_tick()

    sqlite.execute_sql("CREATE TABLE source (n)")
    assert get_outcome(rerun_to_completion(harness, failed_run, fromFailedStep=True)) == ("SUCCEEDED", "superseded")
    assert (list_rows(harness, "days"), list_rows(harness, "copy")) == (TODAY_ROWS, [{"day": "2030-01-01"}])
    harness.set_time(harness.clock.now() + harness.runtime.repository.get_installation().history_retention)
    harness.run_tick()
    assert len(list_data_files(tmp_path)) == 2


def test_late_step_publishes_an_import_that_does_not_depend_on_the_slot(sqlite_harness, sqlite):
    harness = sqlite_harness
    create_sql_connection(harness, sqlite)
    sqlite.execute_sql("CREATE TABLE loaded (n)")
    harness.create_job(name="load", **build_sql_script("INSERT INTO loaded SELECT n FROM source"))
    harness.create_job(name="loaded", **build_import("SELECT n FROM loaded"))
    harness.create_job(name="nightly", retryPolicy={"maxAttempts": 2}, **build_job_group(["load"], ["loaded"]))
    assert harness.run_job("nightly")["state"] == "RETRYING"
    harness.clock.advance(seconds=1)
    run_successfully(harness, "loaded")

    sqlite.execute_sql("CREATE TABLE source AS SELECT 1 AS n")
    harness.run_until("08:55:30")
    harness.run_until_idle()

    assert (harness.get_history("nightly"), list_rows(harness, "loaded")) == ([("08:55", "SUCCEEDED")], [{"n": 1}])
