"""A group's run is resumed from its failed step at most once."""

from chalicelib.ports.http import HttpResponse
from tests.targets.group_builders import build_group, create_http_jobs, list_called_jobs

RESUME = {"fromFailedStep": True}


def create_failed_run(harness):
    create_http_jobs(harness.admin, "load", "report")
    harness.create_job(**build_group(["load"], ["report"]))
    harness.target.default_response = lambda _: HttpResponse(400)
    run = harness.run_job()
    harness.target.default_response = lambda _: HttpResponse(200)
    return run["id"]


def test_second_resume_is_refused_and_names_the_resumed_run(harness):
    run_id = create_failed_run(harness)
    request = RESUME | {"externalId": "first"}
    resumed_id = harness.admin.post(f"/runs/{run_id}/rerun", request)["id"]
    harness.drain_queue()

    assert resumed_id in harness.admin.post(f"/runs/{run_id}/rerun", RESUME, status=409)["detail"]
    assert harness.admin.post(f"/runs/{run_id}/rerun", request, status=200)["id"] == resumed_id
    harness.drain_queue()
    assert list_called_jobs(harness) == ["load", "load", "report"]
    assert [run["resumedBy"] for run in harness.admin.list_all("/runs", state="FAILED") if run["id"] == run_id] == [
        resumed_id
    ]
