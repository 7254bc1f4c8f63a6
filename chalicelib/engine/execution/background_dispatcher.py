"""Handles the queue messages that do not start runs.

Their work is also in the index, so the tick resends a message whose handler fails.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

from chalicelib.engine import messages
from chalicelib.engine.alerts.delivery_dispatcher import DeliveryDispatcher
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.backfills import advance_backfill
from chalicelib.engine.scheduling.tick import dispatch_shard_jobs
from chalicelib.engine.steps.state_machine import advance_run
from chalicelib.ports.errors import UnavailableError

log = logging.getLogger(__name__)

MAX_MESSAGE_WAIT = timedelta(seconds=10)
"""The longest time that a worker waits for the due time of a message that arrives early."""

_THREAD_COUNT = 8


class BackgroundDispatcher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._thread_pool = ThreadPoolExecutor(_THREAD_COUNT, "background")
        self._delivery_dispatcher = DeliveryDispatcher(runtime, MAX_MESSAGE_WAIT)
        self._running_tasks: dict[str, asyncio.Task[None]] = {}
        self._pending_ids: set[str] = set()

    def dispatch_message(self, message: messages.BackgroundMessage) -> None:
        match message:
            case messages.AdvanceRun(work_id):
                handler = partial(self._run_in_thread, advance_run, work_id)
            case messages.AdvanceBackfill(work_id):
                handler = partial(self._run_in_thread, advance_backfill, work_id)
            case messages.DispatchShard(shard):
                work_id = messages.build_shard_message_id(shard)
                handler = partial(self._run_in_thread, dispatch_shard_jobs, shard)
            case messages.SendDelivery(work_id):
                handler = partial(self._delivery_dispatcher.process_delivery, work_id)
        self._schedule_handler(work_id, handler)

    async def close(self, grace_seconds: float | None = None) -> None:
        """Wait for the running tasks. If `grace_seconds` is set, alert deliveries end within that time."""
        if grace_seconds is not None:
            self._delivery_dispatcher.stop(grace_seconds)
        await asyncio.gather(*self._running_tasks.values())
        self._delivery_dispatcher.close()
        self._thread_pool.shutdown()

    def _schedule_handler(self, work_id: str, handler: Callable[[], Awaitable[None]]) -> None:
        # A running handler may have read its state before the event that this message reports, so it must run again.
        self._pending_ids.add(work_id)
        if work_id not in self._running_tasks:
            self._running_tasks[work_id] = asyncio.create_task(self._run_handler(work_id, handler))

    async def _run_handler(self, work_id: str, handler: Callable[[], Awaitable[None]]) -> None:
        try:
            while work_id in self._pending_ids:
                self._pending_ids.remove(work_id)
                await handler()
        except UnavailableError as error:
            log.warning("Message %s is deferred to the next tick: %s", work_id, error)
        except Exception:
            log.exception("The handler of message %s failed; the tick will resend the message", work_id)
        finally:
            del self._running_tasks[work_id]

    async def _run_in_thread[T](self, handler: Callable[[Runtime, T], None], argument: T) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread_pool, handler, self._runtime, argument)
