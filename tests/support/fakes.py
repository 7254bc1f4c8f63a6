"""A fake clock and HTTP target for scenarios, and port wrappers that inject faults."""

import asyncio
from collections import deque
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from inspect import isawaitable

from chalicelib.ports.http import HttpResponse
from chalicelib.ports.queue import QueueUnavailableError
from chalicelib.ports.store import Store, StoreUnavailableError, WriteOutcome


class FakeClock:
    def __init__(self, now):
        self.time = now

    def now(self):
        return self.time

    def advance(self, **duration):
        self.time += timedelta(**duration)

    async def sleep_until(self, instant):
        self.time = max(self.time, instant)


class SimulatedCrashError(BaseException):
    """Simulates the death of the process. No product code catches this exception."""


class CrashInjector:
    """Counts calls on all ports. After the scheduled crash, every call raises `SimulatedCrashError` until `reset`."""

    def __init__(self):
        self.remaining_call_count = None
        self.has_crashed = False

    def schedule_crash(self, call_count):
        self.remaining_call_count = call_count

    def count_call(self):
        if self.remaining_call_count is not None:
            self.has_crashed, self.remaining_call_count = (
                self.has_crashed or self.remaining_call_count == 0,
                self.remaining_call_count - 1,
            )
        if self.has_crashed:
            raise SimulatedCrashError

    def reset(self):
        self.remaining_call_count, self.has_crashed = None, False


class FakeTarget:
    """A fake HTTP client that records requests.

    It responds 200 unless `enqueue_responses` has queued another response.
    """

    def __init__(self, clock, crash_injector):
        self.requests = []
        self.call_times = []
        self.default_response = HttpResponse(200, b"ok")
        self._responses = deque()
        self._clock, self._crash_injector = clock, crash_injector

    def enqueue_responses(self, *responses):
        """Queue `responses`: each a status, an `HttpResponse`, an exception, or a sync or async function that maps the
        request to such a value.
        """
        self._responses.extend(responses)

    @property
    def call_count(self):
        return len(self.requests)

    def get_header_values(self, name):
        return [request.headers.get(name) for request in self.requests]

    @property
    def slots(self):
        """The scheduled time of each call, formatted as "09:00"."""
        return [time[11:16] for time in self.get_header_values("Slotwise-Scheduled-Time")]

    @property
    def attempts(self):
        return list(
            zip(self.get_header_values("Slotwise-Run-Id"), self.get_header_values("Slotwise-Attempt"), strict=True)
        )

    def preconnect(self, destinations, lead_seconds):
        pass

    def prepare_request(self, request):
        return partial(self._handle_request, request)

    async def _handle_request(self, request):
        self._crash_injector.count_call()
        request = request._replace(headers=request.headers | request.sign_request())
        self.requests.append(request)
        self.call_times.append(self._clock.now())
        response = self._responses.popleft() if self._responses else self.default_response
        if callable(response):
            response = response(request)
            response = await response if isawaitable(response) else response
        if isinstance(response, BaseException):
            raise response
        return HttpResponse(response) if isinstance(response, int) else response

    async def close(self):
        pass


async def wait_until_async(condition):
    """Poll `condition` for up to 20 s, so that a target can delay its response while the worker's timers run."""
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


class FaultyStore(Store):
    def __init__(self, store, crash_injector):
        self.is_down = False
        self._store, self._crash_injector = store, crash_injector
        self._hooks = []
        self._dropped_response_patterns = []
        self._failure_patterns = []
        self._frozen_index = None

    def run_before_write(self, substring, action):
        """Call `action` once, just before the next write whose body or key contains `substring`."""
        self._hooks.append(("before", substring, action))

    def run_before_read(self, substring, action):
        self._hooks.append(("read", substring, action))

    def run_after_write(self, substring, action):
        self._hooks.append(("after", substring, action))

    def drop_response(self, substring):
        self._dropped_response_patterns.append(substring)

    def fail_writes(self, substring, failure_count=100):
        self._failure_patterns += [substring] * failure_count

    @contextmanager
    def freeze_index(self, partitions, key_range):
        """Serve index queries from a snapshot of `partitions` that is taken on entering the context."""
        self._frozen_index = {
            partition: list(self._store.query_index([partition], key_range)) for partition in partitions
        }
        try:
            yield
        finally:
            self._frozen_index = None

    def read(self, keys):
        if self._hooks:
            self._call_hooks("read", repr(keys))
        self._inject_faults()
        return self._store.read(keys)

    def query(self, partitions, key_range):
        self._inject_faults()
        return self._store.query(partitions, key_range)

    def find_search_texts(self, partitions, search_filter):
        self._inject_faults()
        return self._store.find_search_texts(partitions, search_filter)

    def query_index(self, partitions, key_range):
        self._inject_faults()
        if self._frozen_index is None:
            return self._store.query_index(partitions, key_range)
        entries = (entry for partition in partitions for entry in self._frozen_index.get(partition, ()))
        return iter(
            sorted(
                (entry for entry in entries if key_range.low <= entry.sort_key <= key_range.high),
                reverse=key_range.descending,
            )
        )

    def purge_expired(self, now):
        self._inject_faults()
        self._store.purge_expired(now)

    def write(self, transactions):
        text = repr(transactions)
        self._call_hooks("before", text)
        self._crash_injector.count_call()
        if self.is_down:
            return [WriteOutcome.UNKNOWN] * len(transactions)
        if failure := next((pattern for pattern in self._failure_patterns if pattern in text), None):
            self._failure_patterns.remove(failure)
            return [WriteOutcome.UNKNOWN] * len(transactions)
        outcomes = self._store.write(transactions)
        self._call_hooks("after", text)
        if dropped_pattern := next((pattern for pattern in self._dropped_response_patterns if pattern in text), None):
            self._dropped_response_patterns.remove(dropped_pattern)
            return [WriteOutcome.UNKNOWN] * len(transactions)
        return outcomes

    def _inject_faults(self):
        self._crash_injector.count_call()
        if self.is_down:
            raise StoreUnavailableError("the store is down")

    def _call_hooks(self, phase, text):
        if hook := next((hook for hook in self._hooks if hook[0] == phase and hook[1] in text), None):
            self._hooks.remove(hook)
            hook[2]()


class FaultyQueue:
    def __init__(self, send, crash_injector):
        self.is_down = False
        self.sent_messages = []
        self._send, self._crash_injector = send, crash_injector
        self._pending_drop_count = 0

    def drop_next_send(self, send_count=1):
        self._pending_drop_count += send_count

    def send(self, messages, now):
        self._crash_injector.count_call()
        if self.is_down:
            raise QueueUnavailableError("the queue is down")
        self.sent_messages += messages
        if self._pending_drop_count:
            self._pending_drop_count -= 1
        else:
            self._send(messages, now)


class FaultyTaskRunner:
    """Records launched tasks. A crash can be injected before a launch, or between the launch and its return."""

    def __init__(self, tasks, crash_injector):
        self.launched = {}
        """The `(task, handle)` pairs by task id."""
        self.delegate, self._crash_injector = tasks, crash_injector

    def launch_task(self, task):
        self._crash_injector.count_call()
        handle = self.delegate.launch_task(task)
        self.launched[task.id] = task, handle
        self._crash_injector.count_call()
        return handle

    def __getattr__(self, name):
        def forward_call(*arguments):
            self._crash_injector.count_call()
            return getattr(self.delegate, name)(*arguments)

        return forward_call
