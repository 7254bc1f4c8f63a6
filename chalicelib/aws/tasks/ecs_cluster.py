"""The ECS calls that start, inspect and stop tasks in the stack's cluster."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from chalicelib.aws import clients
from chalicelib.aws.errors import format_error, get_error_code, is_transient, was_retried
from chalicelib.aws.tasks import container_entrypoint
from chalicelib.domain.common.errors import ValidationError
from chalicelib.domain.resources.environments import EnvironmentSpec, validate_task_size
from chalicelib.ports.tasks import TaskCapacityError, TaskLaunchError, TaskRunnerUnavailableError

if TYPE_CHECKING:
    from mypy_boto3_ecs.type_defs import ContainerTypeDef, TaskTypeDef

_CONTAINER_NAME = "task"
_STREAM_PREFIX = "slotwise"
_STOP_TIMEOUT = 30

_THROTTLING_PATTERN = re.compile("Too many concurrent attempts|Rate exceeded|Request limit exceeded")
"""Matches concurrent registration of one family, and EC2 throttling ECS. Both are transient but have client error
codes.
"""


@dataclass(frozen=True)
class EcsCluster:
    name: str
    stack: str
    subnets: list[str]
    security_group: str
    public_ip: bool
    execution_role: str
    log_group: str

    def build_task_definition(self, environment: EnvironmentSpec) -> dict[str, Any]:
        """Return the ECS task definition for `environment`.

        The family name contains a hash of the definition, so equal environments share a family and an edit creates a
        new one.
        """
        self._validate_environment(environment)
        log_options = {
            "awslogs-group": self.log_group,
            "awslogs-region": clients.get_ecs().meta.region_name,
            "awslogs-stream-prefix": _STREAM_PREFIX,
            "mode": "blocking",  # The non-blocking mode drops lines.
        }
        container = {
            "name": _CONTAINER_NAME,
            "image": environment.image,
            "entryPoint": container_entrypoint.ENTRY_POINT,
            "command": container_entrypoint.COMMAND,
            "linuxParameters": {"initProcessEnabled": True},  # As PID 1, the command would ignore TERM.
            "stopTimeout": _STOP_TIMEOUT,
            "logConfiguration": {"logDriver": "awslogs", "options": log_options},
        }
        definition = {
            "requiresCompatibilities": ["FARGATE"],
            "networkMode": "awsvpc",
            "cpu": str(environment.cpu),
            "memory": str(environment.memory),
            "executionRoleArn": self.execution_role,
            "containerDefinitions": [container],
            **({"taskRoleArn": environment.role_arn} if environment.role_arn else {}),
        }
        return definition | {"family": f"{self.stack}-{_hash_text(json.dumps(definition, sort_keys=True))[:24]}"}

    def run_task(self, task_id: str, definition: dict[str, Any], variables_arn: str) -> str:
        with _translate_launch_errors():
            definition_arn = _register_definition(definition)
            try:
                response = clients.get_ecs().run_task(
                    cluster=self.name,
                    taskDefinition=definition_arn,
                    launchType="FARGATE",
                    startedBy=task_id,
                    clientToken=_hash_text(task_id),  # A task id may exceed the token limit of 64 characters.
                    networkConfiguration={
                        "awsvpcConfiguration": {
                            "subnets": self.subnets,
                            "securityGroups": [self.security_group],
                            "assignPublicIp": "ENABLED" if self.public_ip else "DISABLED",
                        }
                    },
                    overrides={
                        "containerOverrides": [
                            {"name": _CONTAINER_NAME, "environmentFiles": [{"type": "s3", "value": variables_arn}]}
                        ]
                    },
                )
            except clients.get_ecs().exceptions.ConflictException as error:
                # This client token already started a task, with a different revision of the definition.
                details: dict[str, Any] = dict(error.response)
                if not (arns := details.get("resourceIds")):
                    raise TaskRunnerUnavailableError(
                        f"ECS is still busy with this launch: {format_error(error)}"
                    ) from error
                return str(arns[0])
        if response.get("tasks"):
            return response["tasks"][0]["taskArn"]
        # On Fargate, these failures mean insufficient capacity, or a quota that is released as other tasks end.
        reasons = "; ".join(failure.get("reason", "") for failure in response.get("failures", []))
        raise TaskCapacityError(f"Fargate has no capacity for the task: {reasons}")

    def describe_task(self, arn: str) -> TaskTypeDef | None:
        response = clients.get_ecs().describe_tasks(cluster=self.name, tasks=[arn])
        if failures := [failure for failure in response.get("failures", []) if failure.get("reason") != "MISSING"]:
            raise TaskRunnerUnavailableError(f"ECS cannot describe the task: {failures[0].get('reason')}")
        return next(iter(response.get("tasks", [])), None)

    def find_task_arn(self, task_id: str, family: str) -> str | None:
        paginator = clients.get_ecs().get_paginator("list_tasks")
        for page in paginator.paginate(cluster=self.name, startedBy=task_id):
            if running_arns := page["taskArns"]:
                return running_arns[0]
        # `startedBy` cannot be combined with other filters, and stopped tasks are listed only with `desiredStatus`.
        for page in paginator.paginate(cluster=self.name, family=family, desiredStatus="STOPPED"):
            if arns := page["taskArns"]:
                for task in clients.get_ecs().describe_tasks(cluster=self.name, tasks=arns)["tasks"]:
                    if task.get("startedBy") == task_id:
                        return task["taskArn"]
        return None

    def stop_task(self, arn: str, reason: str) -> None:
        # The task is not yet, or no longer, visible in ECS.
        with suppress(clients.get_ecs().exceptions.InvalidParameterException):
            clients.get_ecs().stop_task(cluster=self.name, task=arn, reason=reason)

    def _validate_environment(self, environment: EnvironmentSpec) -> None:
        if not environment.image:
            raise TaskLaunchError(f"The environment {environment.name!r} has no image; give it one")
        if environment.role_arn and _get_role_identity(environment.role_arn) == _get_role_identity(self.execution_role):
            raise TaskLaunchError(
                f"roleArn: {environment.role_arn!r} is Slotwise's own, and reads every task's secrets; "
                f"give the environment {environment.name!r} a role of its own"
            )
        try:
            validate_task_size(environment.cpu, environment.memory)
        except ValidationError as error:
            raise TaskLaunchError(f"The environment {environment.name!r} cannot run: {error}") from None


def get_task_container(task: TaskTypeDef) -> ContainerTypeDef:
    """Return Slotwise's container in `task`. GuardDuty may add a sidecar, and the list is unordered."""
    return {container.get("name"): container for container in task.get("containers", [])}.get(_CONTAINER_NAME, {})


def get_log_stream_name(arn: str) -> str:
    return f"{_STREAM_PREFIX}/{_CONTAINER_NAME}/{arn.rpartition('/')[2]}"


def _register_definition(definition: dict[str, Any]) -> str:
    try:
        response = clients.get_ecs().describe_task_definition(taskDefinition=definition["family"])
    except ClientError as error:
        if get_error_code(error) != "ClientException":  # ECS has no more specific code for an unknown family.
            raise
        return clients.get_ecs().register_task_definition(**definition)["taskDefinition"]["taskDefinitionArn"]
    return response["taskDefinition"]["taskDefinitionArn"]


@contextmanager
def _translate_launch_errors() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        # An error in response to a retry is inconclusive, because the first request may have started the task.
        if is_transient(error) or _THROTTLING_PATTERN.search(format_error(error)) or was_retried(error):
            raise
        raise TaskLaunchError(f"ECS refused the task: {format_error(error)}") from None


def _get_role_identity(role_arn: str) -> tuple[str, str]:
    """Return the account and lower-case name of `role_arn`, which identify the role regardless of case and path."""
    return role_arn.split(":")[4], role_arn.rpartition("/")[2].lower()


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
