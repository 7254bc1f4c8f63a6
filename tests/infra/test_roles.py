from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import boto3
import pytest
from boto3.s3.transfer import TransferConfig

from chalicelib.aws.ses import SesMailer
from chalicelib.engine.runtime import MailSender
from infra.template import load_overlay
from tests.infra.iam_policies import ROLES, IamAction, build_arn, find_allowing_statements
from tests.infra.resolved_template import ACCOUNT, ResolvedTemplate
from tests.support.backends import SENDER_ADDRESS, get_test_stack
from tests.support.harness import TARGET_URL, open_harness
from tests.support.polling import wait_until
from tests.targets.data_job_builders import build_flow, build_node, build_output, run_successfully
from tests.targets.script_builders import get_outcome, start_run

JOB_ROLE = f"arn:aws:iam::{ACCOUNT}:role/slotwise_job_reports"
PASSED_TO_ECS = (("iam:PassedToService", "ecs-tasks.amazonaws.com"),)

STACK = get_test_stack()


def test_roles_have_no_unused_grants(tmp_path, monkeypatch):
    """Check only for unused grants: every scenario on moto, including this one, checks at its end that the roles are
    sufficient.
    """
    monkeypatch.setenv("SLOTWISE_MAIL_FROM", SENDER_ADDRESS)
    with open_harness("moto", tmp_path) as harness:
        boto3.client("ses").verify_email_identity(EmailAddress=SENDER_ADDRESS)
        harness.replace_ports(mail_sender=MailSender(SesMailer(), SENDER_ADDRESS))
        for run_scenario in (
            run_failing_call_scenario,
            run_assumed_role_scenario,
            run_cancelled_script_scenario,
            run_data_lifecycle_scenario,
        ):
            run_scenario(harness)
        assert harness.backend.role_checker.find_unused_grants() == set()


def run_failing_call_scenario(harness):
    harness.admin.post("/connections", {"name": "hook", "kind": "http", "url": TARGET_URL, "secret": "first"})
    assert harness.admin.post("/connections/hook/test")["ok"]
    harness.admin.patch("/connections/hook", {"secret": "second"})
    harness.create_job(
        "0 9 * * *", httpTarget={"url": TARGET_URL, "connection": "hook"}, alert={"emails": ["ops@example.com"]}
    )
    harness.create_job("0 9 * * *", name="moved", timeZone=None)
    harness.admin.post("/jobs/moved/run")
    harness.deliver_messages("shard-0")  # Simulate a tick that delegates a shard to a worker.
    harness.run_until("08:58:30")
    harness.admin.patch("/jobs/job", {"timeZone": "UTC"})
    harness.admin.patch("/settings", {"timeZone": "Europe/Berlin"})  # The worker discards the claimed run.
    harness.target.enqueue_responses(500)
    harness.run_until("09:02")
    harness.admin.delete("/jobs/moved")
    assert harness.get_history() == [("09:00", "FAILED", "http-status")]
    assert [delivery["state"] for delivery in harness.admin.list_all("/deliveries")] == ["DELIVERED"]
    harness.admin.delete("/jobs/job")


def run_assumed_role_scenario(harness):
    harness.admin.post("/connections", {"name": "aws", "kind": "aws", "roleArn": JOB_ROLE})
    assert harness.admin.post("/connections/aws/test")["ok"]
    harness.create_job(name="call", awsTarget={"connection": "aws", "service": "sqs", "action": "ListQueues"})
    run_successfully(harness, "call")


def run_cancelled_script_scenario(harness):
    harness.configure_environment(roleArn=JOB_ROLE)
    harness.create_job(
        name="script", scriptTarget={"environment": "local", "language": "shell", "code": "echo up; sleep 60"}
    )
    for _ in range(3):  # Lose the response of every try, so that the task must be searched for.
        harness.backend.aws.drop_response("RunTask")
    run_id = start_run(harness, "script")
    harness.run_until("09:03")
    wait_until(lambda: "up" in harness.admin.send_request("GET", f"/runs/{run_id}/log").text)
    harness.admin.post(f"/runs/{run_id}/cancel")
    harness.drain_queue()
    harness.backend.ecs.wait_for_containers()
    harness.run_until("09:05")
    assert harness.admin.get(f"/runs/{run_id}")["state"] == "CANCELLED"
    assert "up" in harness.admin.send_request("GET", f"/runs/{run_id}/log").text


def run_data_lifecycle_scenario(harness):
    harness.create_job(name="flow", **build_flow([], build_node("q", "SELECT 1 AS n"), build_output("q")))
    with interrupt_uploads(harness):
        assert get_outcome(harness.run_job("flow")) == ("FAILED", "data-error")
    run_id = start_run(harness, "flow")
    harness.admin.send_request("GET", f"/runs/{run_id}/log")
    harness.run_until_idle()
    with interrupt_uploads(harness):
        harness.admin.get("/datasources/q/download", format="csv", status=503)
    harness.admin.get("/datasources/q/download", format="csv", status=302)
    harness.create_job(name="mail", emailTarget={"to": ["ops@example.com"], "subject": "Rows", "attach": ["q"]})
    run_successfully(harness, "mail")
    harness.create_job(name="copy", **build_flow(["q"], build_node("r", "FROM q"), build_output("r"), engine="local"))
    run_successfully(harness, "copy")
    harness.set_time("2030-06-01 09:00")
    harness.run_tick()
    assert not harness.runtime.blobs.exists(f"logs/{run_id}_1_0.log")


@contextmanager
def interrupt_uploads(harness):
    aws = harness.backend.aws

    def reject_upload_part(request):
        if request.operation.startswith("POST /data/"):
            aws.intercept_requests(request.operation.replace("POST", "PUT"), lambda *_: (400, {}, ""))

    with (
        patch("boto3.s3.transfer.TransferConfig", partial(TransferConfig, multipart_threshold=1)),
        patch.object(aws, "listeners", [*aws.listeners, reject_upload_part]),
    ):
        yield


def test_request_denied_by_role_fails_scenario(tmp_path):
    with (
        pytest.raises(AssertionError, match="does not allow"),
        open_harness("moto", tmp_path) as harness,
        harness.backend.role_checker.use_role("TickRole"),
    ):
        harness.runtime.vault.get("secret")
    required = IamAction("ssm:GetParameter", build_arn("ssm", "parameter/slotwise/slotwise/secret"))
    assert harness.backend.role_checker.find_denied_actions() == {("TickRole", required)}


@pytest.mark.parametrize("stack_name", ["slotwise", "slotwise-job", "slotwise-staging"])
def test_no_function_can_assume_or_pass_role_of_any_stack(stack_name):
    target_stack = STACK if stack_name == STACK.name else ResolvedTemplate(load_overlay(), stack_name)
    allowed = {
        (role, action, target)
        for role in ROLES
        for action in ("sts:AssumeRole", "iam:PassRole")
        for target in target_stack.get_resources("AWS::IAM::Role")
        if find_allowing_statements(
            STACK.get_statements(role), IamAction(action, target_stack.get_attribute(target), PASSED_TO_ECS)
        )
    }
    assert allowed == ({("WorkerRole", "iam:PassRole", "ExecutionRole")} if stack_name == STACK.name else set())


def test_only_lambda_can_assume_function_roles():
    principals = [
        statement["Principal"] for role in ROLES for statement in STACK[role]["AssumeRolePolicyDocument"]["Statement"]
    ]
    assert principals == [{"Service": "lambda.amazonaws.com"}] * len(ROLES)


@pytest.mark.parametrize("role", ["DataRole", "ExecutionRole"])
def test_roles_exposed_to_user_code_cannot_access_table_or_secrets(role):
    assert not any(service in repr(STACK.get_statements(role)) for service in ("dynamodb", "ssm", "sts", "iam:"))


def test_only_worker_and_fargate_can_read_task_variables():
    required = IamAction("s3:GetObject", f"{STACK.get_attribute('Bucket')}/tasks/any/task.env")
    roles = [
        role
        for role in STACK.get_resources("AWS::IAM::Role")
        if find_allowing_statements(STACK.get_statements(role), required)
    ]
    assert sorted(roles) == ["ExecutionRole", "WorkerRole"]


def test_stack_cannot_read_secrets_of_stack_with_same_name_prefix():
    secret_name = (
        ResolvedTemplate(load_overlay(), "slotwise-staging").get_variables("Worker")["SLOTWISE_SECRET_PREFIX"] + "any"
    )
    required = IamAction("ssm:GetParameter", build_arn("ssm", f"parameter{secret_name}"))
    assert not any(find_allowing_statements(STACK.get_statements(role), required) for role in ROLES)
