"""The input and output types of the functions that prepare an HTTP or AWS call."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from chalicelib.domain.jobs.job import Job
from chalicelib.domain.jobs.placeholders import PlaceholderValues
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.ports.aws_client import AwsClient
from chalicelib.ports.clock import Clock
from chalicelib.ports.http import HttpClient, HttpDestination

ExecuteCall = Callable[[], Awaitable[AttemptResult]]


@dataclass(frozen=True, slots=True)
class ResolvedConnection:
    connection: Connection
    secret: str | None


@dataclass(frozen=True, slots=True)
class CallContext:
    run: Run
    """The run's state before the attempt starts."""
    job: Job
    installation: InstallationSettings
    is_admin: bool
    """Whether the run has an administrator's permissions."""
    connections: dict[str, ResolvedConnection]
    placeholder_values: PlaceholderValues | None
    """The values of the target's placeholders, or None if it has none."""
    clock: Clock
    http_client: HttpClient
    aws_client: AwsClient
    setup_failure: Reason | None = None
    """If set, the attempt fails with this reason and makes no call."""

    @property
    def attempt_number(self) -> int:
        return len(self.run.attempts) + 1


class PreparedCall(NamedTuple):
    """An attempt that is ready to execute and has had no side effects yet."""

    execute: ExecuteCall
    destination: HttpDestination | None = None
    size_bytes: int = 0
    """The approximate memory used for user-supplied text, in addition to the job's own copy."""

    @classmethod
    def from_failure(cls, code: ReasonCode, message: str) -> PreparedCall:
        async def return_failure() -> AttemptResult:
            return AttemptResult.from_failure(code, message)

        return cls(return_failure)
