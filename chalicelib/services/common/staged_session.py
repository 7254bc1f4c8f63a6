"""Runs the ordinary services against an in-memory overlay. Their writes reach the store only if they are committed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import compress

from chalicelib.domain.common.errors import RequestError
from chalicelib.domain.common.model import Record
from chalicelib.domain.runs.run import Run
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.queue import QueueMessage
from chalicelib.ports.store import WriteOutcome
from chalicelib.ports.vault import Vault
from chalicelib.services.common.request_context import RequestContext, create_unconfirmed_error
from chalicelib.store import keys
from chalicelib.store.repository import Repository

_REVERSE_DEPENDENCY_PREFIX = keys.get_dependent_collection("").partition


@dataclass
class _StagingQueue:
    messages: list[QueueMessage] = field(default_factory=list)

    def send(self, messages: Sequence[QueueMessage], now: datetime) -> None:
        self.messages += messages


@dataclass
class _StagingMetrics:
    """Collects the runs that a staged edit ends. An edit records no other metric."""

    ended_runs: list[Run] = field(default_factory=list)

    def record_ended_runs(self, runs: Sequence[Run]) -> None:
        self.ended_runs += runs

    def record_starts(self, lateness_seconds: Sequence[float]) -> None: ...

    def record_delivery(self, *, delivered: bool) -> None: ...

    def record_tick(self, age_seconds: float, backlog_count: int) -> None: ...

    def get_totals(self) -> None: ...


@dataclass
class _StagingVault:
    delegate: Vault
    values: dict[str, str | None] = field(default_factory=dict)

    def put(self, secret_id: str, value: str) -> None:
        self.values[secret_id] = value

    def get(self, secret_id: str) -> str | None:
        return self.values[secret_id] if secret_id in self.values else self.delegate.get(secret_id)

    def delete(self, secret_id: str) -> None:
        self.values[secret_id] = None


class StagedSession:
    def __init__(self, context: RequestContext, *, include_history: bool) -> None:
        self._store, self._queue = (
            context.repository.create_staging_store(include_history=include_history),
            _StagingQueue(),
        )
        runtime = replace(
            context.runtime,
            repository=Repository(self._store),
            queue=self._queue,
            vault=_StagingVault(context.runtime.vault),
        )
        self._real_runtime, self._metrics = context.runtime, _StagingMetrics()
        self.context = replace(context, runtime=replace(runtime, metrics=self._metrics))

    def prefetch_records(self, record_keys: Iterable[keys.RecordKey[Record]]) -> None:
        """Read `record_keys` in one batch. The services would otherwise read them from the store one at a time."""
        self._store.read([record_key.key for record_key in record_keys])

    def commit_actions[T](self, actions: Mapping[str, Callable[[RequestContext], T | None]]) -> dict[str, T]:
        """Run `actions`, commit their writes in one batch, and return the results of those that committed.

        DynamoDB writes a batch in no defined order, so no action may depend on another. An action is omitted if it is
        rejected, has a write conflict or needs more than one transaction. The caller must run those individually.
        """
        dependency_units, results, batch = list[UnitOfWork](), dict[str, T](), list[UnitOfWork]()
        for name, action in actions.items():
            try:
                result = action(self.context)
            except RequestError:
                result = None
            action_dependency_units, units = self._drain_units()
            if result is not None and len(units) == 1:
                dependency_units += action_dependency_units
                batch += units
                results[name] = result
            elif units:  # The overlay holds writes that the store never will, so no later action may read it.
                break
        if WriteOutcome.UNKNOWN in commit_units(self._real_runtime, dependency_units) or WriteOutcome.UNKNOWN in (
            outcomes := commit_units(self._real_runtime, batch)
        ):
            raise create_unconfirmed_error()
        return dict(compress(results.items(), (outcome is WriteOutcome.COMMITTED for outcome in outcomes)))

    def _drain_units(self) -> tuple[list[UnitOfWork], list[UnitOfWork]]:
        """Return the units staged since the last call: the reverse dependencies, which must be committed first, and all
        others.
        """
        dependency_units, units = list[UnitOfWork](), list[UnitOfWork]()
        for transaction in self._store.journal:
            (dependency_units if transaction[0].key.partition.startswith(_REVERSE_DEPENDENCY_PREFIX) else units).append(
                UnitOfWork(list(transaction))
            )
        if units:
            units[-1].messages, units[-1].ended_runs = self._queue.messages, self._metrics.ended_runs
        self._store.journal, self._queue.messages, self._metrics.ended_runs = [], [], []
        return dependency_units, units
