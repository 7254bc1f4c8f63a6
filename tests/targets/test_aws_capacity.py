"""On AWS, the wait for a data worker or for Fargate capacity does not count towards `responseTimeOut`."""

import pytest

from chalicelib.aws.tasks.task_files import TaskFiles
from chalicelib.domain.data.task_specs import DataTaskResult
from chalicelib.wiring import data_task_runner
from tests.adapters.task_backends import backdate_launch
from tests.support.aws_mock import build_json_response
from tests.targets.group_builders import build_group
from tests.targets.script_builders import build_shell, fetch_outcome, run_for, start_run

pytestmark = pytest.mark.parametrize("harness", ["moto"], indirect=True)

WAITING, SUCCEEDED = ("RUNNING", "waiting"), ("SUCCEEDED", None)
SQL_SCRIPT = {"sqlScriptTarget": {"connection": "shop", "sql": "SELECT 1"}}


def advance_time(harness, run_id, *, minutes):
    """Advance the fake clock by `minutes`, and backdate the launch record, which uses the real clock."""
    backdate_launch(TaskFiles(harness.runtime.blobs, f"{run_id}_1_0"), minutes * 60)
    harness.clock.advance(minutes=minutes)
    harness.run_tick()
    harness.drain_queue()


def inject_capacity_failure(harness):
    harness.backend.aws.intercept_requests(
        "RunTask", lambda *_: build_json_response({"failures": [{"reason": "Capacity is unavailable"}]})
    )


def test_data_queue_wait_does_not_count_towards_task_or_group_timeout(harness, monkeypatch):
    monkeypatch.setattr(data_task_runner, "execute_data_task", lambda *_, **__: DataTaskResult())
    harness.admin.post("/connections", {"name": "shop", "kind": "sql", "url": "postgresql://reader@db.example/shop"})
    harness.create_job(name="member", **SQL_SCRIPT)
    harness.create_job(**build_group(["member"]), responseTimeOut="1m")
    group_id = start_run(harness)
    [member] = harness.list_runs("member")
    advance_time(harness, member["id"], minutes=20)
    assert [fetch_outcome(harness, run_id) for run_id in (group_id, member["id"])] == [WAITING, WAITING]
    harness.run_until_idle()
    assert [fetch_outcome(harness, run_id) for run_id in (group_id, member["id"])] == [SUCCEEDED, SUCCEEDED]


def test_fargate_task_gets_full_timeout_after_waiting_for_capacity(harness):
    harness.configure_environment()
    harness.create_job(**build_shell("true"), responseTimeOut="5m")
    inject_capacity_failure(harness)
    run_id = start_run(harness)
    for _ in range(6):
        inject_capacity_failure(harness)
        advance_time(harness, run_id, minutes=12)
        assert fetch_outcome(harness, run_id) == WAITING
    run_for(harness, minutes=1)
    launch = TaskFiles(harness.runtime.blobs, f"{run_id}_1_0").read_launch()
    assert (launch.timeout_seconds, launch.is_overdue) == (pytest.approx(300), False)
    harness.run_until_idle()
    assert (fetch_outcome(harness, run_id), len(harness.backend.ecs.tasks)) == (SUCCEEDED, 1)


def test_fargate_task_fails_if_capacity_never_becomes_available(harness):
    harness.configure_environment()
    harness.create_job(**build_shell("true"))
    inject_capacity_failure(harness)
    run_id = start_run(harness)
    for _ in range(40):
        inject_capacity_failure(harness)
        harness.clock.advance(minutes=10)
        harness.deliver_messages(f"{run_id}_1_0")
    assert fetch_outcome(harness, run_id) == ("FAILED", "start-failed")
