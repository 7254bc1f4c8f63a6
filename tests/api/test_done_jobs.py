def test_running_a_done_job_names_the_rerun_command(sqlite_harness):
    sqlite_harness.create_job(runAt="2030-01-07T08:56:00Z")
    sqlite_harness.run_until("08:57")
    assert "`slotwise runs rerun RUN_ID`" in sqlite_harness.admin.post("/jobs/job/run", status=409)["detail"]
