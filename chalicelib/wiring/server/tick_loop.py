"""Runs the tick periodically in `slotwise serve`, as EventBridge does on AWS."""

import asyncio
import logging
import time
from datetime import timedelta

from chalicelib.engine.runtime import Runtime
from chalicelib.engine.scheduling.tick import execute_tick
from chalicelib.ports.errors import UnavailableError
from chalicelib.wiring.server.event_wait import wait_for_event

log = logging.getLogger(__name__)

_TICK_INTERVAL = 2.0
_MIN_TICK_DELAY_SECONDS = 0.2
_TICK_BUDGET = timedelta(seconds=12)
_CLAIM_LOOKAHEAD = timedelta(seconds=90)
"""Slots fall on whole minutes, so this lookahead claims them at second 30, between bursts."""


async def run_tick_loop(runtime: Runtime, stop: asyncio.Event) -> None:
    while not stop.is_set():
        start_time = time.monotonic()
        try:
            await asyncio.to_thread(execute_tick, runtime, _TICK_BUDGET, _CLAIM_LOOKAHEAD, claim_locally=True)
        except UnavailableError as error:
            log.warning("Tick failed because the store is unavailable: %s", error)
        except Exception:
            log.exception("Tick failed with an unexpected exception")
        await wait_for_event(stop, max(_TICK_INTERVAL - (time.monotonic() - start_time), _MIN_TICK_DELAY_SECONDS))
