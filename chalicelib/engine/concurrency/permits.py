"""Reads a distributed semaphore: the permits of a connection that has a limit, or of a task pool."""

from datetime import datetime

from chalicelib.domain.runs.concurrency import ConnectionPermit
from chalicelib.store import keys
from chalicelib.store.repository import Repository


class PermitSnapshot:
    """A snapshot of the permits of `scope`. A permit is acquired by a write that is conditional on its version."""

    def __init__(self, repository: Repository, scope: str, now: datetime) -> None:
        self._scope = scope
        self._stored_permits = {
            permit.number: permit for permit in repository.query_collection(keys.get_permit_collection(scope))
        }
        runs = repository.get_many(
            keys.build_run_key, (permit.run_id for permit in self._stored_permits.values()), strict=False
        )
        self.holders = {
            number: run.id
            for number, permit in self._stored_permits.items()
            if (run := runs.get(permit.run_id)) and run.has_permit(permit, now)
        }

    def get_permit(self, number: int) -> ConnectionPermit:
        return self._stored_permits.get(number) or ConnectionPermit(connection_id=self._scope, number=number)

    def list_free_permits(self, limit: int) -> list[ConnectionPermit]:
        """Return the permits that may be acquired. Held permits numbered above `limit` count until released."""
        free_permits = [self.get_permit(number) for number in range(limit) if number not in self.holders]
        return free_permits[: max(limit - len(set(self.holders.values())), 0)]


def pop_permit(free_permits: list[ConnectionPermit], run_id: str) -> ConnectionPermit:
    """Remove and return a permit for `run_id`, preferring a permit that already names that run.

    A start that was rolled back leaves the run's id on a permit. Otherwise the next start would hold two permits.
    """
    return free_permits.pop(next((index for index, permit in enumerate(free_permits) if permit.run_id == run_id), 0))
