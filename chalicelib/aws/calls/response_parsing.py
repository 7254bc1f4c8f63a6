"""Redacts and formats the response to a user's AWS call, and detects failures inside a 200 response."""

import json
import re
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

from botocore.eventstream import EventStream
from botocore.model import ListShape, MapShape, OperationModel, Shape, StructureShape
from botocore.response import StreamingBody
from pydantic_core import from_json

MAX_OUTPUT_BYTES = 64 * 1024
REDACTED_VALUE = "(hidden)"

_SECRET_NAME_PATTERN = re.compile(
    r"(session|authorization|access|auth)token$|password$|secret$|secretaccesskey", re.IGNORECASE
)
_OUTPUT_FIELDS = {
    "Invoke": {"Payload"},
    "InvokeWithResponseStream": {"EventStream"},
    "StartSyncExecution": {"output", "error", "cause"},
}
"""Fields that the models mark as sensitive but are not redacted, because they hold the output of the user's own code.
"""

_FAILED_COUNT_PATTERN = re.compile(r"Failed(Entry|Record|Put)Count")
_FAILED_ENTRIES_PATTERN = re.compile(
    r"(failed|unprocessed|unsuccessful|rejected)\w*|\w*(failures|errors)|error(Entries|List)|failureSet", re.IGNORECASE
)
_READ_PREFIXES = ("Describe", "Get", "List", "Query", "Scan", "Search")
_EXECUTION_OPERATIONS = ("StartSyncExecution", "TestState")


def read_streams(response: dict[str, Any], deadline: float) -> dict[str, Any]:
    """Return `response` without metadata and with each stream replaced by its first bytes, and close the streams."""
    return {name: _read_stream(value, deadline) for name, value in response.items() if name != "ResponseMetadata"}


def format_output(operation: OperationModel, response: dict[str, Any]) -> bytes:
    output_fields = _OUTPUT_FIELDS.get(operation.name, set())
    redacted_response = _redact_value(response, operation.output_shape) | {
        name: response[name] for name in output_fields & response.keys()
    }
    return json.dumps(redacted_response, default=_to_json_value, ensure_ascii=False).encode(errors="replace")[
        :MAX_OUTPUT_BYTES
    ]


def find_failure(operation: OperationModel, response: dict[str, Any]) -> str | None:
    if error := response.get("FunctionError"):
        return f"the function failed ({error})"
    if operation.name in _EXECUTION_OPERATIONS and response.get("status") not in ("SUCCEEDED", "CAUGHT_ERROR"):
        return f"the execution ended as {response.get('status')}"
    if operation.name.startswith(_READ_PREFIXES):  # Failures that a read operation lists are the requested data.
        return "its reply has failures" if operation.name.startswith("Describe") and response.get("failures") else None
    return next((f"its reply has {name}" for name in _find_partial_failures(response)), None)


def is_sender_fault(response: dict[str, Any]) -> bool:
    failed_entries = response.get("Failed")
    return (
        isinstance(failed_entries, list)
        and bool(failed_entries)
        and all(isinstance(entry, dict) and entry.get("SenderFault") for entry in failed_entries)
    )


def _find_partial_failures(response: dict[str, Any]) -> Iterator[str]:
    for name, value in response.items():
        if value and (_FAILED_ENTRIES_PATTERN if isinstance(value, list | dict) else _FAILED_COUNT_PATTERN).fullmatch(
            name
        ):
            yield name
        elif isinstance(value, list) and any(map(_is_failed_entry, value)):
            yield f"an error among its {name}"


def _is_failed_entry(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    return bool(entry.get("Error") or entry.get("ErrorCode")) or _is_failed_entry(entry.get("InvokeComplete"))


def _read_stream(value: Any, deadline: float) -> Any:
    if isinstance(value, StreamingBody):
        with closing(value):
            return value.read(MAX_OUTPUT_BYTES)
    if not isinstance(value, EventStream):
        return value
    events, size_bytes, last_events = [], 0, []
    with closing(value):
        for event in value:  # Read to the end, because the last event reports any failure.
            if time.monotonic() > deadline:
                raise TimeoutError("its reply did not end in time")
            if size_bytes < MAX_OUTPUT_BYTES:
                events.append(event)
                size_bytes += len(repr(event))
            else:
                last_events = [event]
    return events + last_events


def _redact_value(value: Any, shape: Shape | None, name: str = "") -> Any:
    if (shape and shape.metadata.get("sensitive")) or (isinstance(value, str) and _SECRET_NAME_PATTERN.search(name)):
        return REDACTED_VALUE
    if isinstance(value, list):  # An event stream is also a list, but its shape describes one event.
        return [_redact_value(item, shape.member if isinstance(shape, ListShape) else shape) for item in value]
    if isinstance(value, dict) and isinstance(shape, MapShape):
        return {key: _redact_value(item, shape.value, key) for key, item in value.items()}
    if isinstance(value, dict) and isinstance(shape, StructureShape):
        return {key: _redact_value(item, shape.members.get(key), key) for key, item in value.items()}
    return value


def _to_json_value(value: object) -> Any:
    if isinstance(value, bytes):
        # Truncation to `MAX_OUTPUT_BYTES` may have split the last character.
        text = value.decode(errors="replace")
        if "\ufffd" in text[:-1]:
            return b64encode(value).decode()
        with suppress(ValueError):
            # Unlike `json.loads`, this rejects JSON that is nested too deeply to serialize again.
            return from_json(text)
        return text
    return value.isoformat() if isinstance(value, datetime) else str(value)
