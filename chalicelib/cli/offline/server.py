"""Implements `slotwise serve` and `slotwise admin-token`, which load the engine for a data directory or a stack."""

import fcntl
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from chalicelib.access.authentication import authenticate_user
from chalicelib.cli.client.server_discovery import ServerRegistration, register_server
from chalicelib.cli.errors import CommandError
from chalicelib.domain.common.errors import RequestError, UnauthenticatedError
from chalicelib.engine.runtime import Runtime
from chalicelib.ports.errors import UnavailableError
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.identity.tokens import create_admin_token, issue_sign_in_link
from chalicelib.services.identity.users import get_user_by_name
from chalicelib.store import keys
from chalicelib.store.repository import Repository
from chalicelib.wiring.backends import open_backend
from chalicelib.wiring.config import LocalConfig
from chalicelib.wiring.demo import set_up_demo
from chalicelib.wiring.locations import LocalLocation, Location, StackLocation
from chalicelib.wiring.server.serve import ServerRole, serve


def run_local_server(data_directory: Path, host: str, port: int, role: ServerRole, *, demo: bool) -> None:
    is_first_start = not (data_directory / "cli-token").exists()

    def announce_ready(runtime: Runtime, url: str | None) -> None:
        listening_event.set()
        if demo:
            _install_demo(runtime, data_directory)
        if url is None:
            print(f"Slotwise is running jobs from {data_directory}", flush=True)
            return
        try:
            exit_stack.enter_context(
                register_server(
                    ServerRegistration(
                        url, _load_or_create_token(runtime, data_directory / "cli-token"), str(data_directory)
                    )
                )
            )
        except OSError as error:
            print(f"The command line will need SLOTWISE_URL and SLOTWISE_TOKEN: {error}", file=sys.stderr)
        print(f"Slotwise is ready at {url} with its data in {data_directory}", flush=True)
        print(_build_sign_in_message(runtime, url, is_first_start=is_first_start), flush=True)

    with translate_errors(), ExitStack() as exit_stack, _translate_bind_errors(host, port) as listening_event:
        serve(LocalLocation(data_directory), host, port, role, announce_ready)


def run_stack_server(stack_name: str, host: str, port: int, role: ServerRole) -> None:
    def announce_ready(_: Runtime, url: str | None) -> None:
        listening_event.set()
        activities = {"all": f"running jobs and serving {url}", "api": f"serving {url}", "orchestrator": "running jobs"}
        print(f"Slotwise is {activities[role]} for the stack {stack_name}", flush=True)

    with translate_errors(), _translate_bind_errors(host, port) as listening_event:
        serve(StackLocation(stack_name), host, port, role, announce_ready)


def _install_demo(runtime: Runtime, data_directory: Path) -> None:
    try:
        admin = authenticate_user(
            runtime.repository, _load_or_create_token(runtime, data_directory / "cli-token"), runtime.clock.now()
        )
        set_up_demo(RequestContext(runtime, admin), data_directory)
    except (RequestError, OSError) as error:
        raise CommandError(f"The demo could not be set up ({error}). Give it a --data directory of its own.") from error


def _build_sign_in_message(runtime: Runtime, url: str, *, is_first_start: bool) -> str:
    """Return the sign-in instructions.

    Only the first start includes a link, so that a restart does not write a new credential to the service's log.
    """
    if (
        is_first_start
        and not _is_admin_revoked(runtime.repository)
        and (admin := get_user_by_name(runtime.repository, "admin"))
    ):
        return f"Sign in to the console with this one-time link: {issue_sign_in_link(runtime, admin).build_url(url)}"
    return "For a link to the console, run: slotwise users link"


@contextmanager
def _translate_bind_errors(host: str, port: int) -> Iterator[threading.Event]:
    """Yield an event. Until it is set, report an `OSError` as a failure to listen on `host` and `port`."""
    listening_event = threading.Event()
    try:
        yield listening_event
    except OSError as error:
        if listening_event.is_set():
            raise
        reason = error.strerror if isinstance(error, socket.gaierror) or not error.errno else os.strerror(error.errno)
        raise CommandError(
            f"Cannot listen on {host} port {port}: {reason}. Choose another --host or --port."
        ) from error


def issue_admin_token(location: Location) -> str:
    with translate_errors(), open_backend(location) as backend:
        return create_admin_token(backend.runtime, "slotwise admin-token")


def _load_or_create_token(runtime: Runtime, path: Path) -> str:
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # If several servers start concurrently, only the first creates a token.
        token = file.read().strip()
        with suppress(UnauthenticatedError):
            authenticate_user(runtime.repository, token, runtime.clock.now())
            return token
        if not _is_admin_revoked(runtime.repository):
            token = create_admin_token(runtime, "The command line on the server's machine")
            file.seek(0)
            file.truncate()
            file.write(token)
        return token


def _is_admin_revoked(repository: Repository) -> bool:
    """Return True if the user "admin" was deleted or is no longer an administrator.

    Creating a token would restore that user, and a restart must not undo the administrators' decision.
    """
    administrators, admin = repository.get(keys.ADMINISTRATORS), get_user_by_name(repository, "admin")
    return administrators is not None and (admin is None or admin.id not in administrators.ids)


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        LocalConfig()
    except ValidationError as error:
        messages = (
            f"SLOTWISE_{str(detail['loc'][0]).upper()} is {detail['input']!r}: {detail['msg']}."
            for detail in error.errors()
        )
        raise CommandError(" ".join(messages)) from error
    try:
        yield
    except (UnavailableError, RequestError) as error:
        raise CommandError(str(error)) from error
