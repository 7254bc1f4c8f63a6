from tests.support.harness import format_time


def test_restricted_viewer_paginates_runs_including_deleted_jobs(sqlite_harness):
    for name, folder in ("a", "Sales"), ("b", "Sales/EU"), ("hidden", "Other"):
        sqlite_harness.create_job("* * * * *", name, folder=folder)
    sqlite_harness.run_until("09:07:30")
    sqlite_harness.admin.delete("/jobs/b")
    expected = [run for run in sqlite_harness.admin.list_all("/runs") if run["job"] != "hidden"]
    assert len(expected) == 24
    assert sqlite_harness.create_user("viewer", ("VIEW", "Sales")).list_all("/runs", pageSize=5) == expected
    recent_times = [run["scheduledTime"] for run in sqlite_harness.get_job("a")["recentRuns"]]
    assert (len(recent_times), recent_times[0], recent_times[-1]) == (10, format_time("09:07"), format_time("08:58"))


def test_unknown_kind_is_rejected(sqlite_harness):
    assert "flow_group" in sqlite_harness.admin.get("/jobs", kind="htp", status=400)["detail"]
