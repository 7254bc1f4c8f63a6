"""Reads the configuration of a deployed stack, for a process outside that stack."""

import boto3
from botocore.exceptions import NoCredentialsError, NoRegionError

from chalicelib.aws import clients
from chalicelib.ports.errors import UnavailableError


def read_worker_variables(stack_name: str) -> dict[str, str]:
    try:
        session = boto3.Session()
        [description] = session.client("cloudformation").describe_stacks(StackName=stack_name)["Stacks"]
        outputs = {output["OutputKey"]: output["OutputValue"] for output in description.get("Outputs", [])}
        worker_config = "Worker" in outputs and session.client("lambda").get_function_configuration(
            FunctionName=outputs["Worker"]
        )
    except NoRegionError as error:
        raise UnavailableError("No AWS region is set; set AWS_DEFAULT_REGION, or `region` in your profile.") from error
    except NoCredentialsError as error:
        raise UnavailableError("No AWS credentials were found; sign in, or set AWS_PROFILE.") from error
    except clients.SDK_ERRORS as error:
        raise UnavailableError(
            f"--stack: {stack_name!r} cannot be read; check the name, region and account. {error}"
        ) from error
    variables = worker_config.get("Environment", {}).get("Variables", {}) if worker_config else {}
    if "SLOTWISE_TABLE" not in variables:
        raise UnavailableError(
            f"--stack: {stack_name!r} ({description['StackStatus']}) is not a finished Slotwise stack; name one."
        )
    return {name: value for name, value in variables.items() if name.startswith("SLOTWISE_")}
