import json
from datetime import timedelta

import pytest

import app as handlers
from tests.support.backends import build_lambda_context, build_sqs_event
from tests.support.harness import parse_time

SINGLE_SUCCESS = [("08:56", "SUCCEEDED")]

aws_only = pytest.mark.parametrize("harness", ["moto"], indirect=True)


def create_claimed_run(harness, **fields):
    harness.create_job("56 8 * * *", **fields)
    return harness.queue.sent_messages[-1].id


def test_duplicate_messages_are_ignored_before_during_and_after_run(harness):
    run_id = create_claimed_run(harness)
    harness.set_time("08:56")
    harness.store.run_before_write("RUNNING", lambda: harness.deliver_messages(run_id))
    harness.store.run_before_write("SUCCEEDED", lambda: harness.deliver_messages(run_id))
    assert harness.deliver_messages(run_id, run_id) == set()
    harness.run_until("08:58")
    assert (harness.get_history(), harness.target.call_count) == (SINGLE_SUCCESS, 1)


def test_lost_message_is_resent(harness):
    harness.queue.drop_next_send(2)
    create_claimed_run(harness)
    harness.run_until("08:59")
    assert (harness.get_history(), harness.target.call_times) == (SINGLE_SUCCESS, [parse_time("08:58:20")])


def test_late_message_starts_run_with_original_slot(harness):
    create_claimed_run(harness)
    harness.run_until("09:01", workers=False)
    harness.drain_queue()
    assert (harness.get_history(), harness.target.call_times) == (SINGLE_SUCCESS, [parse_time("09:01")])


def test_early_message_is_requeued(harness):
    harness.queue.drop_next_send()
    assert harness.deliver_messages(create_claimed_run(harness)) == set()
    assert (harness.clock.now(), harness.target.call_count) == (parse_time("08:55:10"), 0)
    harness.run_until("08:57", ticks=False)
    assert harness.target.call_times == [parse_time("08:56")]


def test_unknown_ids_are_dropped(harness):
    run_id = create_claimed_run(harness)
    harness.set_time("08:56")
    assert harness.deliver_messages("", "../x", "0" * 16, run_id.replace("2030", "2031"), run_id) == set()
    assert harness.get_history() == SINGLE_SUCCESS


def invoke_worker_handler(bodies, remaining_seconds=900):
    response = handlers.worker(build_sqs_event(bodies), build_lambda_context(remaining_seconds))
    return [failure["itemIdentifier"] for failure in response["batchItemFailures"]]


@aws_only
def test_malformed_message_does_not_fail_batch(harness):
    run_id = create_claimed_run(harness)
    harness.set_time("08:56")
    assert invoke_worker_handler({"text": "hello", "ours": json.dumps([run_id]), "object": "{}"}) == ["text", "object"]
    assert harness.get_history() == SINGLE_SUCCESS


@aws_only
def test_only_message_of_failed_start_is_redelivered(harness):
    harness.create_job(name="other")
    bodies = {"slot": json.dumps([create_claimed_run(harness)])}
    harness.set_time("08:55:59")
    bodies["manual"] = json.dumps([harness.admin.post("/jobs/other/run")["id"]])
    harness.store.fail_writes("T085600Z")
    assert invoke_worker_handler(bodies) == ["slot"]
    assert harness.target.slots == ["08:55"]


@aws_only
def test_worker_does_not_start_run_that_exceeds_remaining_time(harness):
    harness.queue.drop_next_send()
    run_id = create_claimed_run(harness, responseTimeOut="5m")
    harness.set_time("08:56")
    assert invoke_worker_handler({"only": json.dumps([run_id])}, remaining_seconds=timedelta(minutes=5).seconds) == []
    assert harness.get_history() == [("08:56", "QUEUED")]
    harness.drain_queue()
    assert harness.get_history() == SINGLE_SUCCESS
