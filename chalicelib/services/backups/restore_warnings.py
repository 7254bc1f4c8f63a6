"""Builds the warnings that an operator must review after a restore."""

from collections.abc import Iterator

from chalicelib.engine.runtime import Capabilities, Runtime
from chalicelib.services.backups.archive import BackupHeader
from chalicelib.store import keys
from chalicelib.store.repository import Repository


def list_restore_warnings(
    runtime: Runtime, header: BackupHeader, *, waiting_count: int, lost_count: int
) -> Iterator[str]:
    yield "Stop the old installation if it still runs, or every job will run in both."
    yield (
        f"Nothing is known here of slots since {header.time:%Y-%m-%d %H:%M:%S} UTC, even if the old installation ran"
        " them. Those under 3 minutes old will run; older ones are missed, so a job with `runMissedJob` catches up."
    )
    if waiting_count:
        yield f"Runs that were queued or waiting: {waiting_count:,}. The tick resumes them, or records why it cannot."
    if lost_count:
        yield (
            f"Attempts that were in progress: {lost_count:,}. "
            f"They are closed as `lost`; only a retry policy repeats them."
        )
    yield "Tokens work as they did at the backup, even those revoked since. Check each client's SLOTWISE_URL."
    settings = runtime.repository.get_installation().settings
    if settings.public_url:
        yield f"Links and callbacks still go to {settings.public_url}; change `publicUrl` unless that leads here."
    if runtime.capabilities.runs_local_tasks and not header.one_machine:
        yield from _list_local_warnings(runtime.repository)
        if not (runtime.mail_sender or settings.mail_connection):
            yield "One machine has no SES sender; set `mailConnection`, or alerts and mails will fail."
    elif header.one_machine and not runtime.capabilities.runs_local_tasks:
        yield from _list_aws_warnings(runtime.repository)
    yield from _list_connection_warnings(runtime.repository, runtime.capabilities)


def _list_aws_warnings(repository: Repository) -> Iterator[str]:
    for environment in repository.query_collection(keys.ENVIRONMENTS):
        if not environment.spec.image:
            yield f"The environment {environment.spec.name!r} has no `image`, so its jobs fail until it gets one."
    yield "A stack never calls loopback, and reaches private addresses only with VpcId and Subnets."


def _list_local_warnings(repository: Repository) -> Iterator[str]:
    for environment in repository.query_collection(keys.ENVIRONMENTS):
        yield (
            f"The environment {environment.spec.name!r} now runs local processes, without an image or role, as"
            f" {environment.spec.os_user!r}. Create that account, or change or remove its `osUser`."
        )


def _list_connection_warnings(repository: Repository, capabilities: Capabilities) -> Iterator[str]:
    for connection in repository.query_collection(keys.CONNECTIONS):
        spec = connection.spec
        if spec.kind == "sql" and spec.address.startswith("sqlite"):
            remedy = (
                "copy it if this is another machine"
                if capabilities.opens_sqlite_files
                else "a stack needs a database server"
            )
            yield f"The connection {spec.name!r} opens a SQLite file, which is not in the backup; {remedy}."
        elif spec.kind == "aws":
            yield f"The connection {spec.name!r} assumes {spec.role_arn}, which must trust this installation."
