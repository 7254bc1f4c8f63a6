"""Numbers in an HTTP body or in AWS parameters reach the target, and every reader, as they were written."""

import json

import pytest

from chalicelib.aws.calls.request_validation import build_request
from chalicelib.domain.common.number_literals import parse_document
from chalicelib.ports.aws_client import AwsCall
from tests.support.harness import TARGET_URL

BODY = '{"price":10.50,"rates":[1e3,1E-07,-0.0,2.0,0.12345678901234567890123],"text":"10.50"}'


def create_job(harness, body):
    target = f'{{"url": "{TARGET_URL}", "body": {body}}}'
    document = f'{{"name": "job", "retryPolicy": {{"multiplier": 1.50}}, "httpTarget": {target}}}'
    return harness.admin.post("/jobs", document.encode())


def get_sent_body(harness):
    harness.run_job()
    return harness.target.requests[-1].body.decode()


@pytest.mark.parametrize("body", [BODY, "10.50"])
def test_body_is_sent_and_shown_as_written(harness, body):
    assert create_job(harness, body)["retryPolicy"]["multiplier"] == 1.5
    assert get_sent_body(harness) == body
    assert harness.target.requests[-1].headers["Content-Type"] == "application/json"
    for path, query in ("/jobs/job", {}), ("/audit", {}), ("/audit/export", {"format": "jsonl"}):
        assert f'"body":{body}' in harness.admin.send_request("GET", path, **query).text, path


def test_job_that_a_client_respelled_while_sending_it_back_is_unchanged(sqlite_harness):
    job = create_job(sqlite_harness, BODY)
    assert sqlite_harness.admin.patch("/jobs/job", job)["revision"] == 1
    assert get_sent_body(sqlite_harness) == BODY


@pytest.mark.parametrize(("before", "after"), [("10.50", "10.5"), ("10.5", "10.50"), ("2.0", "2"), ("2", "2.0")])
def test_patch_can_change_only_the_spelling(sqlite_harness, before, after):
    create_job(sqlite_harness, f'{{"price":{before}}}')
    sqlite_harness.admin.patch("/jobs/job", f'{{"httpTarget": {{"body": {{"price": {after}}}}}}}'.encode())
    assert get_sent_body(sqlite_harness) == f'{{"price":{after}}}'


def test_aws_parameters_keep_literals_in_payloads_and_pass_floats_to_the_sdk():
    def convert_parameters(service, action, text):
        parameters = parse_document(f'{{"awsTarget": {{"parameters": {text}}}}}')["awsTarget"]["parameters"]
        return build_request(AwsCall(service, action, parameters, None)).parameters

    invocation = convert_parameters("lambda", "Invoke", '{"FunctionName": "f", "Payload": {"price": 10.50}}')
    assert invocation["Payload"] == b'{"price": 10.50}'
    message = convert_parameters("sqs", "SendMessage", '{"QueueUrl": "q", "MessageBody": [10.50]}')
    assert message["MessageBody"] == "[10.50]"
    metrics = '{"Namespace": "n", "MetricData": [{"MetricName": "m", "Value": 10.50}]}'
    assert convert_parameters("cloudwatch", "PutMetricData", metrics) == json.loads(metrics)
