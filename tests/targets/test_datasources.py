from datetime import timedelta
from itertools import count
from urllib.request import urlopen

import pytest

from tests.support.harness import open_harness
from tests.targets.data_job_builders import (
    build_flow,
    build_import,
    build_node,
    build_output,
    create_sql_connection,
    hold_task_exit,
    list_data_files,
    list_rows,
    release_task_exit,
    run_successfully,
)
from tests.targets.script_builders import get_outcome

pytest_plugins = ["tests.support.database_servers"]


def set_up_sales_import(harness, sqlite):
    sqlite.execute_sql("CREATE TABLE sales (n INTEGER)", "INSERT INTO sales VALUES (1), (2), (3)")
    create_sql_connection(harness, sqlite)
    harness.create_job(name="sales", folder="Sales", **build_import("SELECT * FROM sales"))
    return harness


@pytest.fixture
def harness(sqlite_harness, sqlite):
    return set_up_sales_import(sqlite_harness, sqlite)


def advance_hours(harness, hours=2):
    harness.set_time(harness.clock.now() + timedelta(hours=hours))
    harness.run_tick()
    harness.drain_queue()


def test_pagination_reads_one_version_until_garbage_collection(harness, sqlite, tmp_path):
    harness.admin.get("/datasources/sales/rows", status=409)
    run_successfully(harness, "sales")
    first_page = harness.admin.get("/datasources/sales/rows", pageSize=2)
    harness.admin.send_request("GET", "/datasources/sales/download", format="csv")
    sqlite.execute_sql("UPDATE sales SET n = -n")
    run = run_successfully(harness, "sales")

    second_page = harness.admin.get("/datasources/sales/rows", pageToken=first_page["nextPageToken"])
    assert (first_page["items"], second_page) == ([{"n": 1}, {"n": 2}], {"items": [{"n": 3}], "nextPageToken": None})
    assert len(list_data_files(tmp_path)) == 3

    advance_hours(harness)
    harness.admin.get("/datasources/sales/rows", pageToken=first_page["nextPageToken"], status=409)
    assert (len(list_data_files(tmp_path)), list_rows(harness, "sales")) == (1, [{"n": -1}, {"n": -2}, {"n": -3}])
    assert harness.admin.get("/datasources/sales")["runId"] == run["id"]


def test_crash_during_publication_or_garbage_collection_keeps_one_version(harness, sqlite, tmp_path):
    run_successfully(harness, "sales")
    sqlite.execute_sql("DELETE FROM sales WHERE n > 1")
    with hold_task_exit(harness, "sales") as (run_id, task_id):
        assert len(list_rows(harness, "sales")) == 3

    for call_count in count():
        has_crashed = harness.run_with_crash(lambda: harness.deliver_messages(task_id), after_calls=call_count)
        assert len(list_rows(harness, "sales")) in (3, 1)
        if not has_crashed:
            break
    assert call_count > 3
    assert get_outcome(release_task_exit(harness, run_id, task_id)) == ("SUCCEEDED", None)
    for call_count in count():
        has_crashed = harness.run_with_crash(lambda: advance_hours(harness), after_calls=call_count)
        assert list_rows(harness, "sales") == [{"n": 1}]
        if not has_crashed:
            break

    advance_hours(harness)
    assert len(list_data_files(tmp_path)) == 1
    assert len(harness.admin.list_all("/audit", action="datasource.publish")) == 2


def test_table_of_open_run_is_not_garbage_collected(harness, tmp_path):
    harness.admin.patch("/jobs/sales", {"responseTimeOut": "1d"})
    with hold_task_exit(harness, "sales") as run:
        advance_hours(harness, 5)
    assert get_outcome(release_task_exit(harness, *run)) == ("SUCCEEDED", None)
    advance_hours(harness)
    assert (len(list_rows(harness, "sales")), len(list_data_files(tmp_path))) == (3, 1)


def test_slow_run_does_not_replace_newer_data(harness, sqlite, tmp_path):
    harness.admin.patch("/jobs/sales", {"onlyOneInstance": False})
    with hold_task_exit(harness, "sales") as slow_run:
        harness.set_time("08:55:11")
        sqlite.execute_sql("DELETE FROM sales WHERE n > 1")
        run_successfully(harness, "sales")

    assert get_outcome(release_task_exit(harness, *slow_run)) == ("SUCCEEDED", "superseded")
    advance_hours(harness)

    assert (list_rows(harness, "sales"), len(list_data_files(tmp_path))) == ([{"n": 1}], 1)


def test_datasource_moves_with_job_and_persists_after_job_deletion(harness, tmp_path):
    run_successfully(harness, "sales")
    viewer, editor = harness.create_user("viewer", ("VIEW", "Sales")), harness.create_user("editor", ("EDIT", "Open"))
    assert len(viewer.list_all("/datasources/sales/rows")) == 3

    harness.admin.patch("/jobs/sales", {"name": "takings", "folder": "Secret"})
    assert [
        (datasource["name"], datasource["folder"], datasource["rows"])
        for datasource in harness.admin.list_all("/datasources")
    ] == [("takings", "Secret", 3)]
    assert viewer.list_all("/datasources") == []
    for path_suffix in "", "/rows", "/download":
        viewer.get(f"/datasources/takings{path_suffix}", status=404)
    run_successfully(harness, "takings")

    harness.admin.delete("/datasources/takings", status=409)
    harness.admin.delete("/jobs/takings")
    assert harness.admin.get("/datasources/takings")["job"] is None
    publishing_job = {
        "name": "job",
        "folder": "Open",
        **build_flow([], build_node("x", "SELECT 1"), build_output("x", "takings")),
    }
    editor.post("/jobs", publishing_job, status=409)
    editor.delete("/datasources/takings", status=404)
    harness.create_grant("viewer", "VIEW", "Secret")
    viewer.delete("/datasources/takings", status=403)

    harness.admin.delete("/datasources/takings")
    advance_hours(harness)
    assert list_data_files(tmp_path) == []
    editor.post("/jobs", publishing_job)


def test_referenced_datasource_cannot_be_renamed_or_deleted(harness):
    harness.create_job(name="reader", **build_flow(["sales"], build_output("sales", "copy")))
    harness.admin.post("/jobs", {"name": "copy", **build_import()}, status=409)
    assert "'reader'" in harness.admin.patch("/jobs/sales", {"name": "takings"}, status=409)["detail"]
    harness.admin.delete("/jobs/sales", status=409)

    harness.admin.delete("/jobs/reader")
    harness.admin.delete("/jobs/sales")
    assert harness.admin.list_all("/datasources") == []


def test_flow_cannot_remove_output_that_it_reads(harness):
    harness.create_job(**build_flow(["sales"], build_output("sales", "copy")))
    harness.admin.patch("/jobs/job", build_flow(["sales", "copy"], build_output("sales", "copy")))
    harness.admin.patch("/jobs/job", build_flow(["sales", "copy"], build_output("copy", "other")), status=409)
    harness.admin.patch("/jobs/job", build_flow(["sales"], build_output("sales", "other")))


def test_largest_output_change_fits_one_dynamodb_transaction(sqlite, tmp_path):
    def build_publishing_flow(prefix, folder):
        return build_flow(
            ["sales"], *(build_output("sales", f"{prefix}{n}", folder=folder.format(n)) for n in range(20))
        )

    with open_harness("moto", tmp_path) as harness:
        set_up_sales_import(harness, sqlite).create_job(**build_publishing_flow("a", "Sales"))
        problem = harness.admin.patch("/jobs/job", build_publishing_flow("b", "Deep {}/1/2/3"), status=400)
        assert "folders" in problem["detail"]
        harness.admin.patch("/jobs/job", build_publishing_flow("b", "Out/{}"))
        assert len(harness.admin.list_all("/datasources", folder="Out")) == 20


def test_aws_download_redirects_to_presigned_url(sqlite, tmp_path):
    with open_harness("moto", tmp_path) as harness:
        run_successfully(set_up_sales_import(harness, sqlite), "sales")
        response = harness.admin.send_request("GET", "/datasources/sales/download", format="csv")
        assert response.status == 302
        link_response = harness.admin.send_request("GET", "/datasources/sales/download", headers={"Prefer": "link"})
        assert (link_response.status, ".parquet" in link_response.headers["Location"]) == (204, True)
        assert response.headers["Location"].startswith("http://127.0.0.1:")
        with urlopen(response.headers["Location"]) as file:
            assert file.read().decode("utf-8-sig").split() == ['"n"', '"1"', '"2"', '"3"']
