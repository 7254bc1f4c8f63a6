import copy
import json
import re
from collections import defaultdict
from fnmatch import fnmatchcase
from importlib import import_module
from unittest.mock import patch

import pytest
from cfnlint import api as cfnlint
from cfnlint.helpers import load_resource
from cfnlint.schema import PROVIDER_SCHEMA_MANAGER
from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator

import app
from chalicelib.aws.dynamodb import schema
from chalicelib.aws.sqs import parse_message_ids
from chalicelib.wiring.aws_backend import StackConfig
from chalicelib.wiring.config import TaskConfig
from infra.template import ROOT
from tests.infra.iam_policies import to_list
from tests.infra.resolved_template import ResolvedTemplate

EXISTING_NETWORK = {"VpcId": "vpc-0123abcd", "Subnets": "subnet-0123abcd,subnet-4567abcd"}
DEPLOYER_STATEMENTS = json.loads((ROOT / "infra/deployer-policy.json").read_text())["Statement"]


@pytest.fixture(scope="module")
def transformed(template):
    return Translator({}, Parser()).translate(copy.deepcopy(template), {})


@pytest.fixture
def stack(transformed):
    return ResolvedTemplate(transformed)


@pytest.mark.parametrize("fixture_name", ["template", "transformed"])
def test_cfn_lint_reports_no_findings(fixture_name, request):
    # I3510 checks that resources match their actions.
    config = cfnlint.ManualArgs(regions=["us-east-1"], include_checks=["I3510"])
    assert cfnlint.lint(json.dumps(request.getfixturevalue(fixture_name)), config=config) == []


def test_template_fits_size_limit_and_has_no_placeholders(transformed):
    text = json.dumps(transformed, indent=1)
    assert len(text) < 1_000_000
    assert "placeholder" not in text


def test_table_matches_code_schema(stack):
    assert {key: stack["Table"][key] for key in schema.TABLE_DEFINITION} == schema.TABLE_DEFINITION
    assert stack["Table"]["TimeToLiveSpecification"] == schema.TIME_TO_LIVE
    assert stack["Table"]["PointInTimeRecoverySpecification"] == {"PointInTimeRecoveryEnabled": True}


@pytest.mark.parametrize("resource", ["Table", "Bucket"])
def test_data_is_retained_after_stack_deletion(template, resource):
    definition = template["Resources"][resource]
    assert (definition["DeletionPolicy"], definition["UpdateReplacePolicy"]) == ("RetainExceptOnCreate", "Retain")


@pytest.mark.parametrize("options", [{}, EXISTING_NETWORK | {"MailFrom": "a@example.com", "ExistingTable": "restored"}])
def test_environment_variables_match_config_fields(template, options):
    stack = ResolvedTemplate(template, **options)
    variables = stack.get_variables("Worker")
    assert variables.keys() == {
        f"SLOTWISE_{name.upper()}" for name in StackConfig.model_fields | TaskConfig.model_fields
    }
    with patch.dict("os.environ", variables):
        config, tasks = StackConfig(), TaskConfig()
    assert config.worker_timeout_seconds == stack["Worker"]["Timeout"]
    assert (config.table, config.mail_from) == (options.get("ExistingTable", "slotwise-table"), options.get("MailFrom"))
    assert f"table/{config.table}/index/{schema.INDEX_NAME}'" in repr(stack.get_statements("TickRole"))
    assert (len(tasks.task_subnets), tasks.task_public_ip) == (2, not options)


def test_each_function_has_handler_own_role_and_log_retention(stack):
    functions = stack.get_resources("AWS::Lambda::Function")
    assert {name: (function["Role"], bool(function.get("Layers"))) for name, function in functions.items()} == {
        "Tick": (stack.get_attribute("TickRole"), False),
        "Worker": (stack.get_attribute("WorkerRole"), False),
        "DataWorker": (stack.get_attribute("DataRole"), True),
        "APIHandler": (stack.get_attribute("ApiRole"), True),
    }
    for function in functions.values():
        module, _, name = function["Handler"].rpartition(".")
        assert callable(getattr(import_module(module), name))
        assert (function["Runtime"], function["Architectures"]) == ("python3.15", ["arm64"])
        assert function["LoggingConfig"] == {"LogGroup": stack.resolve_ref("FunctionLogs"), "LogFormat": "Text"}
        assert "ReservedConcurrentExecutions" not in function  # A new account has no concurrency to reserve.
    assert {group["RetentionInDays"] for group in stack.get_resources("AWS::Logs::LogGroup").values()} == {"30"}


@pytest.mark.parametrize(
    ("function", "queue", "role"), [("Worker", "Work", "WorkerRole"), ("DataWorker", "Data", "DataRole")]
)
def test_queue_and_worker_settings_are_consistent(stack, function, queue, role):
    mappings = stack.get_resources("AWS::Lambda::EventSourceMapping").values()
    [mapping] = [candidate for candidate in mappings if candidate["FunctionName"] == stack.resolve_ref(function)]
    assert mapping["EventSourceArn"] == stack.get_attribute(f"{queue}Queue")
    assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert not mapping.get("MaximumBatchingWindowInSeconds")
    assert stack[function]["RecursiveLoop"] == "Allow"
    assert stack[f"{queue}Queue"]["VisibilityTimeout"] > stack[function]["Timeout"]
    assert stack[f"{queue}Queue"]["RedrivePolicy"]["deadLetterTargetArn"] == stack.get_attribute("DeadLetters")
    [poll_statement] = [statement for statement in stack.get_statements(role) if statement["Sid"] == "LambdaPolls"]
    assert poll_statement["Resource"] == mapping["EventSourceArn"]


def test_tick_is_scheduled_every_minute(stack):
    rule = stack["TickTickEvent"]
    assert (rule["ScheduleExpression"], rule["Targets"][0]["Arn"]) == ("rate(1 minute)", stack.get_attribute("Tick"))


def test_stopped_task_event_becomes_valid_worker_message(stack):
    [target] = stack["TaskStopped"]["Targets"]
    [(name, path)] = target["InputTransformer"]["InputPathsMap"].items()
    assert (target["Arn"], path) == (stack.get_attribute("WorkQueue"), "$.detail.startedBy")
    assert parse_message_ids(target["InputTransformer"]["InputTemplate"].replace(f"<{name}>", "task-1")) == ["task-1"]


def test_api_has_app_routes_on_one_throttled_stage(stack):
    paths = stack["RestAPI"]["Body"]["paths"]
    assert {path: set(map(str.upper, methods)) for path, methods in paths.items()} == {
        path: set(methods) for path, methods in app.app.routes.items()
    }
    [stage] = stack.get_resources("AWS::ApiGateway::Stage").values()
    assert [
        deployment.get("StageName") for deployment in stack.get_resources("AWS::ApiGateway::Deployment").values()
    ] == [None]
    assert stack["Tick"]["Environment"]["Variables"]["SLOTWISE_API_URL"].endswith(f"/{stage['StageName']}")
    [limits] = stage["MethodSettings"]
    assert (limits["ThrottlingRateLimit"], limits["ThrottlingBurstLimit"]) == ("100", "200")


def test_api_gateway_errors_are_problem_documents(stack):
    statuses = {}
    for kind, response in stack["RestAPI"]["Body"]["x-amazon-apigateway-gateway-responses"].items():
        document = json.loads(response["responseTemplates"]["application/json"])
        assert document["detail"]
        statuses[kind] = response.get("statusCode"), document.get("status")
    assert statuses == {
        "MISSING_AUTHENTICATION_TOKEN": ("404", 404),
        "THROTTLED": ("429", 429),
        "INTEGRATION_TIMEOUT": ("504", 504),
        "DEFAULT_5XX": (None, None),
    }


def test_sibling_path_variables_share_name_as_api_gateway_requires():
    names = defaultdict(set)
    for path in app.app.routes:
        for variable in re.finditer(r"\{[^}]+}", path):
            names[path[: variable.start()]].add(variable[0])
    assert {parent: variable_names for parent, variable_names in names.items() if len(variable_names) > 1} == {}


def test_default_network_has_no_vpc_functions_and_no_task_ingress(stack):
    assert not any(
        function.get("VpcConfig", {}).get("SubnetIds")
        for function in stack.get_resources("AWS::Lambda::Function").values()
    )
    assert stack["RouteOut"]["GatewayId"] == stack.resolve_ref("InternetGateway")
    assert not re.search("NatGateway|SecurityGroupIngress", json.dumps(stack.template))
    assert set(stack["Bucket"]["PublicAccessBlockConfiguration"].values()) == {True}


def test_existing_subnets_host_all_functions_except_tick_without_new_vpc(transformed):
    stack = ResolvedTemplate(transformed, **EXISTING_NETWORK)
    vpc_functions = {
        name: properties
        for name, properties in stack.get_resources("AWS::Lambda::Function").items()
        if "VpcConfig" in properties
    }
    assert vpc_functions.keys() == {"Worker", "DataWorker", "APIHandler"}
    for function in vpc_functions.values():
        assert function["VpcConfig"]["SubnetIds"] == EXISTING_NETWORK["Subnets"].split(",")
    assert {properties["Role"].rpartition("/")[2] for properties in vpc_functions.values()} == set(
        stack["InterfacePolicy"]["Roles"]
    )
    assert not stack.has_resource("Vpc")


def test_scaling_options_configure_resources(transformed, stack):
    scaled_stack = ResolvedTemplate(transformed, WorkerConcurrency="50", WarmWrites="20000")
    assert "ScalingConfig" not in stack["WorkerWorkerSqsEventSource"]
    assert scaled_stack["WorkerWorkerSqsEventSource"]["ScalingConfig"] == {"MaximumConcurrency": "50"}
    for part in scaled_stack["Table"], *scaled_stack["Table"]["GlobalSecondaryIndexes"]:
        assert part["WarmThroughput"] == {"WriteUnitsPerSecond": "20000"}


def test_two_stacks_share_no_resource_name(transformed):
    def collect_names(stack):
        explicit_keys = "AlarmName", "ClusterName", "DashboardName", "LayerName", "LogGroupName", "Name"
        generated_keys = (
            "BucketName",
            "ManagedPolicyName",
            "QueueName",
            "RoleName",
            "TableName",
            "TopicName",
            "GroupName",
        )
        resources = transformed["Resources"].values()
        return {
            stack.resolve(resource["Properties"][key])
            for resource in resources
            for key in explicit_keys + generated_keys
            if key in resource.get("Properties", {})
        }

    first, second = (
        collect_names(ResolvedTemplate(transformed, "first")),
        collect_names(ResolvedTemplate(transformed, "second")),
    )
    assert "first" in first
    assert first & second == set()


def test_dashboard_shows_every_alarm_and_slotwise_metric(stack):
    widgets = [widget["properties"] for widget in json.loads(stack["Dashboard"]["DashboardBody"])["widgets"]]
    alarms = stack.get_resources("AWS::CloudWatch::Alarm")
    assert widgets[0]["alarms"] == [stack.get_attribute(name) for name in alarms]
    metrics = [tuple(metric[:4]) for widget in widgets for metric in widget.get("metrics", [])]
    assert len(metrics) <= 50  # The metric limit of a free-tier dashboard.
    metric_names = "Lateness", "Succeeded", "Failed", "Missed", "Skipped", "Backlog", "TickAge", "FailedDeliveries"
    assert {metric for metric in metrics if metric[0] == "Slotwise"} == {
        ("Slotwise", name, "Stack", "slotwise") for name in metric_names
    }
    for alarm in alarms.values():
        [dimension] = alarm["Dimensions"]
        assert (alarm["Namespace"], alarm["MetricName"], dimension["Name"], dimension["Value"]) in metrics
        assert alarm["AlarmActions"] == [stack.resolve_ref("Alarms")]


def test_dashboard_shows_table_and_index_throttles(stack):
    widgets = [widget["properties"] for widget in json.loads(stack["Dashboard"]["DashboardBody"])["widgets"]]
    [throttles] = [widget["metrics"] for widget in widgets if widget["title"] == "Table throttles"]
    assert {(metric[1], *metric[4:-1]) for metric in throttles} == {
        (name, *index)
        for name in ("WriteThrottleEvents", "ReadThrottleEvents")
        for index in [(), ("GlobalSecondaryIndexName", "marks")]
    }


def test_disabling_dashboard_keeps_alarms(transformed, stack):
    minimal_stack = ResolvedTemplate(transformed, WithDashboard="no")
    assert not minimal_stack.has_resource("Dashboard")
    assert minimal_stack.get_resources("AWS::CloudWatch::Alarm") == stack.get_resources("AWS::CloudWatch::Alarm")


def test_deployer_policy_covers_every_resource_type(transformed):
    """AWS lists the permissions for every use of a resource type, so exclude the features that the template does not
    use.
    """
    unused_pattern = re.compile(
        "^(ecr|elasticfilesystem|firehose|kinesis|kms|s3files|s3tables):|PermissionsBoundary|(Group|User)Policy"
        "|Vpn|EncryptionControl|Tenancy|CidrBlock|Ingress|SecurityGroupAttribute|RuleDescriptions"
    )
    required_actions = {
        action
        for kind in {resource["Type"] for resource in transformed["Resources"].values()}
        for step, handler in PROVIDER_SCHEMA_MANAGER.get_resource_schema("us-east-1", kind).schema["handlers"].items()
        for action in handler["permissions"]
        if step != "list" and not unused_pattern.search(action)
    }
    allowed = [action for statement in DEPLOYER_STATEMENTS for action in to_list(statement["Action"])]
    assert "dynamodb:CreateTable" in required_actions
    assert {
        action for action in required_actions if not any(fnmatchcase(action, pattern) for pattern in allowed)
    } == set()
    reference = load_resource(import_module("cfnlint.data.AdditionalSpecs"), "Policies.json")
    for service, _, name in (action.lower().partition(":") for action in allowed):
        assert any(fnmatchcase(known_action, name) for known_action in reference[service]["Actions"]), (
            f"{service}:{name}"
        )
