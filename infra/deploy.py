"""Implements `make deploy`, which creates or updates a stack from a package without prompting."""

import json
from collections.abc import Mapping
from pathlib import Path

import boto3
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from infra import options
from infra.errors import DeploymentError
from infra.package import TEMPLATE_FILE
from infra.stacks import CloudFormationStack
from infra.uploads import CodeBucket


def deploy_stack(package_directory: Path, stack_name: str, overrides: Mapping[str, str]) -> None:
    try:
        _deploy_in_session(boto3.Session(), package_directory, stack_name, overrides)
    except NoCredentialsError as error:
        raise DeploymentError("No AWS credentials were found; sign in, or set AWS_PROFILE.") from error
    except (BotoCoreError, ClientError) as error:
        raise DeploymentError(" ".join([str(error), *getattr(error, "__notes__", [])])) from error


def _deploy_in_session(
    session: boto3.Session, package_directory: Path, stack_name: str, overrides: Mapping[str, str]
) -> None:
    if not session.region_name:
        raise DeploymentError("No AWS region is set; set AWS_DEFAULT_REGION, or `region` in your profile.")
    template = json.loads((package_directory / TEMPLATE_FILE).read_text())
    stack = CloudFormationStack(session, stack_name)
    existing_stack = stack.wait_until_stable()
    if existing_stack and not existing_stack.get("Description", "").startswith("Slotwise,"):
        raise DeploymentError(
            f"STACK: {stack_name!r} is not a Slotwise stack, and would lose its resources; choose another name."
        )
    previous_values = {
        parameter["ParameterKey"]: parameter["ParameterValue"]
        for parameter in (existing_stack or {}).get("Parameters", [])
    }
    values = options.resolve_values(overrides, previous_values, template["Parameters"])
    bucket = CodeBucket(session, values.get("CodeBucket"))
    template_url = bucket.upload_package(package_directory)
    print(f"{'Updating' if existing_stack else 'Creating'} the stack {stack_name} in {session.region_name}", flush=True)
    if not stack.apply_template(template_url, values | {"CodeBucket": bucket.name}, is_new=not existing_stack):
        print("It is up to date already.")
    outputs = {output["OutputKey"]: output["OutputValue"] for output in (stack.describe() or {})["Outputs"]}
    print(_format_instructions(stack_name, outputs, values, overrides))


def _format_instructions(
    stack_name: str, outputs: Mapping[str, str], values: Mapping[str, str], overrides: Mapping[str, str]
) -> str:
    lines = [
        f"\nSlotwise is at {outputs['Url']}/",
        *([f"Its health is at {outputs['Dashboard']}"] if "Dashboard" in outputs else []),
        "To sign in:",
        f"  export SLOTWISE_URL={outputs['Url']}",
        f"  export SLOTWISE_TOKEN=$(.venv/bin/slotwise admin-token --stack {stack_name})",
    ]
    if not values.get("AlarmEmail"):
        lines.append("Alarms are mailed to nobody until you deploy with AlarmEmail=ADDRESS.")
    elif "AlarmEmail" in overrides:
        lines.append(f"Alarms reach {overrides['AlarmEmail']} once it has confirmed the mail from AWS.")
    if overrides.get("MailFrom"):
        lines.append(
            f"Verify {overrides['MailFrom']} in SES. While the account is in the SES sandbox, "
            "alerts reach only verified addresses, 200 a day."
        )
    return "\n".join(lines)
