import time
from collections import Counter

import psutil

from tests.support.server_processes import TIMEOUT_SECONDS, get_future_time, kill_process_tree, wait_for_ended_runs

BURST_SIZE = 300


def create_one_time_job(admin, receiver, name, slot):
    """Create a job that runs at `slot`, or in 2 s if that is later, so that a slow machine does not submit a
    past time.
    """
    return admin.create_job(
        name=name, runAt=max(slot, get_future_time(2)).isoformat(), httpTarget={"url": receiver.url}
    )


def is_call_from(call, server):
    workers = psutil.Process(server.process.pid).children(recursive=True)
    return any(
        connection.laddr.port == call.client_port for worker in workers for connection in worker.net_connections()
    )


def test_server_killed_during_burst_loses_no_slot_and_repeats_no_call(servers, receiver):
    server_pair, slot = servers.start("all", "all"), get_future_time(5)
    receiver.responses_enabled.clear()
    jobs = [
        create_one_time_job(server_pair[index % 2].admin, receiver, f"job-{index}", slot) for index in range(BURST_SIZE)
    ]
    assert receiver.call_received.wait(TIMEOUT_SECONDS)
    surviving_server, killed_server = sorted(server_pair, key=lambda server: is_call_from(receiver.calls[0], server))
    kill_process_tree(killed_server.process)
    receiver.responses_enabled.set()

    runs = wait_for_ended_runs(surviving_server.admin, BURST_SIZE)
    assert sorted((run["job"], run["scheduledTime"]) for run in runs) == sorted(
        (job["name"], job["runAt"]) for job in jobs
    )
    call_counts = Counter(call.run_id for call in receiver.calls)
    assert set(call_counts.values()) == {1}
    assert all(call.arrival_time >= call.slot for call in receiver.calls)
    lost_run_ids = {run["id"] for run in runs if run["reason"] and run["reason"]["code"] == "lost"}
    assert receiver.calls[0].run_id in lost_run_ids
    assert all(run["id"] in lost_run_ids or (run["state"], call_counts[run["id"]]) == ("SUCCEEDED", 1) for run in runs)
    assert {len(run["attempts"]) for run in runs} == {1}


def test_api_role_runs_no_job_until_orchestrator_starts(servers, receiver):
    [api] = servers.start("api")
    api.admin.create_job(httpTarget={"url": receiver.url})
    run = api.admin.post("/jobs/job/run")
    assert not receiver.call_received.wait(0.5)

    [orchestrator] = servers.start("orchestrator")
    assert orchestrator.admin is None
    assert [(ended_run["id"], ended_run["state"]) for ended_run in wait_for_ended_runs(api.admin, 1)] == [
        (run["id"], "SUCCEEDED")
    ]
    assert len(receiver.calls) == 1


def test_sigterm_finishes_active_call_and_starts_no_new_call(servers, receiver):
    api, orchestrator = servers.start("api", "orchestrator")
    api.admin.create_job(httpTarget={"url": receiver.url})
    receiver.responses_enabled.clear()
    api.admin.post("/jobs/job/run")
    assert receiver.call_received.wait(TIMEOUT_SECONDS)

    orchestrator.process.terminate()
    time.sleep(1)
    api.admin.post("/jobs/job/run")
    time.sleep(0.5)
    assert orchestrator.process.poll() is None
    receiver.responses_enabled.set()
    assert orchestrator.process.wait(TIMEOUT_SECONDS) == 0
    assert [run["state"] for run in api.admin.list_all("/runs")] == ["QUEUED", "SUCCEEDED"]
