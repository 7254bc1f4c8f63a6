"""moto has no SAM transform and no rollbacks, so these tests deploy a small template and simulate failures with
`ScriptedStack`.
"""

import json
from unittest.mock import patch

import boto3
import pytest
from botocore.client import BaseClient
from moto import mock_aws

from infra import options
from infra.deploy import deploy_stack
from infra.errors import DeploymentError
from infra.stacks import CloudFormationStack
from infra.template import load_overlay

DECLARED_PARAMETERS, DESCRIPTION = load_overlay()["Parameters"], load_overlay()["Description"]
OUTPUTS = [{"OutputKey": key, "OutputValue": "https://slotwise.example/api"} for key in ("Url", "Dashboard")]
BUCKET = "slotwise-code-123456789012-us-east-1"


@pytest.fixture
def package(tmp_path):
    template = {
        "Description": DESCRIPTION,
        "Parameters": {name: DECLARED_PARAMETERS[name] for name in ("CodeBucket", "AlarmEmail", "MailFrom", "Shards")},
        "Resources": {"WorkQueue": {"Type": "AWS::SQS::Queue", "Properties": {}}},
    }
    (tmp_path / "template.json").write_text(json.dumps(template))
    (tmp_path / "code-1.zip").write_text("code")
    original_describe = CloudFormationStack.describe

    def describe_with_outputs(*arguments):  # moto omits these from a stack created by a change set.
        return (description := original_describe(*arguments)) and {
            "Description": DESCRIPTION,
            "Outputs": OUTPUTS,
        } | description

    with mock_aws(), patch("infra.stacks.time"), patch.object(CloudFormationStack, "describe", describe_with_outputs):
        yield tmp_path


def get_stack_parameters(name="slotwise"):
    [stack] = boto3.client("cloudformation").describe_stacks(StackName=name)["Stacks"]
    return {parameter["ParameterKey"]: parameter["ParameterValue"] for parameter in stack["Parameters"]}


def test_first_deployment_creates_stack_and_prints_sign_in_command(package, capsys):
    deploy_stack(package, "slotwise", {"MailFrom": "slotwise@example.com"})
    output = capsys.readouterr().out
    for expected_text in (
        "CREATE_COMPLETE",
        "https://slotwise.example/api",
        "admin-token --stack slotwise",
        "SES sandbox",
    ):
        assert expected_text in output
    assert get_stack_parameters()["CodeBucket"] == BUCKET
    assert boto3.client("s3").get_object(Bucket=BUCKET, Key="slotwise/code-1.zip")["Body"].read() == b"code"


def test_update_keeps_unspecified_options(package, capsys):
    deploy_stack(package, "slotwise", {"Shards": "16"})
    deploy_stack(package, "slotwise", {"AlarmEmail": "ops@example.com"})
    assert "Updating the stack" in capsys.readouterr().out
    assert get_stack_parameters().items() >= {"Shards": "16", "AlarmEmail": "ops@example.com"}.items()
    with pytest.raises(DeploymentError, match="Shards: 8 is fewer than the stack's 16"):
        deploy_stack(package, "slotwise", {"Shards": "8"})


def test_repeated_deployment_uploads_and_changes_nothing(package, capsys):
    deploy_stack(package, "slotwise", {"Shards": "8", "AlarmEmail": "ops@example.com", "MailFrom": "a@example.com"})
    capsys.readouterr()
    deploy_stack(package, "slotwise", {})
    output = capsys.readouterr().out
    assert ("up to date" in output, "Uploading" in output, "https://slotwise.example/api" in output) == (
        True,
        False,
        True,
    )
    assert len(boto3.client("cloudformation").list_change_sets(StackName="slotwise")["Summaries"]) == 1


def test_stack_in_another_region_gets_bucket_in_that_region(package, monkeypatch):
    deploy_stack(package, "slotwise", {})
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    deploy_stack(package, "slotwise-eu", {})
    bucket = get_stack_parameters("slotwise-eu")["CodeBucket"]
    assert boto3.client("s3").get_bucket_location(Bucket=bucket)["LocationConstraint"] == "eu-west-1"


def test_non_slotwise_stack_is_not_modified(package):
    foreign_template = {"Description": "A shop", "Resources": {"Orders": {"Type": "AWS::SQS::Queue", "Properties": {}}}}
    boto3.client("cloudformation").create_stack(StackName="shop", TemplateBody=json.dumps(foreign_template))
    with pytest.raises(DeploymentError, match="'shop' is not a Slotwise stack"):
        deploy_stack(package, "shop", {})


def test_missing_region_error_names_variable(package, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(package / "none"))
    with pytest.raises(DeploymentError, match="set AWS_DEFAULT_REGION"):
        deploy_stack(package, "slotwise", {})


class ScriptedStack:
    """A fake stack that emits one pending event for each DescribeStacks call.

    Events of other resources do not change its status.
    """

    def __init__(self, status, *, pending_events=(), execution_events=(), change_set=None):
        self.status, self.pending_events, self.events, self.operations = status, list(pending_events), [], []
        self._execution_events, self._change_set = execution_events, change_set or {}
        self._emit_event("slotwise", status)

    def handle_request(self, operation, request):
        self.operations.append(request.get("ChangeSetType", operation))
        if operation == "DescribeStacks":
            return {"Stacks": [self._poll_stack()]}
        if operation == "ExecuteChangeSet":
            self.pending_events += [None, *self._execution_events]
        if operation == "DeleteStack":
            self.pending_events += [None, ("slotwise", "DELETE_IN_PROGRESS"), ("slotwise", "DELETE_COMPLETE")]
        change_set = {"Status": "CREATE_COMPLETE", "Changes": []} | self._change_set
        if self.operations.count("DescribeChangeSet") == 1:
            change_set = {"Status": "CREATE_PENDING"}
        return {"Id": "change-set", "StackId": "id", "StackEvents": self.events[::-1]} | change_set

    def _poll_stack(self):
        if self.pending_events and (event := self.pending_events.pop(0)):
            self._emit_event(*event)
        return {"StackId": "id", "StackStatus": self.status, "Description": DESCRIPTION}

    def _emit_event(self, resource, status, reason=""):
        self.status = status if resource == "slotwise" else self.status
        event = {"LogicalResourceId": resource, "ResourceStatus": status, "ResourceStatusReason": reason}
        self.events.append(event | {"EventId": str(len(self.events))})

    def deploy_package(self, package):
        original_call = BaseClient._make_api_call

        def route_call(client, operation, request):
            is_scripted = client.meta.service_model.service_name == "cloudformation"
            return self.handle_request(operation, request) if is_scripted else original_call(client, operation, request)

        with patch.object(BaseClient, "_make_api_call", route_call):
            deploy_stack(package, "slotwise", {})


def build_events(operation):
    return [("slotwise", f"{operation}_IN_PROGRESS"), ("slotwise", f"{operation}_COMPLETE")]


def test_rolled_back_update_reports_resource_and_reason(package):
    failures = [
        ("DataWorker", "UPDATE_FAILED", "Too much memory"),
        ("Tick", "UPDATE_FAILED", "Resource update cancelled"),
    ]
    scripted_stack = ScriptedStack(
        "UPDATE_COMPLETE", execution_events=[build_events("UPDATE")[0], *failures, *build_events("UPDATE_ROLLBACK")]
    )
    with pytest.raises(DeploymentError) as error_info:
        scripted_stack.deploy_package(package)
    assert str(error_info.value).splitlines() == [
        "The deployment failed, and slotwise is in UPDATE_ROLLBACK_COMPLETE.",
        "DataWorker: Too much memory",
    ]


def test_stack_of_failed_creation_is_deleted_and_recreated(package):
    scripted_stack = ScriptedStack("ROLLBACK_COMPLETE", execution_events=build_events("CREATE"))
    scripted_stack.deploy_package(package)
    assert scripted_stack.operations.index("DeleteStack") < scripted_stack.operations.index("CREATE")
    assert scripted_stack.status == "CREATE_COMPLETE"


def test_deploy_waits_for_deployment_in_progress(package, capsys):
    scripted_stack = ScriptedStack(
        "UPDATE_IN_PROGRESS",
        pending_events=[None, None, build_events("UPDATE")[1]],
        execution_events=build_events("UPDATE"),
    )
    scripted_stack.deploy_package(package)
    output = capsys.readouterr().out
    assert output.index("Waiting") < output.index("UPDATE_COMPLETE") < output.index("Updating the stack")


def test_wait_ends_when_deployment_completes_before_first_event_poll(package):
    scripted_stack = ScriptedStack("UPDATE_IN_PROGRESS", execution_events=build_events("UPDATE"))
    original_handler = scripted_stack.handle_request

    def complete_on_first_poll(operation, request):
        assert len(scripted_stack.operations) < 100
        if operation == "DescribeStackEvents" and len(scripted_stack.events) == 1:
            scripted_stack._emit_event("slotwise", "UPDATE_COMPLETE")
        return original_handler(operation, request)

    scripted_stack.handle_request = complete_on_first_poll
    scripted_stack.deploy_package(package)
    assert "ExecuteChangeSet" in scripted_stack.operations


TABLE_REPLACEMENT = {"ResourceType": "AWS::DynamoDB::Table", "LogicalResourceId": "Table", "Replacement": "True"}


@pytest.mark.parametrize(
    ("status", "change_set", "expected_text"),
    [
        ("UPDATE_ROLLBACK_FAILED", {}, "is in UPDATE_ROLLBACK_FAILED; see"),
        ("UPDATE_COMPLETE", {"Status": "FAILED", "StatusReason": "Transform failed"}, "refused.*Transform failed"),
        (
            "UPDATE_COMPLETE",
            {"Changes": [{"ResourceChange": TABLE_REPLACEMENT}]},
            "would replace Table with an empty one",
        ),
    ],
)
def test_invalid_or_destructive_change_set_is_not_executed(package, status, change_set, expected_text):
    scripted_stack = ScriptedStack(status, change_set=change_set)
    with pytest.raises(DeploymentError, match=expected_text):
        scripted_stack.deploy_package(package)
    assert not {"ExecuteChangeSet", "DeleteStack"} & set(scripted_stack.operations)


@pytest.mark.parametrize(
    ("argument", "expected_text"),
    [
        ("AlarmMail=a@example.com", "'AlarmMail' is not an option; did you mean AlarmEmail"),
        ("Shards", "write Shards=VALUE"),
        ("Shards=0", "Shards: '0' must be a whole number from 1 to 1000"),
        ("DataMemory=lots", "DataMemory: 'lots' must be a whole number from 1024 to 10240"),
        ("WorkerConcurrency=1", "WorkerConcurrency: '1' must be 0, or from 2 to 1000"),
        ("WarmWrites=3999", "must be 0, or 4000 or more"),
        ("LogDays=10", "must be one of 7, 14"),
        ("MailFrom=Ops <ops@example.com>", "without a display name"),
        ("Subnets=subnet-0123abcd", "VpcId and Subnets go together"),
    ],
)
def test_invalid_option_error_has_name_and_remedy(argument, expected_text):
    with pytest.raises(DeploymentError, match=expected_text):
        options.resolve_values(options.parse_overrides([argument], DECLARED_PARAMETERS), {}, DECLARED_PARAMETERS)


def test_empty_value_clears_option_and_undeclared_option_is_dropped():
    previous = {"AlarmEmail": "ops@example.com", "Dropped": "1"}
    assert options.resolve_values(
        options.parse_overrides(["AlarmEmail="], DECLARED_PARAMETERS), previous, DECLARED_PARAMETERS
    ) == {"AlarmEmail": ""}


@pytest.mark.parametrize("name", ["", "1st", "a_job_b", "a" * 41])
def test_invalid_stack_name_is_rejected(name):
    with pytest.raises(DeploymentError, match=r"STACK: .* is not a name"):
        options.validate_stack_name(name)
