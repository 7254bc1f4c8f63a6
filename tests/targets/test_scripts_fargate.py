"""Tests run outcomes when the Fargate simulator rejects, delays or kills a task."""

import pytest

from tests.support.aws_mock import build_json_response
from tests.support.ecs_simulator import MISSING_IMAGE
from tests.support.harness import open_harness
from tests.targets.script_builders import build_shell, build_wait_loop, fetch_outcome, get_outcome, run_for, start_run


@pytest.fixture
def aws_harness(tmp_path):
    with open_harness("moto", tmp_path) as harness:
        harness.configure_environment()
        yield harness


def test_fargate_start_failure_or_kill_reason_is_reported(aws_harness, tmp_path):
    harness = aws_harness
    harness.create_job(**build_shell(build_wait_loop(tmp_path / "never")))
    run_id = start_run(harness)
    oom_reason = "OutOfMemoryError: Container killed due to memory usage"
    harness.backend.ecs.kill_task(
        *harness.tasks.launched, stop_code="EssentialContainerExited", container_reason=oom_reason
    )
    harness.run_until_idle()
    assert fetch_outcome(harness, run_id) == ("FAILED", "out-of-memory")

    harness.configure_environment(image=MISSING_IMAGE)
    assert "CannotPullContainerError" in harness.run_job()["reason"]["message"]
    harness.backend.aws.reject_requests("RunTask", "InvalidParameterException")
    assert get_outcome(rejected_run := harness.run_job()) == ("FAILED", "start-failed")
    assert not harness.runtime.blobs.exists(f"tasks/{rejected_run['id']}_1_0/task.env")


def test_capacity_wait_is_shown_in_run_reason(aws_harness):
    harness = aws_harness
    harness.create_job(**build_shell("true"))
    harness.backend.aws.intercept_requests(
        "RunTask", lambda *_: build_json_response({"failures": [{"reason": "Capacity is unavailable"}]})
    )
    run_id = start_run(harness)
    waiting_run = harness.admin.get(f"/runs/{run_id}")
    assert get_outcome(waiting_run) == ("RUNNING", "waiting")
    assert "Capacity is unavailable" in waiting_run["reason"]["message"]
    run_for(harness, seconds=15)
    harness.run_until_idle()
    assert (fetch_outcome(harness, run_id), len(harness.backend.ecs.tasks)) == (("SUCCEEDED", None), 1)


def test_capacity_timeout_fails_run_and_deletes_environment_file(aws_harness):
    harness = aws_harness
    harness.create_job(**build_shell("true"))
    harness.backend.aws.intercept_requests(
        "RunTask", lambda *_: build_json_response({"failures": [{"reason": "Capacity is unavailable"}]})
    )
    run_id = start_run(harness)
    assert harness.runtime.blobs.exists(env_file_key := f"tasks/{run_id}_1_0/task.env")
    harness.set_time("09:15")
    run_for(harness, seconds=30)
    assert fetch_outcome(harness, run_id) == ("FAILED", "start-failed")
    assert not harness.runtime.blobs.exists(env_file_key)


def test_cancel_stops_task_with_lost_launch_response_and_delayed_visibility(aws_harness, tmp_path):
    harness, ecs = aws_harness, aws_harness.backend.ecs
    harness.create_job(**build_shell(build_wait_loop(tmp_path / "never")))
    for _ in range(10):  # Drop the responses to the SDK's retries as well.
        harness.backend.aws.drop_response("RunTask")
    run_id = start_run(harness)
    ecs.hidden_task_ids |= ecs.tasks.keys()
    harness.admin.post(f"/runs/{run_id}/cancel")
    harness.run_until("08:55:30")
    assert fetch_outcome(harness, run_id) == ("RUNNING", "cancelled")

    ecs.hidden_task_ids.clear()
    harness.run_until("08:56:30")
    ecs.wait_for_containers()
    harness.deliver_messages(*ecs.tasks)
    assert fetch_outcome(harness, run_id) == ("CANCELLED", "cancelled")
