"""Tests that the local backend limits the number of concurrent scripts and data tasks."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from chalicelib.domain.data.task_specs import DataTaskResult, TableMetadata
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.local import system_resources
from chalicelib.ports.tasks import ExitReason, Script, TaskExit
from chalicelib.wiring.config import LocalConfig
from tests.support.harness import open_harness
from tests.targets.data_job_builders import build_flow, build_node, build_output, build_sql_script
from tests.targets.group_builders import build_group
from tests.targets.script_builders import build_shell, fetch_outcome, run_for, start_run

QUEUED, RUNNING, SUCCEEDED = ("QUEUED", "waiting"), ("RUNNING", None), ("SUCCEEDED", None)
TABLE = TableMetadata(columns=[], row_count=0, size_bytes=0)
GIB = 1024**3


class ManualTaskRunner:
    """Implements `TaskRunner` without processes. A task runs until the test finishes it or the engine stops it."""

    def __init__(self):
        self.launched, self.exits = {}, {}

    def launch_task(self, task):
        self.launched[task.id] = task
        return task.id

    def find_handle(self, task_id):
        return task_id if task_id in self.launched else None

    def is_queued(self, handle):
        return False

    def poll_exit(self, handle):
        return self.exits.get(handle)

    def stop_task(self, handle):
        self.exits.setdefault(handle, TaskExit(ExitReason.LOST))

    def read_log(self, handle):
        return b""

    def clean_up_task(self, task_id):
        pass

    def list_running(self):
        return [task for task in self.launched.values() if task.id not in self.exits]


@pytest.fixture
def harness(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOTWISE_MAX_CONCURRENT_SCRIPTS", "2")
    monkeypatch.setenv("SLOTWISE_MAX_CONCURRENT_DATA_TASKS", "1")
    with open_harness("sqlite", tmp_path) as harness:
        harness.replace_ports(tasks=ManualTaskRunner())
        connection = {"kind": "sql", "url": "postgresql://reader@db.example/shop"}
        harness.admin.post("/connections", {"name": "shop", **connection})
        harness.admin.post("/connections", {"name": "limited", "maxConcurrency": 1, **connection})
        yield harness


def finish_tasks(harness, task_count=1, *, deliver_messages=True):
    for task in harness.runtime.tasks.list_running()[:task_count]:
        report = (
            None
            if isinstance(task.workload, Script)
            else DataTaskResult(tables=dict.fromkeys(task.workload.output_keys, TABLE))
        )
        harness.runtime.tasks.exits[task.id] = TaskExit(ExitReason.EXITED, 0, report=report)
        harness.deliver_messages(task.id)
    if deliver_messages:
        harness.drain_queue()


def start_job(harness, name, target, **fields):
    harness.clock.advance(seconds=1)
    harness.create_job(name=name, **target, **fields)
    return start_run(harness, name)


def get_statuses(harness, *run_ids):
    return [fetch_outcome(harness, run_id) for run_id in run_ids]


@pytest.mark.parametrize(("core_count", "memory_gib", "expected"), [(2, 16, 4), (16, 4, 4), (1, 1, 2), (8, 64, 16)])
def test_default_data_task_limit_depends_on_cores_and_memory(core_count, memory_gib, expected, monkeypatch):
    monkeypatch.setenv("SLOTWISE_MEMORY_MIB", str(memory_gib * 1024))
    limits = LocalConfig().get_task_limits(core_count=core_count)
    assert limits == {TaskPool.SCRIPTS: 80, TaskPool.DATA_TASKS: expected}


@pytest.mark.parametrize(("cgroup_limit", "expected_gib"), [(str(3 * GIB), 3), (str(64 * GIB), 8), ("max", 8)])
def test_default_memory_is_lower_of_physical_memory_and_cgroup_limit(cgroup_limit, expected_gib, monkeypatch, tmp_path):
    (limit_path := tmp_path / "memory.max").write_text(f"{cgroup_limit}\n")
    monkeypatch.setattr(system_resources, "_CGROUP_LIMIT_PATH", limit_path)
    monkeypatch.setattr("os.sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 8 * GIB // 4096}.get)
    assert LocalConfig().memory_bytes == expected_gib * GIB


def test_burst_drains_within_limits_without_tick(harness):
    for index in range(30):
        harness.create_job(
            "56 8 * * *",
            name=f"job {index}",
            **(build_sql_script("SELECT 1") if index % 3 == 0 else build_shell("true")),
        )
    harness.run_until("08:56:01", ticks=False)
    for expected_count in [3] * 10 + [0]:
        assert len(harness.runtime.tasks.list_running()) == expected_count
        finish_tasks(harness, 3)
    assert len(harness.admin.list_all("/runs", state="SUCCEEDED")) == 30


def test_concurrent_workers_respect_limit(harness):
    for index in range(12):
        harness.create_job("56 8 * * *", name=f"job {index}", **build_shell("true"))
    harness.set_time("08:56")
    run_ids = [run["id"] for run in harness.admin.list_all("/runs")]
    with ThreadPoolExecutor(3) as workers:
        list(workers.map(lambda batch: harness.deliver_messages(*batch), [run_ids[::2], run_ids[1::2], run_ids[::-1]]))
    harness.drain_queue()
    assert len(harness.runtime.tasks.list_running()) == 2


def test_new_run_does_not_overtake_waiting_runs(harness):
    _, second, third = (start_job(harness, name, build_sql_script("SELECT 1")) for name in "abc")
    finish_tasks(harness, deliver_messages=False)
    harness.clock.advance(seconds=1)
    harness.create_job(name="new", **build_sql_script("SELECT 1"))
    new_run_id = harness.admin.post("/jobs/new/run")["id"]
    harness.deliver_messages(new_run_id, third)
    harness.drain_queue()
    assert get_statuses(harness, second, third, new_run_id) == [RUNNING, QUEUED, QUEUED]
    assert "SLOTWISE_MAX_CONCURRENT_DATA_TASKS" in harness.admin.get(f"/runs/{new_run_id}")["reason"]["message"]


def test_permit_wait_is_excluded_from_timeouts_across_outage(harness):
    start_job(harness, "long", build_sql_script("SELECT 1"))
    run_id = start_job(harness, "short", build_sql_script("SELECT 1"), responseTimeOut="10s")
    harness.set_time("09:30")
    run_for(harness, minutes=1)
    finish_tasks(harness)
    [task] = harness.runtime.tasks.list_running()
    assert (fetch_outcome(harness, run_id), task.timeout) == (RUNNING, timedelta(seconds=10))


@pytest.mark.parametrize("cause", ["cancel", "connection"])
def test_permit_goes_to_next_waiter_when_first_is_ineligible(harness, cause):
    harness.set_limits(max_concurrent_tasks={TaskPool.DATA_TASKS: 2})
    start_job(harness, "ending", build_sql_script("SELECT 1"))
    start_job(harness, "holder", build_sql_script("SELECT 1", connection="limited"))
    first, second = (start_job(harness, name, build_sql_script("SELECT 1")) for name in ("first", "second"))
    finish_tasks(harness, deliver_messages=False)
    if cause == "cancel":
        harness.admin.post(f"/runs/{first}/cancel")
    else:
        harness.admin.patch("/jobs/first", build_sql_script("SELECT 1", connection="limited"))
    harness.drain_queue()
    assert fetch_outcome(harness, second) == RUNNING


def test_flow_releases_permit_for_child_and_suspends_timeout_while_waiting(harness):
    harness.create_job(name="child", **build_sql_script("SELECT 1"))
    nodes = build_node("before", "SELECT 1"), {"runScript": "child"}, build_output("before")
    older_run_id = start_job(harness, "older", build_sql_script("SELECT 1"))
    finish_tasks(harness)
    flow_id = start_job(harness, "flow", build_flow([], *nodes), responseTimeOut="1m")
    finish_tasks(harness)
    assert harness.get_history("child")[0][1:] == ("RUNNING",)

    # The rerun's `scheduledTime` precedes the flow's.
    rerun_id = harness.admin.post(f"/runs/{older_run_id}/rerun")["id"]
    harness.drain_queue()
    finish_tasks(harness)
    run_for(harness, minutes=5)
    assert get_statuses(harness, rerun_id, flow_id) == [RUNNING, ("RUNNING", "waiting")]
    finish_tasks(harness)
    assert [task.timeout for task in harness.runtime.tasks.list_running()] == [timedelta(minutes=1)]
    finish_tasks(harness)
    assert fetch_outcome(harness, flow_id) == SUCCEEDED


def test_group_timeout_is_suspended_only_while_cell_waits(harness):
    start_job(harness, "long", build_sql_script("SELECT 1"))
    harness.create_job(name="member", **build_sql_script("SELECT 1"))
    group_id = start_job(harness, "group", build_group(["member"]), responseTimeOut="2m")
    run_for(harness, minutes=10)
    assert fetch_outcome(harness, group_id) == ("RUNNING", "waiting")
    finish_tasks(harness)
    run_for(harness, minutes=1)
    assert fetch_outcome(harness, group_id) == RUNNING
    run_for(harness, minutes=5)
    assert fetch_outcome(harness, group_id) == ("FAILED", "timeout")
