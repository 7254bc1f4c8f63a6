"""Runs scripts as real processes, on the local backend and in the Fargate simulator."""

import signal
from itertools import count

import pytest

from tests.support.polling import wait_until
from tests.support.server_processes import ServerProcessGroup
from tests.targets.script_builders import (
    SECRET,
    build_shell,
    build_wait_loop,
    fetch_outcome,
    get_log,
    get_outcome,
    run_for,
    start_run,
    wait_for_log,
)


def test_failed_script_is_retried_and_gets_run_variables_but_not_server_variables(harness):
    harness.configure_environment(secrets={"TOKEN": SECRET})
    code = 'echo $SLOTWISE_RUN_ID $SLOTWISE_ATTEMPT $SLOTWISE_SCHEDULED_TIME $DAYS $TOKEN "[$AWS_ACCESS_KEY_ID]"'
    script = build_shell(f"{code}; [ $SLOTWISE_ATTEMPT = 2 ] || exit 3", env={"DAYS": "30"})
    harness.create_job("56 8 * * *", **script, retryPolicy={"maxAttempts": 2})
    harness.run_until("08:56")
    harness.run_until_idle()
    assert harness.get_history() == [("08:56", "RETRYING", "exit-code")]
    run_for(harness, seconds=11)
    harness.run_until_idle()

    [run] = harness.list_runs()
    first, second = (f"{run['id']} {attempt} 2030-01-07T08:56:00Z 30 ******** []\n" for attempt in (1, 2))
    assert get_outcome(run) == ("SUCCEEDED", None)
    assert [(attempt_result["exitCode"], attempt_result["output"]) for attempt_result in run["attempts"]] == [
        (3, first),
        (0, second),
    ]
    assert get_log(harness, run["id"])["text"] == f"{first}--- attempt 2 ---\n{second}"


def test_script_receives_last_success_time(sqlite_harness):
    sqlite_harness.create_job("* * * * *", **build_shell('echo "[$SLOTWISE_LAST_SUCCESS_TIME]"'))
    for minute in "08:56", "08:57":
        sqlite_harness.run_until(minute)
        sqlite_harness.run_until_idle()
    assert [run["attempts"][0]["output"] for run in sqlite_harness.list_runs()] == ["[]\n", "[2030-01-07T08:56:00Z]\n"]


@pytest.mark.parametrize(
    ("target", "output"),
    [
        ({"command": ["echo", "$HOME; *"]}, "$HOME; *\n"),
        ({"command": "echo a | tr a b"}, "b\n"),
        ({"language": "python", "code": "print(6 * 7)", "command": ""}, "42\n"),
    ],
)
def test_each_form_of_a_script_runs(sqlite_harness, target, output):
    sqlite_harness.create_job(scriptTarget={"environment": "local", **target})
    assert sqlite_harness.run_job()["attempts"][0]["output"] == output


def test_missing_program_fails_to_start(sqlite_harness):
    sqlite_harness.create_job(scriptTarget={"environment": "local", "command": ["no-such-program"]})
    run = sqlite_harness.run_job()
    assert get_outcome(run) == ("FAILED", "start-failed")
    assert "'no-such-program'" in run["reason"]["message"]


def test_cancelled_script_holds_lock_until_exit(harness, tmp_path):
    harness.configure_environment()
    harness.create_job(**build_shell(f"trap 'echo stopping' TERM; echo ready; {build_wait_loop(tmp_path / 'gate')}"))
    wait_for_log(harness, run_id := start_run(harness), "ready")
    for _ in range(2):
        assert get_outcome(harness.admin.post(f"/runs/{run_id}/cancel")) == ("RUNNING", "cancelled")
    harness.drain_queue()
    wait_for_log(harness, run_id, "stopping")
    harness.admin.post("/jobs/job/run", status=409)
    (tmp_path / "gate").touch()
    harness.run_until_idle()
    assert fetch_outcome(harness, run_id) == ("CANCELLED", "cancelled")
    harness.admin.post("/jobs/job/run", status=202)


def test_script_is_stopped_at_timeout_and_keeps_log(harness, tmp_path):
    harness.configure_environment()
    harness.create_job(**build_shell(f"echo ready; {build_wait_loop(tmp_path / 'never')}"), responseTimeOut="1m")
    wait_for_log(harness, run_id := start_run(harness), "ready")
    harness.run_until("08:56:20")
    harness.run_until_idle()
    assert fetch_outcome(harness, run_id) == ("FAILED", "timeout")
    assert get_log(harness, run_id)["text"].startswith("ready\n")


def test_polling_recovers_from_lost_exit_event(harness):
    harness.configure_environment()
    harness.create_job(**build_shell("true"))
    run_id = start_run(harness)
    harness.run_until_idle(deliver_events=False)
    harness.run_until("08:56:30")
    assert fetch_outcome(harness, run_id) == ("SUCCEEDED", None)


def test_early_duplicate_and_stale_exit_events_are_ignored(sqlite_harness, tmp_path):
    harness = sqlite_harness
    code = f"[ $SLOTWISE_ATTEMPT = 2 ] || exit 1; {build_wait_loop(tmp_path / 'gate')}"
    harness.create_job(**build_shell(code), retryPolicy={"maxAttempts": 3})
    run_id = start_run(harness)
    harness.run_until_idle()
    events = [f"{run_id}_{attempt}_0" for attempt in (2, 1, 3, 1)]
    harness.deliver_messages(*events)
    run_for(harness, seconds=11)
    harness.deliver_messages(*events)
    assert fetch_outcome(harness, run_id) == ("RUNNING", None)
    (tmp_path / "gate").touch()
    harness.run_until_idle()
    harness.deliver_messages(*events)
    assert [attempt_result["outcome"] for attempt_result in harness.list_runs()[0]["attempts"]] == [
        "failed",
        "succeeded",
    ]
    assert len(harness.tasks.launched) == 2


def test_crash_at_any_step_starts_script_once_and_leaves_no_files(sqlite_harness, tmp_path):
    harness, starts_file = sqlite_harness, tmp_path / "starts"
    harness.create_job(**build_shell(f"echo $SLOTWISE_RUN_ID | tee -a {starts_file}"))
    run_ids = []
    for call_count in count():
        run_ids.append(run_id := harness.admin.post("/jobs/job/run")["id"])
        has_crashed = harness.run_with_crash(harness.run_until_idle, after_calls=call_count)
        for _ in range(3):
            harness.clock.advance(seconds=61)
            harness.run_tick()
            harness.run_until_idle()
        assert (fetch_outcome(harness, run_id), get_log(harness, run_id)["text"]) == (
            ("SUCCEEDED", None),
            f"{run_id}\n",
        ), call_count
        if not has_crashed:
            break
    assert call_count > 15
    assert starts_file.read_text().split() == run_ids
    harness.clock.advance(hours=2)
    harness.run_tick()
    assert not list((tmp_path / "data").rglob("exit"))


def test_script_survives_server_kill_and_is_tracked_after_restart(tmp_path):
    with ServerProcessGroup(tmp_path) as servers:
        [first_server] = servers.start("all")
        for name in "kept", "cancelled":
            first_server.admin.create_job(
                name=name, **build_shell(f"echo ready; {build_wait_loop(tmp_path / name)}; echo done")
            )
        surviving_run_path, cancelled_run_path = (
            f"/runs/{first_server.admin.post(f'/jobs/{name}/run')['id']}" for name in ("kept", "cancelled")
        )
        wait_until(
            lambda: all(
                first_server.admin.get(f"{run_path}/log")["text"]
                for run_path in (surviving_run_path, cancelled_run_path)
            )
        )
        first_server.process.send_signal(signal.SIGKILL)
        first_server.process.wait()
        (tmp_path / "kept").touch()

        admin = servers.start("all")[0].admin
        admin.post(f"{cancelled_run_path}/cancel")
        wait_until(lambda: all(admin.get(run_path)["endTime"] for run_path in (surviving_run_path, cancelled_run_path)))
        assert (admin.get(surviving_run_path)["state"], admin.get(f"{surviving_run_path}/log")["text"]) == (
            "SUCCEEDED",
            "ready\ndone\n",
        )
        assert admin.get(cancelled_run_path)["state"] == "CANCELLED"
        assert "done" not in admin.get(f"{cancelled_run_path}/log")["text"]
