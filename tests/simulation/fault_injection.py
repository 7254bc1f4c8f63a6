"""One process's store, queue and HTTP client. Every call yields to other processes and may inject a fault."""

import asyncio
from dataclasses import dataclass
from functools import partial

from chalicelib.ports.http import HttpResponse, HttpTimeoutError
from chalicelib.ports.queue import QueueUnavailableError
from chalicelib.ports.store import Put, Store, StoreUnavailableError, WriteOutcome
from tests.simulation.event_scheduler import EventLoopProcess

_MAX_CHUNK_COUNT = 3
"""The maximum number of chunks in a batch. Chunks take effect at different times and in any order."""


@dataclass(slots=True)
class SimulatedCall:
    run_id: str
    attempt: int
    url: str
    process: EventLoopProcess
    journal_index: int
    """The length of the store's journal when the call started."""
    start_time: float
    end_time: float | None = None
    status: int | None = None


class FaultInjectingPorts(Store):
    def __init__(self, simulator, process):
        self._simulator, self._process, self._store, self._rng = simulator, process, simulator.store, simulator.rng

    def read(self, keys):
        items_by_key = {}
        if any(key.sort == "cursor" for key in keys):
            self._inject_targeted_fault("before cursor read")
        for chunk in self._split_into_chunks(sorted(set(keys))):
            self._simulate_request(StoreUnavailableError)
            items_by_key.update(zip(chunk, self._store.read(chunk), strict=True))
        return [items_by_key[key] for key in keys]

    def write(self, transactions):
        outcomes, kind = (
            [WriteOutcome.UNKNOWN] * len(transactions),
            self._simulator.profile.targeted_faults and self._classify_write(transactions),
        )
        self._inject_targeted_fault(f"before {kind}")
        for chunk in self._split_into_chunks(
            sorted(range(len(transactions)), key=lambda index: [write.key for write in transactions[index]])
        ):
            self._inject_process_faults()
            for index in chunk:
                if self._is_down() or self._simulator.should_inject("throttle"):
                    continue
                [outcome] = self._store.write([transactions[index]])
                outcomes[index] = WriteOutcome.UNKNOWN if self._simulator.should_inject("lost_reply") else outcome
        self._inject_targeted_fault(f"after {kind}")
        self._inject_process_faults()
        return outcomes

    def query(self, partitions, key_range):
        self._simulate_request(StoreUnavailableError)
        return self._store.query(partitions, key_range, lambda: self._simulate_request(StoreUnavailableError))

    def find_search_texts(self, partitions, search_filter):
        self._simulate_request(StoreUnavailableError)
        return self._store.find_search_texts(partitions, search_filter)

    def query_index(self, partitions, key_range):
        self._simulate_request(StoreUnavailableError)
        return self._store.query_index(partitions, key_range, lambda: self._simulate_request(StoreUnavailableError))

    def purge_expired(self, now):
        self._store.purge_expired(now)

    def send(self, messages, now):
        self._simulate_request(QueueUnavailableError)
        self._simulator.enqueue_messages(messages, now)
        if self._simulator.should_inject("lost_reply"):
            raise QueueUnavailableError("the reply was lost")

    def preconnect(self, destinations, lead_seconds):
        pass

    def prepare_request(self, request):
        return partial(self._handle_request, request)

    async def _handle_request(self, request):
        simulator, rng, headers = self._simulator, self._rng, request.headers
        self._process.raise_if_dead()
        attempt = headers["Slotwise-Run-Id"], int(headers["Slotwise-Attempt"])
        call = SimulatedCall(*attempt, request.url, self._process, len(self._store.journal), simulator.scheduler.now)
        simulator.calls.append(call)
        # A 59 s call ends between the prefetch of its job's next slot and that slot.
        duration_seconds = (
            rng.choice([5, 25, 59, 59, 90, 500]) if rng.random() < simulator.profile.slow_call_ratio else 0.05
        )
        try:
            await asyncio.sleep(min(duration_seconds, request.timeout_seconds))
        finally:
            call.end_time = self._process.death_time or simulator.scheduler.now
        if duration_seconds > request.timeout_seconds:
            raise HttpTimeoutError("no answer")
        call.status = rng.choice([503, 503, 400]) if rng.random() < simulator.profile.failed_call_ratio else 200
        return HttpResponse(call.status, f"attempt {call.attempt}".encode())

    async def close(self):
        pass

    def _split_into_chunks(self, items):
        self._rng.shuffle(items)
        return [items[index::_MAX_CHUNK_COUNT] for index in range(min(len(items), _MAX_CHUNK_COUNT))]

    def _classify_write(self, transactions):
        for first_write, *other_writes in filter(None, transactions):
            if isinstance(first_write, Put) and first_write.key.sort.startswith("run#"):
                [stored] = self._store.read([first_write.key])
                if (
                    first_write.expected_version is None
                    and not other_writes
                    and '"state":"QUEUED"' in first_write.item.body
                ):
                    return "claim"
                if stored and '"state":"QUEUED"' in stored.body and '"state":"RUNNING"' in first_write.item.body:
                    return "start"
        return None

    def _inject_targeted_fault(self, injection_point):
        if not self._process.death_time and (fault := self._simulator.select_targeted_fault(injection_point)):
            self._process.has_fault = True
            if fault.freeze_range:
                self._process.frozen_until = self._simulator.scheduler.now + self._rng.uniform(*fault.freeze_range)
            else:
                self._process.kill()

    def _inject_process_faults(self):
        simulator, process, now = self._simulator, self._process, self._simulator.scheduler.now
        process.raise_if_dead()
        if simulator.should_inject("crash"):
            process.has_fault = True
            process.kill()
        elif process.role in simulator.profile.freezable_roles and simulator.should_inject("freeze"):
            process.has_fault, process.frozen_until = True, now + self._rng.choice(simulator.profile.freeze_seconds)
        elif simulator.should_inject("disconnect"):
            process.has_fault, process.disconnected_until = True, now + self._rng.choice([5, 100])
        process.block_thread(simulator.profile.latency_seconds * self._rng.random() ** 2)

    def _is_down(self):
        return self._simulator.scheduler.now < max(self._process.disconnected_until, self._simulator.blackout_until)

    def _simulate_request(self, error_class):
        self._inject_process_faults()
        if self._is_down() or self._simulator.should_inject("throttle"):
            raise error_class("down, or throttled")
