"""Helpers for tests of jobs that run other jobs."""

from contextlib import contextmanager, suppress

from tests.support.fakes import SimulatedCrashError


def build_parallel_group(*names):
    return {"flowGroupTarget": {"steps": [[{"job": name} for name in names]]}}


@contextmanager
def crash_after_update(harness):
    """Simulate a crash after the job update is stored and before any dependent job is auto-paused."""
    harness.store.run_after_write('.update"', lambda: harness.crash_injector.schedule_crash(0))
    with suppress(SimulatedCrashError):
        yield
    assert harness.crash_injector.has_crashed
    harness.crash_injector.reset()
