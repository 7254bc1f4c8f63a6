"""Sends one AWS API request with an assumed role's credentials, and only to AWS's own endpoints."""

import re
import threading
import time
from contextlib import closing
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from botocore import xform_name
from botocore.awsrequest import AWSPreparedRequest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError
from botocore.session import Session
from urllib3.exceptions import HTTPError

from chalicelib.aws.calls import request_validation, response_parsing
from chalicelib.aws.errors import format_error, get_http_status, is_transient
from chalicelib.ports.aws_client import AwsCall, AwsCallError, AwsRole

_ASSUME_ROLE_TIMEOUT = 10
_CONNECT_TIMEOUT = 5
# The STS minimum. It suffices for any call, because AWS verifies the signature when the request arrives.
_MIN_SESSION_SECONDS = 900

_RESPONSE_ERRORS = (TimeoutError, HTTPError, ResponseParserError)  # botocore does not wrap these errors.

_CUSTOMER_HOST_PATTERN = re.compile(r"\.(execute-api|appsync-api|lambda-url|elb|compute|compute-1)\.")
"""Hosts under AWS's domains that any customer can own, and so read the requests that they receive."""


class StsAwsClient:
    def __init__(self) -> None:
        self._session = Session()
        self._session.register_component("data_loader", request_validation.MODEL_LOADER)
        self._lock = threading.Lock()  # A botocore session is not thread-safe, although its clients are.

    def verify_role(self, role: AwsRole) -> None:
        self._assume_role(
            role, "slotwise", self._session.get_config_variable("region") or "us-east-1", _ASSUME_ROLE_TIMEOUT
        )

    def find_violation(self, call: AwsCall) -> tuple[str, str] | None:
        try:
            request_validation.build_request(call)
        except request_validation.InvalidCallError as violation:
            return violation.field, violation.problem
        return None

    def send_call(self, role: AwsRole, call: AwsCall, *, session_name: str, timeout_seconds: float) -> bytes:
        deadline = time.monotonic() + timeout_seconds
        try:
            operation, parameters = request_validation.build_request(call)
        except request_validation.InvalidCallError as violation:
            raise AwsCallError(str(violation)) from None
        default_region = self._session.get_config_variable("region")
        if not (region := call.region or default_region):
            raise AwsCallError("region: is required, as this installation has none; write one such as 'eu-west-1'")
        credentials = self._assume_role(
            role, session_name, default_region or region, min(timeout_seconds, _ASSUME_ROLE_TIMEOUT)
        )
        call_name = f"{call.service} {operation.name}"
        if (remaining_seconds := deadline - time.monotonic()) <= 0:
            raise AwsCallError(f"{call_name} was not sent, as assuming the role took all of its time", retryable=True)
        try:
            with closing(
                self._create_client(call.service, region, remaining_seconds, ignore_endpoints=True, **credentials)
            ) as client:
                client.meta.events.register_first(
                    "before-send", partial(validate_outgoing_request, credentials["aws_access_key_id"])
                )
                raw_response = getattr(client, xform_name(operation.name))(**parameters)
                response = response_parsing.read_streams(raw_response, deadline)
        except (BotoCoreError, ClientError, ValueError, *_RESPONSE_ERRORS) as error:
            raise _build_call_error(f"{call_name} failed", error) from None
        output = response_parsing.format_output(operation, response)
        if failure := response_parsing.find_failure(operation, response):
            status, retryable = (
                raw_response["ResponseMetadata"]["HTTPStatusCode"],
                not response_parsing.is_sender_fault(response),
            )
            raise AwsCallError(
                f"{call_name} was accepted, but {failure}", retryable=retryable, status=status, output=output
            )
        return output

    def _assume_role(self, role: AwsRole, session_name: str, region: str, timeout_seconds: float) -> dict[str, str]:
        sanitized_name = re.sub(r"[^\w+=,.@-]", "-", session_name, flags=re.ASCII)[:64].ljust(2, "-")
        external_id_argument = {"ExternalId": role.external_id} if role.external_id else {}
        try:
            with closing(self._create_client("sts", region, timeout_seconds, ignore_endpoints=False)) as sts:
                credentials = sts.assume_role(
                    RoleArn=role.arn,
                    RoleSessionName=sanitized_name,
                    DurationSeconds=_MIN_SESSION_SECONDS,
                    **external_id_argument,
                )["Credentials"]
        except (BotoCoreError, ClientError) as error:
            raise _build_call_error(f"Could not assume {role.arn}", error) from None
        return {
            "aws_access_key_id": credentials["AccessKeyId"],
            "aws_secret_access_key": credentials["SecretAccessKey"],
            "aws_session_token": credentials["SessionToken"],
        }

    def _create_client(
        self, service: str, region: str, timeout_seconds: float, *, ignore_endpoints: bool, **credentials: Any
    ) -> Any:
        config = Config(  # type: ignore[call-arg]  # The stubs lack the last option.
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=min(timeout_seconds, _CONNECT_TIMEOUT),
            read_timeout=timeout_seconds,
            ignore_configured_endpoint_urls=ignore_endpoints,
        )
        with self._lock:
            return self._session.create_client(service, region, config=config, **credentials)


def validate_outgoing_request(access_key: str, request: AWSPreparedRequest, **_: Any) -> None:
    """Raise `AwsCallError` unless `request` goes to an AWS endpoint and uses the role's `access_key`.

    This checks the final request, because parameters such as a bucket or an ARN can change its host.
    """
    url = urlsplit(request.url)
    host = url.hostname or ""
    if (
        url.scheme != "https"
        or not host.endswith(request_validation.list_aws_domains())
        or _CUSTOMER_HOST_PATTERN.search(host)
    ):
        raise AwsCallError(
            f"The call would go to {host!r}, which is not one of AWS's own addresses, so it was not sent"
        )
    # Some services use a bearer token from the process environment instead of the role's credentials.
    if access_key not in str(request.headers.get("Authorization", access_key)):
        raise AwsCallError("The call would not be signed with the connection's role, so it was not sent")


def _build_call_error(prefix: str, error: Exception) -> AwsCallError:
    retryable = isinstance(error, _RESPONSE_ERRORS) or is_transient(error)
    return AwsCallError(f"{prefix}: {format_error(error)}", retryable=retryable, status=get_http_status(error))
