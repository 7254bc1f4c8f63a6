"""A deleted job's definition expires with its history, or is erased by an administrator."""

from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put
from tests.support.harness import TARGET_URL
from tests.targets.script_builders import build_shell

TARGET = {"url": TARGET_URL, "body": "PLANTED"}


def read_stored_text(harness, job_id):
    """Return the stored JSON of job `job_id`, its audit items and its runs."""
    records = harness.runtime.repository
    collections = keys.get_audit_collection(job_id), keys.get_run_collection(job_id), keys.get_cell_collection(job_id)
    stored_records = [
        records.get_required(keys.build_job_key(job_id)),
        *(record for collection in collections for record in records.query_collection(collection)),
    ]
    return "".join(record.model_dump_json() for record in stored_records)


def run_tick_at(harness, time):
    harness.set_time(time)
    harness.run_tick()


def test_administrator_erases_the_definition_and_audit_values_but_not_the_history(harness):
    harness.configure_environment()
    editor = harness.create_user("editor", ("EDIT", ""))
    job_id = harness.create_job(description="PLANTED", flowGroupTarget={"steps": [[build_shell(": PLANTED")]]})["id"]
    harness.admin.patch("/jobs/job", {"description": "PLANTED again"})
    run = harness.run_job()
    harness.admin.post("/jobs/job/erase", status=409)
    harness.admin.delete("/jobs/job")
    editor.post("/jobs/job/erase", status=403)
    assert "PLANTED" in str(editor.get("/jobs/job"))

    for _ in range(2):
        harness.admin.post("/jobs/job/erase", status=204)

    assert "PLANTED" not in read_stored_text(harness, job_id)
    harness.admin.get(f"/jobs/{job_id}", status=404)
    assert editor.get(f"/runs/{run['id']}")["state"] == "SUCCEEDED"
    assert editor.get(f"/runs/{run['steps'][0][0]['runId']}/log")["complete"]
    actions = [
        item["action"] for item in editor.list_all("/audit", job=job_id) if item["action"].startswith("flow_group")
    ]
    assert sorted(actions) == [f"flow_group.{action}" for action in ("create", "delete", "erase", "update")]


def test_erasure_waits_for_an_open_run(sqlite_harness):
    sqlite_harness.create_job(**{"async": True})
    run_id = sqlite_harness.admin.post("/jobs/job/run")["id"]
    sqlite_harness.drain_queue()
    sqlite_harness.admin.delete("/jobs/job")
    assert run_id in sqlite_harness.admin.post("/jobs/job/erase", status=409)["detail"]
    sqlite_harness.send_callback("succeeded")
    sqlite_harness.admin.post("/jobs/job/erase", status=204)


def test_definition_expires_with_the_history_even_if_the_tombstone_has_no_time(harness):
    harness.admin.patch("/settings", {"historyDays": 2})
    job_ids = [harness.create_job(name=name, httpTarget=TARGET)["id"] for name in ("recent", "older", "live")]
    for job_id in job_ids[:2]:
        harness.admin.delete(f"/jobs/{job_id}")
    tombstone = harness.runtime.repository.get_required(keys.build_job_tombstone_key(job_ids[1]))
    harness.runtime.repository.write([[build_put(tombstone.copy_with(delete_time=None))]])
    harness.run_tick()

    run_tick_at(harness, "2030-01-09 08:50")
    assert [harness.get_job(job_id)["httpTarget"]["body"] for job_id in job_ids] == ["PLANTED"] * 3

    harness.set_time("2030-01-09 08:56")
    assert [harness.admin.send_request("GET", f"/jobs/{job_id}").status for job_id in job_ids] == [404, 404, 200]
    run_tick_at(harness, "2030-01-09 09:38")
    assert ["PLANTED" in read_stored_text(harness, job_id) for job_id in job_ids] == [False, False, True]
