"""Converts an EventBridge target into the equivalent AWS API call."""

import json
import re
from typing import Any

from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.imports.conversion import ConversionError

_ARN_PATTERN = re.compile(r"arn:(aws[a-z-]*):([\w-]+):([\w-]*):(\d*):(.+)", re.ASCII)
_SDK_NAMES = {
    "sfn": "stepfunctions",
    "eventbridge": "events",
    "cloudwatchlogs": "logs",
    "redshiftdata": "redshift-data",
    "redshiftserverless": "redshift-serverless",
    "emrserverless": "emr-serverless",
    "elasticloadbalancingv2": "elbv2",
    "rdsdata": "rds-data",
    "databasemigration": "dms",
    "applicationautoscaling": "application-autoscaling",
}
"""The SDK's name for each service that a universal target names differently."""


def convert_target(target: Document, payload: str | None) -> Document:
    """Return the `awsTarget` fields of the call that sends `payload` to `target`."""
    if not (arn := _ARN_PATTERN.fullmatch(target["Arn"])):
        raise ConversionError(f"its target {target['Arn']!r} is not an ARN")
    partition, service, region, account, resource = arn.groups()
    if service == "scheduler":
        _, service, action = resource.split(":")
        return _build_call(_SDK_NAMES.get(service, service), action, json.loads(payload or "{}"))
    host = f"{service}.{region}.amazonaws.com{'.cn' if partition == 'aws-cn' else ''}"
    return _convert_templated_target(target, service, resource, f"https://{host}/{account}", payload) | {
        "region": region
    }


def _convert_keys_to_camel_case(value: Any) -> Any:
    """Return `value` with the first letter of each key in lower case, as the ECS API expects."""
    if isinstance(value, dict):
        return {name[:1].lower() + name[1:]: _convert_keys_to_camel_case(member) for name, member in value.items()}
    return list(map(_convert_keys_to_camel_case, value)) if isinstance(value, list) else value


def _convert_templated_target(
    target: Document, service: str, resource: str, account_url: str, payload: str | None
) -> Document:
    arn, kind, name = target["Arn"], *re.split("[:/]|$", resource, maxsplit=1)
    match service, kind:
        case "lambda", "function":
            return _build_call("lambda", "Invoke", {"FunctionName": arn, "InvocationType": "Event", "Payload": payload})
        case "sqs", _:
            message = {"QueueUrl": f"{account_url}/{resource}", "MessageBody": payload}
            return _build_call("sqs", "SendMessage", message | target.get("SqsParameters", {}))
        case "sns", _:
            return _build_call("sns", "Publish", {"TopicArn": arn, "Message": payload})
        case "states", "stateMachine":
            return _build_call("stepfunctions", "StartExecution", {"stateMachineArn": arn, "input": payload})
        case "events", "event-bus" if "EventBridgeParameters" in target:
            entry = {"EventBusName": arn, "Detail": payload, **target["EventBridgeParameters"]}
            return _build_call("events", "PutEvents", {"Entries": [entry]})
        case "kinesis", "stream" if "PartitionKey" in target.get("KinesisParameters", {}):
            return _build_call(
                "kinesis", "PutRecord", {"StreamARN": arn, "Data": payload, **target["KinesisParameters"]}
            )
        case "firehose", "deliverystream":
            return _build_call("firehose", "PutRecord", {"DeliveryStreamName": name, "Record": {"Data": payload}})
    return _convert_launch_target(target, service, resource, payload if payload and target.get("Input") else "{}")


def _convert_launch_target(target: Document, service: str, resource: str, parameters_json: str) -> Document:
    """Convert a CodeBuild, CodePipeline or ECS target, whose input holds additional parameters instead of a payload."""
    arn, (kind, _, name) = target["Arn"], resource.partition("/")
    match service, kind:
        case "codebuild", "project":
            return _build_call("codebuild", "StartBuild", json.loads(parameters_json) | {"projectName": name})
        case "codepipeline", _:
            return _build_call("codepipeline", "StartPipelineExecution", {"name": resource})
        case "ecs", "cluster":
            return _build_call(
                "ecs",
                "RunTask",
                _convert_ecs_parameters(target["EcsParameters"])
                | {"cluster": arn, "overrides": json.loads(parameters_json) or None},
            )
    raise ConversionError(f"its target {arn!r} is not a call that the import knows; write an `awsTarget` for it")


def _convert_ecs_parameters(parameters: Document) -> Document:
    names = {"taskDefinitionArn": "taskDefinition", "taskCount": "count"}
    return {
        names.get(name, name): value for name, value in _convert_keys_to_camel_case(parameters).items() if value != []
    }


def _build_call(service: str, action: str, parameters: Document) -> Document:
    non_null_parameters = {name: value for name, value in parameters.items() if value is not None}
    return {"service": service, "action": action, "parameters": non_null_parameters}
