from tests.support.harness import format_time, parse_time


def test_manual_run_starts_immediately_while_job_is_paused(harness):
    harness.create_job("0 9 * * *", paused=True)
    run = harness.admin.post("/jobs/job/run", status=202)
    assert (run["state"], run["trigger"], run["runAs"]) == ("QUEUED", "manual", "admin")
    harness.drain_queue()
    assert harness.target.call_times == [parse_time("08:55:10")]
    assert harness.get_history() == [("08:55", "SUCCEEDED")]


def test_repeated_external_id_creates_one_run(harness):
    harness.create_job()
    first, second = (harness.admin.post("/jobs/job/run", {"externalId": "click"}) for _ in range(2))
    harness.drain_queue()
    assert (first["id"], harness.target.call_count) == (second["id"], 1)


def test_manual_run_at_slot_time_does_not_affect_slot(harness):
    harness.create_job("56 8 * * *")
    harness.set_time("08:56")
    harness.admin.post("/jobs/job/run")
    harness.drain_queue()
    assert [(run["trigger"], run["state"]) for run in harness.list_runs()] == [
        ("schedule", "SUCCEEDED"),
        ("manual", "SUCCEEDED"),
    ]


def test_rerun_uses_original_slot_and_current_definition(harness):
    harness.create_job("56 8 * * *")
    harness.target.enqueue_responses(500)
    harness.run_until("08:56:10")
    [failed] = harness.list_runs()
    harness.admin.patch("/jobs/job", {"httpTarget": {"url": "https://target.example/mended"}})

    harness.set_time("15:00")  # This would exceed the queue timeout if that were measured from the slot.
    harness.admin.post(f"/runs/{failed['id']}/rerun")
    harness.drain_queue()
    original, rerun = harness.list_runs()
    assert original == failed
    assert (rerun["rerunOf"], rerun["scheduledTime"], rerun["state"]) == (
        failed["id"],
        format_time("08:56"),
        "SUCCEEDED",
    )
    assert (rerun["jobRevision"], harness.target.requests[1].url) == (2, "https://target.example/mended")


def test_cancelled_queued_run_makes_no_call(harness):
    harness.create_job()
    run = harness.admin.post("/jobs/job/run")
    harness.admin.post(f"/runs/{run['id']}/rerun", status=409)
    harness.admin.post(f"/runs/{run['id']}/cancel")
    harness.run_until("08:57")
    assert (harness.get_history(), harness.target.call_count) == ([("08:55", "CANCELLED", "cancelled")], 0)
    harness.admin.post(f"/runs/{run['id']}/cancel", status=409)


def test_deleting_job_skips_queued_run(harness):
    job = harness.create_job()
    harness.admin.post("/jobs/job/run")
    harness.admin.delete("/jobs/job")
    harness.drain_queue()
    assert (harness.get_history(job["id"]), harness.target.call_count) == ([("08:55", "SKIPPED", "deleted")], 0)
