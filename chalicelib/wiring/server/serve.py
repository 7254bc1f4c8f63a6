"""`slotwise serve`: the API, the orchestrator, or both.

With both, the orchestrator is a child process. In one interpreter, continuous API requests would delay a burst of runs
by seconds.
"""

import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext
from typing import Literal

import uvloop

from chalicelib.api.app import create_app
from chalicelib.api.gateway_emulator import GatewayEmulator
from chalicelib.engine.runtime import Runtime
from chalicelib.local.http_server import serve_http
from chalicelib.wiring.backends import Backend, open_backend
from chalicelib.wiring.json_logging import configure_json_logging
from chalicelib.wiring.locations import Location
from chalicelib.wiring.server.child_process import ChildProcess
from chalicelib.wiring.server.process_setup import install_stop_handlers, tune_process
from chalicelib.wiring.server.worker_process import create_worker_process

ServerRole = Literal["all", "api", "orchestrator"]
ReadyCallback = Callable[[Runtime, str | None], None]
"""Called before the first request is handled, with the API's URL if this process serves the API."""


def serve(location: Location, host: str, port: int, role: ServerRole, on_ready: ReadyCallback) -> None:
    """Run `role` on the backend at `location` until SIGINT or SIGTERM, and return once its attempts have finished."""
    configure_json_logging()
    tune_process()
    listener = None if role == "orchestrator" else _create_listener(host, port)
    with open_backend(location) as backend:
        if listener is None:
            uvloop.run(_run_jobs(backend, on_ready))
            return
        orchestrator = create_worker_process("orchestrator", location) if role == "all" else None
        backend.register_api(_get_listener_url(listener), orchestrator.notify if orchestrator else lambda: None)
        uvloop.run(_serve_api(backend.runtime, listener, orchestrator, on_ready))


async def _run_jobs(backend: Backend, on_ready: ReadyCallback) -> None:
    stop = install_stop_handlers()
    on_ready(backend.runtime, None)
    await backend.run_orchestrator(stop)


async def _serve_api(
    runtime: Runtime, listener: socket.socket, orchestrator: ChildProcess | None, on_ready: ReadyCallback
) -> None:
    """Serve until the orchestrator has exited, so that its last attempts can still receive their callbacks."""
    stop = install_stop_handlers()
    async with AsyncExitStack() as exit_stack, orchestrator.supervise() if orchestrator else nullcontext():
        # Connections wait in the listen backlog until `on_ready` has written `cli-token`.
        on_ready(runtime, _get_listener_url(listener))
        await exit_stack.enter_async_context(serve_http(GatewayEmulator(create_app(lambda: runtime)), listener))
        await stop.wait()


def _create_listener(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def _get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
