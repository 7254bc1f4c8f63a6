"""A discrete-event scheduler and the processes that it interleaves.

Each process is an event loop whose threads are greenlets.
"""

import asyncio
import heapq
import itertools
from datetime import UTC, datetime, timedelta

from greenlet import getcurrent, greenlet

from tests.support.fakes import SimulatedCrashError

START_TIME = datetime(2030, 1, 7, 9, tzinfo=UTC)


def to_simulated_time(text):
    """Convert the RFC 3339 timestamp `text` to simulated time, in seconds since `START_TIME`."""
    return (datetime.fromisoformat(text) - START_TIME).total_seconds()


class EventScheduler:
    def __init__(self):
        self.now = 0.0
        self.errors = []
        self._events, self._sequence = [], itertools.count()

    def schedule_event(self, time, action, process=None):
        heapq.heappush(self._events, (max(time, self.now), next(self._sequence), process, action))

    def run_until(self, end_time):
        try:
            while self._events and self._events[0][0] <= end_time:
                self.now, _, process, action = heapq.heappop(self._events)
                if process and process.frozen_until > self.now:
                    self.schedule_event(process.frozen_until, action, process)
                else:
                    asyncio._set_running_loop(process)
                    action()
        finally:
            asyncio._set_running_loop(None)
        self.now = end_time


class EventLoopProcess(asyncio.AbstractEventLoop):
    """A process's event loop and clock.

    A killed process keeps running to unwind its stack, but every port call raises.
    """

    def __init__(self, scheduler, role, skew_seconds):
        self.scheduler, self.role, self.skew_seconds = scheduler, role, skew_seconds
        self.death_time = None
        self.frozen_until = self.disconnected_until = 0.0
        self.has_fault = False
        """True once a fault was injected into this process, which permits it to lose attempts."""

    def __repr__(self):
        return f"<{self.role}, {self.skew_seconds:+.1f} s>"

    def now(self):
        return START_TIME + timedelta(seconds=self.scheduler.now + self.skew_seconds)

    async def sleep_until(self, instant):
        while (remaining_seconds := (instant - self.now()).total_seconds()) > 0:
            await asyncio.sleep(max(remaining_seconds, 0.001))

    def kill(self):
        self.death_time = self.death_time or self.scheduler.now

    def raise_if_dead(self):
        if self.death_time:
            raise SimulatedCrashError

    def block_thread(self, duration_seconds):
        """Suspend the current thread for `duration_seconds` while other threads and processes run."""
        thread = getcurrent()
        self.scheduler.schedule_event(self.scheduler.now + duration_seconds, thread.switch, self)
        thread.parent.switch()
        self.raise_if_dead()

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()

        def run_thread():
            try:
                outcome = future.set_result, function(*arguments)
            except (Exception, SimulatedCrashError) as error:
                outcome = future.set_exception, error
            if not future.cancelled():
                outcome[0](outcome[1])

        self.call_soon(lambda: greenlet(run_thread).switch())
        return future

    def time(self):
        return self.scheduler.now

    def call_soon(self, callback, *arguments, context=None):
        return self.call_at(self.scheduler.now, callback, *arguments, context=context)

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.scheduler.now + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = asyncio.Handle(callback, arguments, self, context)
        self.scheduler.schedule_event(when, lambda: handle.cancelled() or handle._run(), self)
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        return asyncio.Task(coroutine, loop=self, **options)

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        if not self.death_time:
            self.scheduler.errors.append(f"{context['message']}: {context.get('exception')!r}")
