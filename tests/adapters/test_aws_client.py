import json
import struct
import subprocess
import sys
import zlib
from types import SimpleNamespace

import pytest

from chalicelib.aws import clients
from chalicelib.aws.calls.client import StsAwsClient, validate_outgoing_request
from chalicelib.aws.calls.response_parsing import MAX_OUTPUT_BYTES
from chalicelib.ports.aws_client import AwsCall, AwsCallError, AwsRole
from tests.support.aws_mock import build_json_response

ROLE = AwsRole("arn:aws:iam::123456789012:role/reports", "proof")
INVOKE_CALL = AwsCall("lambda", "invoke", {"FunctionName": "report", "Payload": {"day": 1}})
INVOKE_OPERATION = "POST /2015-03-31/functions/report/invocations"
SEND_CALL = AwsCall("sqs", "SendMessage", {"QueueUrl": "slotwise", "MessageBody": "hello"})
BATCH_CALL = AwsCall("sqs", "SendMessageBatch", {"QueueUrl": "slotwise", "Entries": [{"Id": "1", "MessageBody": "a"}]})


def send_call(aws_call):
    return StsAwsClient().send_call(ROLE, aws_call, session_name="run 1/é" + "x" * 80, timeout_seconds=10)


def get_call_error(aws_call):
    with pytest.raises(AwsCallError) as error_info:
        send_call(aws_call)
    return error_info.value


def test_local_backend_imports_sdk_lazily(tmp_path):
    code = """
import pathlib, sys
import chalicelib.cli.offline.backups, chalicelib.cli.offline.server
from chalicelib.wiring.local_backend import open_local_backend
aws_client = open_local_backend(pathlib.Path(sys.argv[1])).runtime.aws_client
assert "botocore" not in sys.modules
assert aws_client.send_call and "botocore" in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == 0


def test_call_uses_assumed_role(aws):
    identity = json.loads(send_call(AwsCall("sts", "getCallerIdentity", {})))
    assert identity["Arn"] == "arn:aws:sts::123456789012:assumed-role/reports/run-1--" + "x" * 57
    assert "ExternalId=proof" in aws.requests[0].parameters["body"]


def test_assume_role_failure_prevents_call(aws):
    denied_response = (
        "<ErrorResponse><Error><Code>AccessDenied</Code><Message>No trust</Message></Error></ErrorResponse>"
    )
    aws.intercept_requests("POST /", lambda *_: (403, {}, denied_response), request_count=2)
    with pytest.raises(AwsCallError, match=f"Could not assume {ROLE.arn}: AccessDenied: No trust"):
        StsAwsClient().verify_role(ROLE)
    assert (get_call_error(SEND_CALL).retryable, aws.list_requests("SendMessage")) == (False, [])


def test_json_value_is_accepted_for_string_or_bytes_parameter(aws):
    send_call(AwsCall("sqs", "send_message", {"QueueUrl": aws.queue_url, "MessageBody": {"day": [1]}}))
    assert clients.get_sqs().receive_message(QueueUrl=aws.queue_url)["Messages"][0]["Body"] == '{"day": [1]}'
    aws.intercept_requests(INVOKE_OPERATION, lambda request, _: (200, {}, request["body"]))
    assert json.loads(send_call(INVOKE_CALL)) == {"StatusCode": 200, "Payload": {"day": 1}}


@pytest.mark.parametrize(
    ("code", "status", "retryable"),
    [("ThrottlingException", 400, True), ("Unheard", 503, True), ("Unheard", 429, True), ("AccessDenied", 403, False)],
)
def test_error_response_is_not_resent_and_reports_retryability(aws, code, status, retryable):
    aws.intercept_requests("SendMessage", lambda *_: build_json_response({"__type": code}, status))
    error = get_call_error(SEND_CALL)
    assert (error.retryable, error.status, len(aws.list_requests("SendMessage"))) == (retryable, status, 1)
    assert str(error) == f"sqs SendMessage failed: {code}"


def test_call_with_lost_response_is_not_resent(aws):
    aws.drop_response("SendMessage")
    assert (get_call_error(SEND_CALL).retryable, len(aws.list_requests("SendMessage"))) == (True, 1)


def test_lambda_function_error_is_reported(aws):
    aws.intercept_requests(
        INVOKE_OPERATION, lambda *_: (200, {"X-Amz-Function-Error": "Unhandled"}, '{"errorMessage": "no data"}')
    )
    error = get_call_error(INVOKE_CALL)
    assert (str(error), error.retryable) == ("lambda Invoke was accepted, but the function failed (Unhandled)", True)
    assert json.loads(error.output)["Payload"] == {"errorMessage": "no data"}


@pytest.mark.parametrize(
    ("aws_call", "success_body", "failure_body", "retryable"),
    [
        (BATCH_CALL, {"Failed": []}, {"Failed": [{"Id": "1", "SenderFault": True}]}, False),
        (BATCH_CALL, {}, {"Failed": [{"Id": "1", "SenderFault": False}]}, True),
        (AwsCall("events", "PutEvents", {"Entries": [{}]}), {"FailedEntryCount": 0}, {"FailedEntryCount": 1}, True),
        (AwsCall("ecs", "RunTask", {"taskDefinition": "a"}), {"failures": []}, {"failures": [{"reason": "x"}]}, True),
        (
            AwsCall("dynamodb", "BatchWriteItem", {"RequestItems": {"t": [{}]}}),
            {"UnprocessedItems": {}},
            {"UnprocessedItems": {"t": [{}]}},
            True,
        ),
        (
            AwsCall("dynamodb", "BatchExecuteStatement", {"Statements": [{"Statement": "x"}]}),
            {"Responses": [{}]},
            {"Responses": [{"Error": {"Code": "DuplicateItem"}}]},
            True,
        ),
        (
            AwsCall("stepfunctions", "StartSyncExecution", {"stateMachineArn": "a", "input": {}}),
            {"status": "SUCCEEDED"},
            {"status": "TIMED_OUT"},
            True,
        ),
    ],
    ids=lambda value: getattr(value, "action", ""),
)
def test_failure_in_200_response_is_detected(aws, aws_call, success_body, failure_body, retryable):
    for body in (success_body, failure_body):
        aws.intercept_requests(aws_call.action, lambda *_, body=body: build_json_response(body))
    assert json.loads(send_call(aws_call)) == success_body
    error = get_call_error(aws_call)
    assert (error.status, error.retryable, json.loads(error.output)) == (200, retryable, failure_body)


def test_long_stream_is_truncated(aws):
    aws.intercept_requests("GET /big", lambda *_: (200, {}, "x" * 1_000_000))
    output = send_call(AwsCall("s3", "GetObject", {"Bucket": "files", "Key": "big"}))
    assert (len(output), b'"Body": "xxx' in output) == (MAX_OUTPUT_BYTES, True)


def encode_event(event_type, payload):
    fields = {":message-type": "event", ":event-type": event_type}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    prelude = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack("!I", zlib.crc32(message))


def test_failure_at_end_of_long_event_stream_is_detected(aws):
    stream = encode_event("PayloadChunk", b"x" * 10_000) * 50 + encode_event(
        "InvokeComplete", b'{"ErrorCode": "Timeout"}'
    )
    aws.intercept_requests(
        "POST /2021-11-15/functions/report/response-streaming-invocations", lambda *_: (200, {}, stream)
    )
    error = get_call_error(INVOKE_CALL._replace(action="InvokeWithResponseStream"))
    assert ("an error among its EventStream" in str(error), len(error.output)) == (True, MAX_OUTPUT_BYTES)


def test_secrets_in_response_are_redacted(aws):
    aws.intercept_requests("GetSecretValue", lambda *_: build_json_response({"Name": "db", "SecretString": "hunter2"}))
    secret = send_call(AwsCall("secretsmanager", "GetSecretValue", {"SecretId": "db"}))
    assert json.loads(secret) == {"Name": "db", "SecretString": "(hidden)"}
    keys = json.loads(send_call(AwsCall("sts", "AssumeRole", {"RoleArn": ROLE.arn, "RoleSessionName": "next"})))
    assert {keys["Credentials"][name] for name in ("SecretAccessKey", "SessionToken")} == {"(hidden)"}


@pytest.mark.parametrize(
    ("aws_call", "field", "expected_error"),
    [
        (SEND_CALL._replace(service="step-functions"), "service", "the nearest is 'stepfunctions'"),
        (SEND_CALL._replace(service="../sqs"), "service", "is not a service"),
        (SEND_CALL._replace(action="SendMesage"), "action", "the nearest is 'SendMessage'"),
        (AwsCall("s3", "upload_file", {}), "action", "is not an action"),
        (AwsCall("machinelearning", "Predict", {"PredictEndpoint": "https://a.invalid"}), "action", "own address"),
        (SEND_CALL._replace(parameters={"QueueUrl": "a"}), "parameters", '"MessageBody"'),
        (SEND_CALL._replace(parameters=SEND_CALL.parameters | {"endpoint_url": "a"}), "parameters", '"endpoint_url"'),
        (SEND_CALL._replace(parameters=SEND_CALL.parameters | {"DelaySeconds": "5"}), "parameters", "DelaySeconds"),
        (SEND_CALL._replace(region="a.invalid/"), "region", "is not a region"),
        (SEND_CALL._replace(region="us-east-1\n"), "region", "is not a region"),
    ],
)
def test_invalid_call_is_rejected_offline(aws_call, field, expected_error):
    actual_field, message = StsAwsClient().find_violation(aws_call)
    assert (actual_field, expected_error in message) == (field, True)


def test_parameters_that_sdk_completes_are_valid():
    copy_parameters = {"Bucket": "b", "Key": "k", "CopySource": "a/k"}
    for aws_call in (
        INVOKE_CALL._replace(region="eu-west-1"),
        AwsCall("s3", "CopyObject", copy_parameters),
        AwsCall("efs", "CreateFileSystem", {}),
    ):
        assert StsAwsClient().find_violation(aws_call) is None


def test_queue_url_does_not_determine_endpoint(aws):
    aws.intercept_requests("SendMessage", lambda *_: build_json_response({}))
    send_call(SEND_CALL._replace(parameters=SEND_CALL.parameters | {"QueueUrl": "https://elsewhere.invalid/1/q"}))
    assert aws.requests[-1].service == "sqs"


@pytest.mark.parametrize(
    "url",
    [
        "http://sqs.us-east-1.amazonaws.com/",
        "https://sqs.us-east-1.amazonaws.com.invalid/",
        "https://sqs.us-east-1.amazonaws.com@a.invalid/",
        "https://a.execute-api.us-east-1.amazonaws.com/",
    ],
)
def test_non_aws_endpoint_is_rejected(url):
    with pytest.raises(AwsCallError, match="not one of AWS's own addresses"):
        validate_outgoing_request("ASIA", SimpleNamespace(url=url, headers={}))


def test_bearer_token_from_environment_never_replaces_role(aws, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "slotwise's own")
    aws.intercept_requests("GET /foundation-models", lambda *_: build_json_response({}))
    assert "would not be signed with the connection's role" in str(
        get_call_error(AwsCall("bedrock", "ListFoundationModels", {}))
    )
