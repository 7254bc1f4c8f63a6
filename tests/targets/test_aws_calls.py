import json

import pytest

from chalicelib.aws import clients
from tests.support.harness import TARGET_URL, open_harness
from tests.targets.script_builders import get_outcome

ROLE_ARN = "arn:aws:iam::123456789012:role/slotwise_job_reports"
ACCESS_DENIED_XML = (
    "<ErrorResponse><Error><Code>AccessDenied</Code><Message>Not with proof-4711</Message></Error></ErrorResponse>"
)


def create_aws_connection(harness):
    harness.admin.post("/connections", {"name": "reports", "kind": "aws", "roleArn": ROLE_ARN, "secret": "proof-4711"})


@pytest.fixture
def aws_harness(tmp_path):
    with open_harness("moto", tmp_path) as harness:
        create_aws_connection(harness)
        yield harness


def build_aws_target(service="sqs", action="ListQueues", **fields):
    return {"awsTarget": {"connection": "reports", "service": service, "action": action, **fields}}


def test_throttled_call_is_retried_and_sends_one_message_under_role(aws_harness):
    harness, queue_url = aws_harness, clients.get_sqs().create_queue(QueueName="reports")["QueueUrl"]
    parameters = {"QueueUrl": queue_url, "MessageBody": {"for": "{{slotwise.scheduledTime}}"}}
    harness.create_job(
        "56 8 * * *", **build_aws_target("sqs", "SendMessage", parameters=parameters), retryPolicy={"maxAttempts": 3}
    )
    harness.backend.aws.reject_requests("SendMessage", "ThrottlingException")
    harness.run_until("08:56:15")

    [run], [message] = (
        harness.list_runs(),
        clients.get_sqs().receive_message(QueueUrl=queue_url, MaxNumberOfMessages=9)["Messages"],
    )
    assert [attempt["outcome"] for attempt in run["attempts"]] == ["failed", "succeeded"]
    assert json.loads(message["Body"]) == {"for": "2030-01-07T08:56:00Z"}
    assert message["MessageId"] in run["attempts"][1]["output"]
    assert all("ExternalId=proof-4711" in request["body"] for request in harness.backend.aws.list_requests("POST /"))
    assert (
        len(harness.backend.aws.list_requests("POST /")) == len(harness.backend.aws.list_requests("SendMessage")) == 2
    )


def test_denied_role_fails_connection_test_and_run_with_external_id_masked(aws_harness):
    harness = aws_harness
    assert harness.admin.post("/connections/reports/test")["ok"]
    harness.create_job(**build_aws_target(), retryPolicy={"maxAttempts": 3})
    harness.backend.aws.intercept_requests("POST /", lambda *_: (403, {}, ACCESS_DENIED_XML), request_count=2)
    expected_message = f"Could not assume {ROLE_ARN}: AccessDenied: Not with ********"
    assert harness.admin.post("/connections/reports/test") == {"ok": False, "message": expected_message}
    run = harness.run_job()
    assert (get_outcome(run), run["reason"]["message"]) == (("FAILED", "aws-error"), expected_message)
    assert harness.backend.aws.list_requests("ListQueues") == []


def test_error_in_200_response_fails_run(aws_harness):
    aws_harness.create_job(**build_aws_target("lambda", "invoke", parameters={"FunctionName": "report"}))
    error_response = 200, {"X-Amz-Function-Error": "Unhandled"}, '{"errorMessage": "division by zero"}'
    aws_harness.backend.aws.intercept_requests(
        "POST /2015-03-31/functions/report/invocations", lambda *_: error_response
    )
    run = aws_harness.run_job()
    assert get_outcome(run) == ("FAILED", "aws-error")
    assert "division by zero" in run["attempts"][0]["output"]


@pytest.mark.parametrize(
    ("target", "field"),
    [
        (build_aws_target("sqz"), "service"),
        (build_aws_target(action="ListQueue"), "action"),
        (build_aws_target(action="SendMessage", parameters={"QueueUrl": "reports"}), "parameters"),
        (build_aws_target(parameters={"QueueNamePrefix": "{{slotwise.nonsense}}"}), "parameters"),
        (build_aws_target(region="example.com/"), "region"),
        (build_aws_target(connection="web"), "connection"),
    ],
)
def test_invalid_aws_target_is_rejected_on_save(sqlite_harness, target, field):
    create_aws_connection(sqlite_harness)
    sqlite_harness.admin.post("/connections", {"name": "web", "kind": "http", "url": TARGET_URL})
    [error] = sqlite_harness.admin.post("/jobs", {"name": "job", **target}, status=400)["errors"]
    assert error["field"].startswith(f"awsTarget.{field}")


def test_aws_target_requires_connect_and_parameter_change_expands_scope(sqlite_harness):
    create_aws_connection(sqlite_harness)
    sqlite_harness.create_user("editor", ("EDIT", "")).post("/jobs", {"name": "job", **build_aws_target()}, status=403)
    sqlite_harness.create_user("author", ("EDIT", ""), ("CONNECT", "reports")).create_job(
        "0 9 * * *", **build_aws_target()
    )
    edited = sqlite_harness.admin.patch("/jobs/job", {"awsTarget": {"parameters": {"MaxResults": 1}}})
    assert edited["pauseReason"]["code"] == "widened"
