"""The entry point of the child processes that `create_worker_process` starts."""

import sys

import uvloop

from chalicelib.wiring.backends import open_backend
from chalicelib.wiring.json_logging import configure_json_logging
from chalicelib.wiring.locations import parse_location
from chalicelib.wiring.server.child_process import connect_to_parent
from chalicelib.wiring.server.process_setup import tune_process


async def _run_child(role: str, location_argument: str) -> None:
    with open_backend(parse_location(location_argument)) as backend:
        run_until = backend.run_orchestrator if role == "orchestrator" else backend.run_extra_worker
        await run_until(connect_to_parent(backend.wake_worker))


if __name__ == "__main__":
    configure_json_logging()
    tune_process()
    uvloop.run(_run_child(*sys.argv[1:]))
