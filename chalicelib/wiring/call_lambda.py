"""The entry point of the worker Lambda. It is separate from `app.py`, so that the worker does not import the API."""

from typing import Any

from chalice.app import Blueprint, SQSEvent

from chalicelib.wiring.cold_start import suspend_garbage_collection

with suspend_garbage_collection():
    import chalicelib.net.http.client  # noqa: F401  # At its first use, a slot would be waiting for it.
    from chalicelib.wiring import lambdas

messages = Blueprint(__name__)


@messages.on_sqs_message(queue_arn="arn:aws:sqs:placeholder", batch_size=5)
def worker(event: SQSEvent) -> dict[str, Any]:
    return lambdas.process_sqs_event(lambdas.get_runtime(), event.to_dict(), event.context)
