"""The port for AWS API calls, which always use a user's IAM role and never Slotwise's own."""

from typing import Any, NamedTuple, Protocol


class AwsCallError(Exception):
    """Assuming the role or calling the API failed. The message states the cause and is suitable for users."""

    def __init__(
        self, message: str, *, retryable: bool = False, status: int | None = None, output: bytes = b""
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.status = status
        self.output = output


class AwsRole(NamedTuple):
    arn: str
    external_id: str | None


class AwsCall(NamedTuple):
    service: str
    """The SDK's name for the service, such as `sqs`, `lambda` or `stepfunctions`."""
    action: str
    """The API action in any of three spellings: `SendMessage`, `sendMessage` or `send_message`."""
    parameters: dict[str, Any]
    region: str | None = None


class AwsClient(Protocol):
    def verify_role(self, role: AwsRole) -> None:
        """Assume `role` without calling any API. Raise `AwsCallError` if that fails."""

    def find_violation(self, call: AwsCall) -> tuple[str, str] | None:
        """Validate `call` offline against the SDK's service models. Return the invalid field and a message, or None."""

    def send_call(self, role: AwsRole, call: AwsCall, *, session_name: str, timeout_seconds: float) -> bytes:
        """Send `call` at most once, and return the beginning of the response as JSON.

        An error reported inside a 200 response also raises `AwsCallError`.
        """
