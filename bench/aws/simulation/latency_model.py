"""Models the latency and cost of a request to AWS and of a call to a target."""

import asyncio
import random
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partial

from bench.aws.simulation import quotas
from bench.aws.simulation.virtual_clock import VirtualClock, VirtualRateLimiter, current_process
from chalicelib.ports.http import HttpRequest, HttpResponse, SendRequest


class SimulatedNetwork:
    def __init__(self, clock: VirtualClock) -> None:
        self.usage: Counter[str] = Counter()
        self._clock = clock
        self._rng = random.Random(0)

    def simulate_request(
        self,
        billed_units: Mapping[str, float],
        loads: Iterable[tuple[VirtualRateLimiter, float]] = (),
        item_count: int = 0,
    ) -> float:
        """Record `billed_units`, advance the thread's clock to the time of the response, and return that time."""
        self.usage.update(billed_units)
        cpu_seconds = quotas.CPU_PER_REQUEST + item_count * quotas.CPU_PER_ITEM_READ
        send_time = current_process.get().consume_cpu(cpu_seconds, self._clock.get_elapsed_seconds())
        service_time = max(
            (limiter.reserve_capacity(amount, send_time) for limiter, amount in loads), default=send_time
        )
        self._clock.thread_time = service_time + self._rng.uniform(*quotas.LATENCY_RANGE_SECONDS)
        return self._clock.thread_time


class SimulatedTarget:
    def __init__(self, clock: VirtualClock, reply: HttpResponse) -> None:
        self.calls: list[tuple[str, datetime]] = []
        """The run id and the send time of each call."""
        self._clock, self._reply = clock, reply

    def preconnect(self, destinations: object, lead_seconds: float) -> None:
        pass

    def prepare_request(self, request: HttpRequest) -> SendRequest:
        return partial(self._simulate_call, request)

    async def _simulate_call(self, request: HttpRequest) -> HttpResponse:
        now = self._clock.time()
        await asyncio.sleep(current_process.get().consume_cpu(quotas.CPU_PER_CALL, now) - now)
        self.calls.append((request.headers["Slotwise-Run-Id"], self._clock.now()))
        await asyncio.sleep(quotas.CALL_SECONDS)
        return self._reply

    async def close(self) -> None:
        pass
