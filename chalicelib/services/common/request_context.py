"""The context of one user's request, and the optimistic transactions that services run in it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from chalicelib.domain.common.errors import ConflictError, ForbiddenError
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.security.users import User
from chalicelib.engine.conflict_retries import CONFLICT, Conflict, retry_on_conflict
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.store import StoreUnavailableError, WriteOutcome
from chalicelib.store.repository import Repository

_MAX_TRANSACTION_ATTEMPTS = 10
_BACKOFF_SECONDS = 0.001


@dataclass(frozen=True)
class RequestContext:
    runtime: Runtime
    user: User
    if_match: int | None = None
    path: str = ""

    @property
    def repository(self) -> Repository:
        return self.runtime.repository

    def require_permission(self, permission: Permission, folder: str) -> None:
        if not self.user.has_permission(permission, folder):
            raise self.create_forbidden_error(RequiredPermission(permission, folder))

    def create_forbidden_error(self, required: RequiredPermission) -> ForbiddenError:
        return ForbiddenError(
            f"This needs {required}, which {self.user.name} does not hold; ask someone who manages it."
        )

    def require_admin(self) -> None:
        if not self.user.is_admin:
            raise ForbiddenError(f"Only administrators may do this, and {self.user.name} is not one.")


class IdempotentReplay[T](NamedTuple):
    """Wraps the result of a create request that an earlier request has already fulfilled."""

    value: T


def create_unconfirmed_error() -> StoreUnavailableError:
    return StoreUnavailableError("the store did not confirm a change")


def run_transaction[T](runtime: Runtime, build_unit: Callable[[], tuple[UnitOfWork, T]]) -> T:
    """Commit the unit of work from `build_unit` atomically and return its result.

    Call `build_unit` again after each write conflict.
    """

    def commit_unit() -> T | Conflict:
        unit, result = build_unit()
        outcome = commit_units(runtime, [unit])[0] if unit.writes else WriteOutcome.COMMITTED
        if outcome is WriteOutcome.UNKNOWN:
            raise create_unconfirmed_error()
        return result if outcome is WriteOutcome.COMMITTED else CONFLICT

    result = retry_on_conflict(commit_unit, max_attempts=_MAX_TRANSACTION_ATTEMPTS, backoff_seconds=_BACKOFF_SECONDS)
    if result is CONFLICT:
        raise ConflictError("Others kept changing this at the same moment, so nothing was changed; try again.")
    return result


def run_idempotent_transaction[T](runtime: Runtime, build_unit: Callable[[], tuple[UnitOfWork, T]]) -> T:
    """Run the transaction, and run it once more if `build_unit` raises a conflict.

    The conflict may come from a duplicate request, such as a double click, that committed after `build_unit` looked for
    its idempotency record.
    """
    try:
        return run_transaction(runtime, build_unit)
    except ConflictError:
        return run_transaction(runtime, build_unit)
