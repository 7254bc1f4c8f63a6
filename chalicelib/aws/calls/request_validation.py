"""Validates a user's AWS call offline against the SDK's service models."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple

from botocore.loaders import Loader
from botocore.model import ListShape, MapShape, OperationModel, ServiceModel, Shape, StructureShape
from botocore.validate import ParamValidator

from chalicelib.domain.common.number_literals import convert_to_floats, dump_json, get_literal
from chalicelib.ports.aws_client import AwsCall

MODEL_LOADER = Loader()
"""The shared loader, which caches every service model that it has read."""

_CUSTOM_HOST_OPERATION = ("machinelearning", "Predict")
_SDK_PARSED_SHAPE = "CopySource"


class InvalidCallError(Exception):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field, self.problem = field, problem


class AwsRequest(NamedTuple):
    operation: OperationModel
    parameters: dict[str, Any]


def build_request(call: AwsCall) -> AwsRequest:
    if call.region is not None and not any(
        re.fullmatch(partition["regionRegex"], call.region, re.ASCII) for partition in _load_partitions()
    ):
        raise InvalidCallError("region", f"{call.region!r} is not a region; write one such as 'eu-west-1'")
    operation = _get_operation_model(_load_service_model(call.service), call.action)
    if (call.service, operation.name) == _CUSTOM_HOST_OPERATION or operation.has_event_stream_input:
        raise InvalidCallError(
            "action", f"{call.action!r} is not one request to AWS's own address; call it from a script"
        )
    if (shape := operation.input_shape) is None:
        if call.parameters:
            raise InvalidCallError("parameters", f"{operation.name} takes none; leave them out")
        return AwsRequest(operation, {})
    parameters = _coerce_to_shape(call.parameters, shape)
    idempotency_tokens = dict.fromkeys(operation.idempotent_members, "0" * 36)
    if (errors := ParamValidator().validate(idempotency_tokens | parameters, shape)).has_errors():
        raise InvalidCallError("parameters", "; ".join(errors.generate_report().splitlines()))
    return AwsRequest(operation, parameters)


def list_aws_domains() -> tuple[str, ...]:
    return tuple(
        f".{partition['outputs'][name]}"
        for partition in _load_partitions()
        for name in ("dnsSuffix", "dualStackDnsSuffix")
    )


def _load_partitions() -> list[dict[str, Any]]:
    return list(MODEL_LOADER.load_data("partitions")["partitions"])


@cache
def _load_service_model(name: str) -> ServiceModel:
    if name not in (valid_names := MODEL_LOADER.list_available_services("service-2")):
        raise InvalidCallError(
            "service", f"{name!r} is not a service of the SDK; {_suggest_name(name.lower(), valid_names)}"
        )
    return ServiceModel(MODEL_LOADER.load_service_model(name, "service-2"), name)


def _get_operation_model(service: ServiceModel, action: str) -> OperationModel:
    names = {name.lower(): name for name in service.operation_names}
    if (name := names.get(action.replace("_", "").lower())) is None:
        raise InvalidCallError(
            "action", f"{action!r} is not an action of {service.service_name}; {_suggest_name(action, names.values())}"
        )
    return service.operation_model(name)


def _suggest_name(invalid_name: str, valid_names: Iterable[str]) -> str:
    return f"the nearest is {get_close_matches(invalid_name[:100], list(valid_names), n=1, cutoff=0)[0]!r}"


def _coerce_to_shape(value: Any, shape: Shape | None) -> Any:
    """Convert the JSON `value` to the types that `shape` requires.

    JSON has no bytes, and users may write a payload, message or policy as JSON instead of as a JSON-encoded string.
    """
    if shape is None or shape.name == _SDK_PARSED_SHAPE or shape.serialization.get("jsonvalue"):
        return convert_to_floats(value)
    if isinstance(shape, StructureShape) and isinstance(value, dict):
        return {name: _coerce_to_shape(item, shape.members.get(name)) for name, item in value.items()}
    if isinstance(shape, MapShape) and isinstance(value, dict):
        return {name: _coerce_to_shape(item, shape.value) for name, item in value.items()}
    if isinstance(shape, ListShape) and isinstance(value, list):
        return [_coerce_to_shape(item, shape.member) for item in value]
    if shape.type_name == "blob":
        return ((get_literal(value) or value) if isinstance(value, str) else dump_json(value)).encode(errors="replace")
    is_json_text = shape.type_name == "string" and isinstance(value, dict | list)
    return dump_json(value) if is_json_text else convert_to_floats(value)
