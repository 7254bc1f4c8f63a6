"""Tests run log pagination, and access to the failure reason of a development run."""

from unittest.mock import Mock

from chalicelib.services.runs import queries
from tests.targets.data_job_builders import build_flow, build_node, build_output
from tests.targets.script_builders import build_shell, get_log, run_for


def test_each_page_of_a_log_reads_only_its_own_attempts(sqlite_harness, monkeypatch):
    attempt_count = 6
    retry_policy = {"maxAttempts": attempt_count, "startRetryDuration": "1s"}
    sqlite_harness.create_job(retryPolicy=retry_policy, **build_shell("printf 'é%0299d' $SLOTWISE_ATTEMPT; exit 1"))
    run_id = sqlite_harness.run_job()["id"]
    for _ in range(attempt_count - 1):
        run_for(sqlite_harness, seconds=20)
        sqlite_harness.run_until_idle()
    expected = get_log(sqlite_harness, run_id)["text"]
    assert expected.count("é") == attempt_count

    monkeypatch.setattr(queries, "_MAX_LOG_PAGE_LENGTH", 250)
    sqlite_harness.replace_ports(blobs=(blobs := Mock(wraps=sqlite_harness.runtime.blobs)))
    pages = [get_log(sqlite_harness, run_id)]
    while not pages[-1]["complete"] and len(pages) < 20:
        pages.append(get_log(sqlite_harness, run_id, pages[-1]["nextOffset"]))
    assert "".join(page["text"] for page in pages) == expected
    assert blobs.get.call_count < attempt_count + len(pages)
    assert get_log(sqlite_harness, run_id, pages[-1]["nextOffset"])["text"] == ""


def test_development_runs_reason_is_only_for_readers_of_its_log(harness):
    author, viewer = harness.create_user("author", ("EDIT", "")), harness.create_user("viewer", ("VIEW", ""))
    author.create_job(
        **build_flow(
            [], build_node("salaries", "SELECT CAST('PLAN' || 'TED' AS INTEGER) AS n"), build_output("salaries")
        )
    )
    run_id = author.post("/jobs/job/run", {"development": True})["id"]
    harness.run_until_idle()

    def read_responses(client):
        run_responses = [client.get(path) for path in (f"/runs/{run_id}", "/runs", "/jobs/job/runs")]
        return [str(response) for response in (*run_responses, client.get("/audit", job="job"))]

    for reader in author, harness.admin:
        assert all("PLANTED" in response for response in read_responses(reader))
    for response in *read_responses(viewer), str(viewer.get("/jobs/job")), str(viewer.get("/jobs")):
        assert "data-error" in response
        assert "PLANTED" not in response
