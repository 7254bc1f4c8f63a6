"""Fetches secrets from the vault."""

from contextlib import suppress

from chalicelib.access import dependency_graph
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.resources.environments import Environment
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.step_progress import TaskRun
from chalicelib.engine.runtime import Runtime
from chalicelib.targets import http_requests
from chalicelib.targets.call_context import ResolvedConnection


class MissingSecretError(Exception):
    """The vault lacks a secret that `resource` references.

    This is also the result of reading `resource` just before its secret was replaced, which changes its version.
    """

    def __init__(self, resource: Connection | Environment, code: ReasonCode, description: str) -> None:
        super().__init__(f"{description} is missing from the vault; an administrator must set it again.")
        self.resource = resource
        self.reason = code.create_reason(str(self))


def resolve_connection(runtime: Runtime, connection: Connection) -> ResolvedConnection:
    """Return `connection` with its secret, or raise `MissingSecretError`."""
    if connection.secret_id is None:
        return ResolvedConnection(connection, None)
    if (secret := runtime.vault.get(connection.secret_id)) is None:
        description = f"The secret of the connection {connection.spec.name!r}"
        raise MissingSecretError(connection, ReasonCode.CONNECTION_UNUSABLE, description)
    return ResolvedConnection(connection, secret)


def resolve_environment_secrets(runtime: Runtime, environment: Environment) -> dict[str, str]:
    """Return the secrets of `environment` by variable name, or raise `MissingSecretError`."""
    variables = {}
    for name, secret_id in environment.secret_ids.items():
        if (secret := runtime.vault.get(secret_id)) is None:
            description = f"The secret {name} of the environment {environment.spec.name!r}"
            raise MissingSecretError(environment, ReasonCode.START_FAILED, description)
        variables[name] = secret
    return variables


def list_task_secrets(runtime: Runtime, task: TaskRun) -> list[str | None]:
    """Return the secrets that `task` received, with None for each that has since been replaced or removed."""
    return [*map(runtime.vault.get, task.secret_ids), *task.credential_values]


def list_call_secrets(runtime: Runtime, run: Run, job: Job) -> list[str] | None:
    """Return all secrets that the call of `run` received, which the target might echo.

    Return None if any of them has since been replaced or removed.
    """
    connections = dependency_graph.load_resources(
        runtime.repository, job.definition.get_requirements().permissions
    ).connections.values()
    resolved_connections = []
    for connection in connections:
        with suppress(MissingSecretError):  # If the call carried that secret, the fingerprint check below detects it.
            resolved_connections.append(resolve_connection(runtime, connection))
    readable_connections = (resolved.connection for resolved in resolved_connections if resolved.secret)
    if not set(run.secret_fingerprints or ()).issubset(job.compute_secret_fingerprints(readable_connections)):
        return None
    return [
        *job.get_secret_values(),
        *(resolved.secret for resolved in resolved_connections if resolved.secret),
        *(*http_requests.build_auth_headers(resolved).values() for resolved in resolved_connections),
    ]
