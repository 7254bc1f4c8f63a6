"""Simulates one installation: ticks, workers and users run the real engine, and one seed determines every choice."""

import asyncio
import itertools
import logging
import random
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from dataclasses import MISSING, fields, replace
from datetime import timedelta
from functools import partial
from itertools import batched
from unittest.mock import patch

from chalicelib.domain.common import ids
from chalicelib.engine.execution.worker import Worker
from chalicelib.engine.runtime import Limits, Runtime
from chalicelib.engine.scheduling.tick import execute_tick
from chalicelib.ports.errors import UnavailableError
from chalicelib.store import index_partitions
from chalicelib.store.repository import FULL_RANGE, Repository
from tests.simulation.event_scheduler import EventLoopProcess, EventScheduler
from tests.simulation.fault_injection import FaultInjectingPorts
from tests.simulation.memory_store import MemoryStore
from tests.simulation.workload import RandomWorkload
from tests.support.fakes import SimulatedCrashError

_REQUEST_TIMEOUT_SECONDS = 29
"""API Gateway's request timeout, on which the second pass of a time zone migration relies."""

_MAX_DRAIN_MINUTES = 90


class _NullMetrics:
    def __getattr__(self, _):
        return lambda *_, **__: None


class Simulator:
    def __init__(self, profile, seed):
        self.profile, self.rng = profile, random.Random(seed)
        self.scheduler = EventScheduler()
        self.store = MemoryStore(lambda: self.scheduler.now, lambda: profile.index_lag_seconds * self.rng.random() ** 4)
        self.workload = RandomWorkload(self)
        self.calls, self.blackouts, self.fault_counts = [], [], Counter()
        self.blackout_until = self._outage_until = 0.0
        self._fault_settings, self._active_processes, self._worker_inboxes = {}, set(), []
        self._token_rng = random.Random(f"tokens {seed}")
        limits = Limits(
            *(timedelta(seconds=seconds) for seconds in (900, profile.lease_seconds, 840)),
            1000,
            timedelta(seconds=30),
            new_job_lookahead=profile.new_job_lookahead,
        )
        required_fields = (field.name for field in fields(Runtime) if field.default is field.default_factory is MISSING)
        self._runtime = Runtime(**dict.fromkeys(required_fields) | {"limits": limits, "metrics": _NullMetrics()})

    def run_to_completion(self):
        with self._patch_ids_and_logging():
            self._run_as_administrator(self.workload.create_users_and_jobs)
            self._fault_settings = vars(self.profile)
            for _ in range(self.profile.duration_minutes):
                self._schedule_requests_and_outages()
                self._simulate_minute()
            self._fault_settings = {}
            for _ in range(2):  # Wait until the last requests have ended according to every clock.
                self._simulate_minute()
            self._run_as_administrator(self.workload.pause_all_jobs)
            for _ in range(_MAX_DRAIN_MINUTES):
                self._simulate_minute()
                if (
                    not any(self.store.query_index([index_partitions.STARTING, index_partitions.WAITING], FULL_RANGE))
                    and not self._active_processes
                ):
                    break
            self._outage_until = float("inf")
            for process in self._active_processes:
                process.kill()
            self.scheduler.run_until(self.scheduler.now + 1000)
        return self

    def should_inject(self, fault):
        if is_injected := self.rng.random() < self._fault_settings.get(f"{fault}_rate", 0):
            self.fault_counts[fault] += 1
        return is_injected

    def select_targeted_fault(self, injection_point):
        for fault in self._fault_settings.get("targeted_faults", ()):
            if fault.injection_point == injection_point and self.rng.random() < fault.probability:
                self.fault_counts["freeze" if fault.freeze_range else "crash"] += 1
                return fault
        return None

    def enqueue_messages(self, messages, now):
        by_delay = defaultdict(list)
        for queued in sorted(messages):
            delay = int((queued.due_time - now).total_seconds()) - self.profile.lead_seconds
            by_delay[min(max(delay, 0), 900)].append(queued.id)
        for delay, message_ids in by_delay.items():
            for message in batched(message_ids, self.profile.batch_size):
                lost, duplicated, late = [], [0, self.rng.random()], [self.rng.uniform(0, 300)]
                for lateness in (
                    self.rng.choice([lost, duplicated, duplicated, late]) if self.should_inject("bad_message") else [0]
                ):
                    self.scheduler.schedule_event(
                        self.scheduler.now + delay + lateness + 0.01, partial(self._deliver_message, message)
                    )

    def _schedule_requests_and_outages(self):
        rng, now = self.rng, self.scheduler.now
        spawn_request = partial(
            self._spawn_process, "request", _wrap_in_thread(self.workload.send_random_request), _REQUEST_TIMEOUT_SECONDS
        )
        for _ in range(int(self.profile.actions_per_minute + rng.random())):
            # Most races occur near a slot, so half of the requests are sent near the full minute.
            offset_seconds = rng.choice([rng.uniform(0, 60), rng.gauss(60, 3)])
            self.scheduler.schedule_event(now + offset_seconds, spawn_request)
        if self.should_inject("outage") and self._outage_until < now:
            self._outage_until = now + rng.choice([100, 250, 400, 700])
        if self.should_inject("blackout"):
            self.scheduler.schedule_event(
                now + rng.choice([rng.uniform(0, 60), rng.uniform(0, 1)]), self._start_blackout
            )

    def _start_blackout(self):
        self.blackout_until = max(self.blackout_until, self.scheduler.now + self.rng.choice([1, 2, 2, 30, 100]))
        self.blackouts.append((self.scheduler.now, self.blackout_until))

    def _simulate_minute(self):
        def start_tick():
            is_skipped = self.profile.lost_tick_rate and self.should_inject("lost_tick")
            if self.scheduler.now >= self._outage_until and not is_skipped:
                self._spawn_process("tick", _wrap_in_thread(self._run_tick))

        offset_seconds = 0
        for index in range(self.profile.ticks_per_minute):
            is_concurrent = index and self.rng.random() < 0.4
            offset_seconds = (
                offset_seconds + self.rng.uniform(0, self.profile.latency_seconds)
                if is_concurrent
                else self.rng.uniform(0, 55)
            )
            self.scheduler.schedule_event(self.scheduler.now + offset_seconds, start_tick)
        self.scheduler.run_until(self.scheduler.now + 60)

    def _run_tick(self, runtime):
        time_budget = timedelta(seconds=self.profile.tick_budget_seconds)
        execute_tick(runtime, time_budget, self.profile.claim_lookahead, claim_locally=self.profile.claim_locally)

    def _deliver_message(self, message):
        """Deliver `message` to a running worker, a new long-lived worker, or a Lambda that may have little time
        left.
        """
        if self.scheduler.now < self._outage_until:
            self.scheduler.schedule_event(
                self._outage_until + self.rng.uniform(0, 30), partial(self._deliver_message, message)
            )
        elif self._worker_inboxes and self.rng.random() < 0.5:
            self.rng.choice(self._worker_inboxes)(message)
        else:
            lifetime = self.rng.choice([None, None, None, None, 900, 900, 900, 20])
            self._spawn_process("worker", partial(self._run_worker, message, lifetime), lifetime)

    async def _run_worker(self, first_message, lifetime, runtime):
        deadline = lifetime and runtime.clock.now() + timedelta(seconds=lifetime)
        async with Worker.open(runtime, deadline=deadline) as worker:
            message_tasks = []

            def accept_message(message):
                message_tasks.append(runtime.clock.create_task(self._process_message(worker, message)))

            accept_message(first_message)
            if not lifetime:
                self._worker_inboxes.append(accept_message)
                await asyncio.sleep(self.rng.choice([3, 3, 15]))
                self._worker_inboxes.remove(accept_message)
            await asyncio.gather(*message_tasks)

    async def _process_message(self, worker, message):
        retry_ids = message
        with suppress(SimulatedCrashError):
            retry_ids = await worker.process_messages(message)
        if retry_ids:
            self.scheduler.schedule_event(
                self.scheduler.now + self.rng.choice([10, 60]), partial(self._deliver_message, message)
            )

    def _spawn_process(self, role, main, lifetime=None):
        skew_factor = self.rng.choice([-1, 1]) if self.profile.has_extreme_skew else self.rng.uniform(-1, 1)
        process = EventLoopProcess(self.scheduler, role, skew_factor * self.profile.skew_seconds)
        ports = FaultInjectingPorts(self, process)

        async def run_process():
            try:
                await main(
                    replace(self._runtime, repository=Repository(ports), queue=ports, http_client=ports, clock=process)
                )
            except SimulatedCrashError, UnavailableError:
                pass
            except Exception:
                logging.getLogger("chalicelib").exception("A simulated process raised an unexpected exception")
            finally:
                self._active_processes.remove(process)

        self._active_processes.add(process)
        process.main = process.create_task(run_process())
        if lifetime:
            self.scheduler.schedule_event(self.scheduler.now + lifetime, process.kill)

    def _run_as_administrator(self, action):
        """Run `action` without latency or skew once the store is available, then advance to the next full minute."""
        self.scheduler.run_until(self.scheduler.now + 5)
        while self.scheduler.now < self.blackout_until:
            self.scheduler.run_until(self.blackout_until)
        profile, self.profile = self.profile, replace(self.profile, latency_seconds=0, skew_seconds=0)
        self._spawn_process("administrator", _wrap_in_thread(action))
        self.scheduler.run_until(self.scheduler.now)
        self.profile = profile
        self.scheduler.run_until(self.scheduler.now // 60 * 60 + 60)

    @contextmanager
    def _patch_ids_and_logging(self):
        """Derive ids from the seed, and record as an error every exception that the engine logs and suppresses."""

        def record_error(record):
            if record.exc_info or "malformed" in record.msg:
                self.scheduler.errors.append(logging.Formatter().format(record))

        with (
            patch("secrets.token_hex", lambda size: self._token_rng.randbytes(size).hex()),
            patch.object(ids, "_sequence", itertools.count()),
            patch.object(logging.Logger, "handle", staticmethod(record_error)),
        ):
            yield


def _wrap_in_thread(function):
    return partial(asyncio.to_thread, function)
