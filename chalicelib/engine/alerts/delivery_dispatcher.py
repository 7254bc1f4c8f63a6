"""Runs one worker's alert deliveries, with separate capacity for each destination."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial
from weakref import WeakValueDictionary

from chalicelib.domain.alerts.deliveries import Delivery, DeliveryState
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.engine.alerts.delivery import call_webhook, prepare_delivery, record_attempt, start_attempt
from chalicelib.engine.alerts.mail_delivery import send_alert_mail
from chalicelib.engine.runtime import Runtime
from chalicelib.store import keys

MAX_CONCURRENCY_PER_DESTINATION = 4

_STORE_THREAD_COUNT = 4

_MAIL_TIMEOUT_SECONDS = 90
"""The timeout of a whole attempt, since the SMTP client limits only each reply. It is shorter than the lease."""

_QUEUE_TIMEOUT_SECONDS = 60
"""Bounds how long a backlog occupies a Lambda invocation. The tick resends the deliveries that waited longer."""

_SLOW_FAILURE_THRESHOLD = timedelta(seconds=10)

_MAX_SHUTDOWN_SECONDS = 20
"""An attempt that is abandoned after this time is repeated when its lease ends."""

_MAIL_TIMED_OUT = AttemptResult.from_failure(
    ReasonCode.MAIL_FAILED, f"The mail was not accepted within {_MAIL_TIMEOUT_SECONDS} s.", is_retryable=True
)


class _Destination:
    def __init__(self) -> None:
        self.semaphore = asyncio.Semaphore(MAX_CONCURRENCY_PER_DESTINATION)
        self.slow_failure: AttemptResult | None = None
        """The latest result, if it was a retryable failure that took at least `_SLOW_FAILURE_THRESHOLD`."""


class DeliveryDispatcher:
    def __init__(self, runtime: Runtime, max_wait: timedelta) -> None:
        """Create a dispatcher that leaves a delivery due more than `max_wait` from now to its next message."""
        self._runtime = runtime
        self._max_wait = max_wait
        # The loop's default executor runs the tick and the queue reads, which must not wait behind deliveries.
        self._store_executor = ThreadPoolExecutor(_STORE_THREAD_COUNT, "delivery")
        self._destinations = WeakValueDictionary[Hashable, _Destination]()
        self._shutdown_timeouts: set[asyncio.Timeout] = set()
        self._is_stopping = False

    async def process_delivery(self, delivery_id: str) -> None:
        """Make one attempt of `delivery_id` if an attempt is due."""
        if self._is_stopping:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                self._shutdown_timeouts.add(timeout)
                try:
                    if delivery := await self._prepare_when_due(delivery_id):
                        await self._attempt_delivery(delivery)
                finally:
                    self._shutdown_timeouts.discard(timeout)

    def stop(self, grace_seconds: float) -> None:
        """Start no further attempt, and abandon attempts that are still running after `grace_seconds`."""
        self._is_stopping = True
        deadline = asyncio.get_running_loop().time() + min(grace_seconds, _MAX_SHUTDOWN_SECONDS)
        while self._shutdown_timeouts:
            self._shutdown_timeouts.pop().reschedule(deadline)

    def close(self) -> None:
        self._store_executor.shutdown(cancel_futures=True)

    async def _prepare_when_due(self, delivery_id: str) -> Delivery | None:
        delivery = await self._call_store(self._runtime.repository.get, keys.build_delivery_key(delivery_id))
        if not delivery or delivery.state is not DeliveryState.PENDING:
            return None
        if delivery.due_time - self._runtime.clock.now() > self._max_wait:
            return None
        await self._runtime.clock.sleep_until(delivery.due_time)
        # A separate limit for each recipient list prevents a burst for one list from filling the executor's queue.
        recipients = self._get_destination((delivery.webhook, delivery.connection, tuple(delivery.to)))
        async with recipients.semaphore:
            return None if self._is_stopping else await self._call_store(prepare_delivery, self._runtime, delivery_id)

    async def _attempt_delivery(self, delivery: Delivery) -> None:
        destination = self._get_destination((delivery.webhook, delivery.connection))
        earlier_failure = destination.slow_failure
        await asyncio.wait_for(destination.semaphore.acquire(), _QUEUE_TIMEOUT_SECONDS)
        try:
            # The deliveries that waited behind a timeout fail with it, and back off instead of timing out one by one.
            shared_failure = destination.slow_failure if destination.slow_failure is not earlier_failure else None
            leased_delivery = (
                None if self._is_stopping else await self._call_store(start_attempt, self._runtime, delivery)
            )
            if leased_delivery:
                leased_delivery, result = (
                    (leased_delivery, shared_failure)
                    if shared_failure
                    else await self._send_delivery(leased_delivery, destination)
                )
                await self._call_store(record_attempt, self._runtime, leased_delivery, result)
        finally:
            destination.semaphore.release()

    async def _send_delivery(self, delivery: Delivery, destination: _Destination) -> tuple[Delivery, AttemptResult]:
        start_time = self._runtime.clock.now()
        if delivery.webhook:
            webhook = await self._call_store(
                self._runtime.repository.get, keys.WEBHOOKS.build_name_key(delivery.webhook)
            )
            result = await call_webhook(self._runtime.clock, self._runtime.http_client, delivery, webhook)
        else:
            mail_future = _run_in_daemon_thread(partial(send_alert_mail, self._runtime, delivery))
            try:
                delivery, result = await asyncio.wait_for(mail_future, _MAIL_TIMEOUT_SECONDS)
            except TimeoutError:
                result = _MAIL_TIMED_OUT
        is_slow = self._runtime.clock.now() - start_time >= _SLOW_FAILURE_THRESHOLD
        destination.slow_failure = _build_shared_failure(result) if is_slow and result.is_retryable else None
        return delivery, result

    def _get_destination(self, key: Hashable) -> _Destination:
        return self._destinations.setdefault(key, _Destination())

    async def _call_store[*Arguments, T](self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._store_executor, function, *arguments)


def _build_shared_failure(result: AttemptResult) -> AttemptResult:
    """Return a failure with the code of `result` but not its message, which may name another job's recipients."""
    code = result.reason.code if result.reason else ReasonCode.TIMEOUT
    return AttemptResult.from_failure(
        code, "It was not sent, because its destination did not answer in time.", is_retryable=True
    )


def _run_in_daemon_thread[T](function: Callable[[], T]) -> asyncio.Future[T]:
    """Run `function` in a daemon thread.

    The interpreter joins every executor's threads at exit, so a thread that is blocked in SMTP would delay shutdown.
    """
    future = Future[T]()

    def run_function() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run_function, name="alert-mail", daemon=True).start()
    return asyncio.wrap_future(future)
