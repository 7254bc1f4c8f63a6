"""Validates a stack's options before any request is sent, and preserves their values between deployments."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from infra.errors import DeploymentError

ParameterDeclarations = Mapping[str, Mapping[str, Any]]


def validate_stack_name(stack_name: str) -> None:
    # The names of users' IAM roles contain the stack name, and a role name is limited to 64 characters.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,39}", stack_name):
        raise DeploymentError(
            f"STACK: {stack_name!r} is not a name; use a letter, then up to 39 letters, digits and '-'."
        )


def parse_overrides(arguments: Sequence[str], declarations: ParameterDeclarations) -> dict[str, str]:
    overrides = {}
    for argument in arguments:
        name, separator, value = argument.partition("=")
        if name not in declarations:
            close_matches = get_close_matches(name, declarations, 1)
            remedy = f"did you mean {close_matches[0]}?" if close_matches else f"use {', '.join(declarations)}."
            raise DeploymentError(f"{name!r} is not an option; {remedy}")
        if not separator:
            raise DeploymentError(f"{name} has no value; write {name}=VALUE.")
        if violation := _find_violation(value, declarations[name]):
            raise DeploymentError(f"{name}: {value!r} {violation}.")
        overrides[name] = value
    return overrides


def resolve_values(
    overrides: Mapping[str, str], previous_values: Mapping[str, str], declarations: ParameterDeclarations
) -> dict[str, str]:
    """Return `previous_values` updated with `overrides`, because CloudFormation would reset an omitted option to its
    default.
    """
    values = {name: value for name, value in {**previous_values, **overrides}.items() if name in declarations}
    if "Shards" in previous_values and int(values["Shards"]) < int(previous_values["Shards"]):
        raise DeploymentError(
            f"Shards: {values['Shards']} is fewer than the stack's {previous_values['Shards']}, "
            f"which would hide jobs from the tick; use {previous_values['Shards']} or more."
        )
    if bool(values.get("VpcId")) != bool(values.get("Subnets")):
        raise DeploymentError("VpcId and Subnets go together; set both, or clear both.")
    return values


def _find_violation(value: str, declaration: Mapping[str, Any]) -> str | None:
    if "AllowedPattern" in declaration and not re.fullmatch(declaration["AllowedPattern"], value):
        return str(declaration["ConstraintDescription"])
    if "AllowedValues" in declaration and value not in (
        allowed_values := [str(choice) for choice in declaration["AllowedValues"]]
    ):
        return f"must be one of {', '.join(allowed_values)}"
    if "MinValue" in declaration:
        minimum, maximum = declaration["MinValue"], declaration.get("MaxValue")
        if not re.fullmatch("[0-9]{1,9}", value) or not minimum <= int(value) <= (maximum or int(value)):
            return f"must be a whole number from {minimum}" + (f" to {maximum}" if maximum else "")
    return None
