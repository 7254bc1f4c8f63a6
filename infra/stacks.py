"""Updates a CloudFormation stack through change sets, and polls it until it reaches a stable state."""

import time
import uuid
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from infra.errors import DeploymentError

_POLL_INTERVAL_SECONDS = 3
_NO_CHANGE_MESSAGES = "didn't contain changes", "No updates are to be performed"
_STATEFUL_RESOURCE_TYPES = {"AWS::DynamoDB::Table", "AWS::S3::Bucket"}


class CloudFormationStack:
    def __init__(self, session: boto3.Session, name: str) -> None:
        self.name = name
        self._client: Any = session.client(
            "cloudformation", config=Config(retries={"mode": "standard", "max_attempts": 9})
        )

    def describe(self, stack_id: str | None = None) -> dict[str, Any] | None:
        """Return the stack's description, or None if it does not exist.

        A deleted stack can be found only by `stack_id`.
        """
        try:
            return dict(self._client.describe_stacks(StackName=stack_id or self.name)["Stacks"][0])
        except ClientError as error:
            if "does not exist" in str(error):
                return None
            raise

    def wait_until_stable(self) -> dict[str, Any] | None:
        """Wait for any deployment in progress, and return the stack's description, or None if the stack must be
        created.
        """
        stack = self.describe()
        if stack and _is_in_progress(stack):
            print(f"Waiting for the stack, which is in {stack['StackStatus']}", flush=True)
            stack, _ = self._follow_events(
                stack["StackId"], self._get_latest_event_id(stack["StackId"]), has_started=True
            )
        if stack and stack["StackStatus"] == "ROLLBACK_COMPLETE":
            print("Removing the empty stack that a failed creation left", flush=True)
            last_event_id = self._get_latest_event_id(stack["StackId"])
            self._client.delete_stack(StackName=stack["StackId"])
            stack, _ = self._follow_events(stack["StackId"], last_event_id)
        if stack and stack["StackStatus"].endswith("_FAILED"):
            raise DeploymentError(
                f'{self.name} is in {stack["StackStatus"]}; see "A failed deployment" in docs/runbook.md.'
            )
        return None if not stack or stack["StackStatus"] in {"DELETE_COMPLETE", "REVIEW_IN_PROGRESS"} else stack

    def apply_template(self, template_url: str, values: Mapping[str, str], *, is_new: bool) -> bool:
        """Create and execute a change set for `template_url` and `values`. Return False if it contained no changes."""
        change_set = self._client.create_change_set(
            StackName=self.name,
            ChangeSetName=f"deploy-{uuid.uuid4()}",
            ChangeSetType="CREATE" if is_new else "UPDATE",
            TemplateURL=template_url,
            Parameters=[{"ParameterKey": name, "ParameterValue": value} for name, value in values.items()],
            Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
        )
        if not self._should_execute(change_set["Id"]):
            self._client.delete_change_set(ChangeSetName=change_set["Id"])
            return False
        last_event_id = self._get_latest_event_id(change_set["StackId"])
        self._client.execute_change_set(ChangeSetName=change_set["Id"])
        stack, failures = self._follow_events(change_set["StackId"], last_event_id)
        if stack["StackStatus"] not in {"CREATE_COMPLETE", "UPDATE_COMPLETE"}:
            raise DeploymentError(
                "\n".join([f"The deployment failed, and {self.name} is in {stack['StackStatus']}.", *failures])
            )
        return True

    def _should_execute(self, change_set_id: str) -> bool:
        while (description := self._client.describe_change_set(ChangeSetName=change_set_id))["Status"].endswith(
            ("_PENDING", "_IN_PROGRESS")
        ):
            time.sleep(_POLL_INTERVAL_SECONDS)
        if description["Status"] != "CREATE_COMPLETE":
            reason = description.get("StatusReason", description["Status"])
            if any(message in reason for message in _NO_CHANGE_MESSAGES):
                return False
            raise DeploymentError(f"CloudFormation refused the change, and nothing was changed: {reason}")
        for page in self._client.get_paginator("describe_change_set").paginate(ChangeSetName=change_set_id):
            for change in (entry["ResourceChange"] for entry in page["Changes"]):
                if change["ResourceType"] in _STATEFUL_RESOURCE_TYPES and change.get("Replacement") == "True":
                    raise DeploymentError(
                        f"This would replace {change['LogicalResourceId']} with an empty one, so nothing was changed. "
                        f"If that is meant, execute the change set yourself: {change_set_id}"
                    )
        return True

    def _follow_events(
        self, stack_id: str, last_event_id: str | None, *, has_started: bool = False
    ) -> tuple[dict[str, Any], list[str]]:
        """Print the events after `last_event_id` until the stack is stable.

        Return its description and the failure reasons of its resources.
        """
        failures = []
        while True:
            stack = self.describe(stack_id)
            assert stack
            for event in self._list_events(stack_id, last_event_id):
                last_event_id, has_started = event["EventId"], True
                reason = event.get("ResourceStatusReason", "")
                if has_failed := event["ResourceStatus"].endswith("_FAILED") and "cancelled" not in reason:
                    failures.append(f"{event['LogicalResourceId']}: {reason}")
                line = f"{event['ResourceStatus']:<20} {event['LogicalResourceId']} {reason if has_failed else ''}"
                print(f"  {line}".rstrip(), flush=True)
            # Shortly after a request, the stack may still report its previous status.
            if has_started and not stack["StackStatus"].endswith("_IN_PROGRESS") and self.describe(stack_id) == stack:
                return stack, failures
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _list_events(self, stack_id: str, last_event_id: str | None) -> list[dict[str, Any]]:
        pages = self._client.get_paginator("describe_stack_events").paginate(StackName=stack_id)
        return list(takewhile(lambda event: event["EventId"] != last_event_id, pages.search("StackEvents")))[::-1]

    def _get_latest_event_id(self, stack_id: str) -> str | None:
        events = self._client.describe_stack_events(StackName=stack_id)["StackEvents"]
        return events[0]["EventId"] if events else None


def _is_in_progress(stack: Mapping[str, Any]) -> bool:
    """Return True if an operation on `stack` is running.

    REVIEW_IN_PROGRESS does not count: a stack whose first change set was never executed keeps that status.
    """
    return bool(stack["StackStatus"].endswith("_IN_PROGRESS") and stack["StackStatus"] != "REVIEW_IN_PROGRESS")
