"""Advances Slotwise's clock by BENCH_CLOCK_SHIFT seconds in every process that has this directory on PYTHONPATH."""

import os
from datetime import UTC, datetime, timedelta

from chalicelib.ports.clock import SystemClock

_CLOCK_OFFSET = timedelta(seconds=float(os.environ["BENCH_CLOCK_SHIFT"]))

SystemClock.now = lambda _: datetime.now(UTC) + _CLOCK_OFFSET
