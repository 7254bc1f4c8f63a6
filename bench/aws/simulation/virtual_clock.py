"""Virtual time, which advances only by modelled durations, so that the results do not depend on the machine."""

import asyncio
import heapq
import math
import selectors
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any

from chalicelib.aws import clients


class VirtualRateLimiter:
    """A resource with a fixed capacity per second, allocated in time steps. Demand above the capacity is delayed."""

    def __init__(self, per_second: float, step_seconds: float = 0.1) -> None:
        self._per_second, self._step_seconds = per_second, step_seconds
        self._used_by_step: defaultdict[int, float] = defaultdict(float)
        self._next_free_step: dict[int, int] = {}

    def reserve_capacity(self, amount: float, start_time: float) -> float:
        """Reserve `amount` at or after `start_time`, and return the time at which all of it has been served."""
        step_capacity, step_index = self._per_second * self._step_seconds, math.floor(start_time / self._step_seconds)
        while True:
            step_index = self._find_free_step(step_index)
            if self._used_by_step[step_index] + amount <= step_capacity:
                self._used_by_step[step_index] += amount
                return max(
                    start_time, step_index * self._step_seconds + self._used_by_step[step_index] / self._per_second
                )
            amount -= step_capacity - self._used_by_step[step_index]
            self._next_free_step[step_index] = step_index + 1

    def _find_free_step(self, step_index: int) -> int:
        full_steps = []
        while step_index in self._next_free_step:
            full_steps.append(step_index)
            step_index = self._next_free_step[step_index]
        self._next_free_step.update(dict.fromkeys(full_steps, step_index))
        return step_index


class SimulatedProcess:
    """One Lambda invocation, whose threads share a fraction of one core and one thread pool for requests."""

    def __init__(self, cores: float) -> None:
        self._cores = min(cores, 1)  # A Python interpreter uses at most one core.
        self._cpu_limiter = VirtualRateLimiter(self._cores, step_seconds=0.01)
        self.thread_free_times = [0.0] * clients._THREAD_COUNT
        """A heap of the times at which the pool's threads become free."""

    def consume_cpu(self, cpu_seconds: float, start_time: float) -> float:
        return max(self._cpu_limiter.reserve_capacity(cpu_seconds, start_time), start_time + cpu_seconds / self._cores)


current_process: ContextVar[SimulatedProcess] = ContextVar("process")


class _TimeSkippingSelector(selectors.SelectSelector):
    time = 0.0

    def select(self, timeout: float | None = None) -> list:
        if timeout is None:
            raise RuntimeError("deadlock: every simulated process waits for another")
        self.time += timeout
        return []


class VirtualClock(asyncio.SelectorEventLoop):
    """An event loop that skips ahead to its next timer, and also serves as the engine's clock.

    A function submitted to an executor runs immediately with its own `thread_time`, and its result is delivered when
    the loop reaches that time.
    """

    def __init__(self, origin: datetime) -> None:
        self._skipping_selector, self.origin = _TimeSkippingSelector(), origin
        self.thread_time: float | None = None
        super().__init__(self._skipping_selector)

    def time(self) -> float:
        return self._skipping_selector.time

    def get_elapsed_seconds(self) -> float:
        return self.time() if self.thread_time is None else self.thread_time

    def now(self) -> datetime:
        return self.origin + timedelta(seconds=self.get_elapsed_seconds())

    async def sleep_until(self, instant: datetime) -> None:
        await asyncio.sleep(max((instant - self.now()).total_seconds(), 0) + 1e-6)

    def run_in_executor(self, executor: Any, function: Callable[..., Any], *arguments: Any) -> asyncio.Future:
        future, self.thread_time = self.create_future(), self.time()
        try:
            result = function(*arguments)
            self.call_at(self.thread_time, lambda: future.cancelled() or future.set_result(result))
        finally:
            self.thread_time = None
        return future

    def map_in_parallel(self, call: Callable[[Any], Any], arguments: Sequence[Any]) -> list[Any]:
        """Apply `call` to each of `arguments` in virtual time, as a replacement for the adapters' thread pool."""
        if len(arguments) == 1:
            return [call(arguments[0])]
        start_time = end_time = self.get_elapsed_seconds()
        free_times, results = current_process.get().thread_free_times, []
        for argument in arguments:
            self.thread_time = max(start_time, free_times[0])
            results.append(call(argument))
            heapq.heapreplace(free_times, self.thread_time)
            end_time = max(end_time, self.thread_time)
        self.thread_time = end_time
        return results
