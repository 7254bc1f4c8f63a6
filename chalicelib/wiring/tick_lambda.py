"""The entry point of the tick Lambda. It is separate from `app.py`, so that the tick does not import the API."""

import os

from chalice.app import Blueprint, CloudWatchEvent, Rate

from chalicelib.wiring.cold_start import suspend_garbage_collection

with suspend_garbage_collection():
    from chalicelib.services.system.settings import register_server_url
    from chalicelib.wiring import lambdas

timer = Blueprint(__name__)


@timer.schedule(Rate(1, Rate.MINUTES))
def tick(event: CloudWatchEvent) -> None:
    runtime = lambdas.get_runtime()
    lambdas.run_tick(runtime, event.context)
    # The API function cannot receive its own URL as a variable, because that would be a circular dependency in the
    # template.
    if url := os.environ.get("SLOTWISE_API_URL"):
        register_server_url(runtime, url)
