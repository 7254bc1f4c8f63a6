from datetime import UTC, datetime, timedelta

import pytest

from chalicelib.aws import clients
from chalicelib.aws.sqs import SqsQueue, parse_message_ids
from chalicelib.ports.queue import QueueMessage, QueueUnavailableError
from tests.support.aws_mock import build_json_response

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def build_messages(*seconds):
    return [QueueMessage(str(index), NOW + timedelta(seconds=second)) for index, second in enumerate(seconds)]


def fail_last_entry(parameters, _):
    failure = {"Id": parameters["Entries"][-1]["Id"], "SenderFault": False, "Code": "InternalError"}
    return build_json_response({"Successful": [], "Failed": [failure]})


def test_message_body_contains_ids(aws):
    SqsQueue(aws.queue_url).send(build_messages(0, 0.5), NOW)
    [message] = clients.get_sqs().receive_message(QueueUrl=aws.queue_url)["Messages"]
    assert parse_message_ids(message["Body"]) == ["0", "1"]


def test_thousand_ids_of_same_second_use_one_request(aws):
    SqsQueue(aws.queue_url).send(build_messages(*[60] * 1001), NOW)
    sizes = [
        [len(parse_message_ids(entry["MessageBody"])) for entry in request["Entries"]]
        for request in aws.list_requests("SendMessageBatch")
    ]
    assert sorted(sizes) == [[1], [100] * 10]


def test_delays_round_down_and_stay_within_sqs_limits(aws):
    SqsQueue(aws.queue_url).send(build_messages(-5, 60, 5000), NOW + timedelta(seconds=0.1))
    assert [entry["DelaySeconds"] for entry in aws.list_requests("SendMessageBatch")[0]["Entries"]] == [0, 57, 900]


def test_only_failed_entry_of_200_response_is_resent(aws):
    aws.intercept_requests("SendMessageBatch", fail_last_entry)
    SqsQueue(aws.queue_url).send(build_messages(1, 2, 3), NOW)
    assert [entry["MessageBody"] for entry in aws.list_requests("SendMessageBatch")[1]["Entries"]] == ['["2"]']


def test_persistently_failing_entry_is_reported(aws):
    aws.intercept_requests("SendMessageBatch", fail_last_entry, request_count=3)
    with pytest.raises(QueueUnavailableError, match="InternalError"):
        SqsQueue(aws.queue_url).send(build_messages(1, 2), NOW)


def test_rejected_batch_does_not_block_other_batches(aws):
    aws.reject_requests("SendMessageBatch", "AccessDenied")
    with pytest.raises(QueueUnavailableError, match="AccessDenied"):
        SqsQueue(aws.queue_url).send(build_messages(*range(30)), NOW)
    assert len(aws.list_requests("SendMessageBatch")) == 3


@pytest.mark.parametrize("body", ["", "hello", '"a"', '{"a":1}', '["a",1]', pytest.param("[" * 100_000, id="deep")])
def test_malformed_message_body_is_rejected(body):
    with pytest.raises(ValueError, match="not a JSON list of ids"):
        parse_message_ids(body)
