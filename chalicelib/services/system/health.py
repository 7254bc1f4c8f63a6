"""Reports whether the store responds, and the age of the last tick."""

from typing import Literal

from pydantic import Field

from chalicelib.domain.common.model import Model
from chalicelib.engine.runtime import Runtime
from chalicelib.store import keys


class HealthView(Model):
    status: Literal["ok"] = "ok"
    last_tick_age_seconds: float | None = Field(description="Null before the first tick. Above 180, slots are missed.")


def get_health(runtime: Runtime) -> HealthView:
    heartbeat = runtime.repository.get(keys.HEARTBEAT)
    return HealthView(
        last_tick_age_seconds=heartbeat and round(max((runtime.clock.now() - heartbeat.time).total_seconds(), 0), 1)
    )
