"""The configuration from environment variables. Each field is read from `SLOTWISE_<NAME>`."""

from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.engine.runtime import Limits
lazy from chalicelib.local.system_resources import detect_memory_bytes

DEFAULT_MAX_CONCURRENT_SCRIPTS = 80
"""This leaves capacity beside some dozens of scripts that run for hours. That many supervisors use about 1 GB of RSS.

Most scripts wait on I/O, so the limit does not depend on the number of cores.
"""

_DATA_TASKS_PER_CORE = 2  # A data task spends part of its time waiting for its database.
_MEMORY_BYTES_PER_DATA_TASK = 1024**3
_MIN_DEFAULT_DATA_TASKS = 2  # One long task must not block all others.


class EngineConfig(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SLOTWISE_", env_ignore_empty=True)

    queue_timeout_seconds: int = Field(default=900, ge=1)
    dead_after_seconds: int = Field(default=60, ge=1)

    def build_limits(
        self, *, max_attempt_duration: timedelta, max_concurrent_calls: int, poll_interval: timedelta
    ) -> Limits:
        return Limits(
            queue_timeout=timedelta(seconds=self.queue_timeout_seconds),
            lease_duration=timedelta(seconds=self.dead_after_seconds),
            max_attempt_duration=max_attempt_duration,
            max_concurrent_calls=max_concurrent_calls,
            poll_interval=poll_interval,
        )


class LocalConfig(EngineConfig):
    """The engine's settings, plus those that apply only to the local backend."""

    max_concurrent_scripts: int = Field(default=DEFAULT_MAX_CONCURRENT_SCRIPTS, ge=1, le=10_000)
    max_concurrent_data_tasks: int | None = Field(default=None, ge=1, le=10_000)
    memory_mib: int | None = Field(default=None, ge=1)
    """The memory that sizes prefetching and the default number of data tasks. It is not enforced."""

    @property
    def memory_bytes(self) -> int:
        """`memory_mib` in bytes. If it is unset, the detected memory, so that a small container needs no setting."""
        return self.memory_mib * 1024**2 if self.memory_mib else detect_memory_bytes()

    def get_task_limits(self, *, core_count: int) -> dict[TaskPool, int]:
        resource_limit = min(core_count * _DATA_TASKS_PER_CORE, self.memory_bytes // _MEMORY_BYTES_PER_DATA_TASK)
        return {
            TaskPool.SCRIPTS: self.max_concurrent_scripts,
            TaskPool.DATA_TASKS: self.max_concurrent_data_tasks or max(resource_limit, _MIN_DEFAULT_DATA_TASKS),
        }


def _parse_list(value: str | list[str]) -> list[str]:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class DataConfig(BaseSettings):
    """The settings that the data Lambda needs."""

    model_config = SettingsConfigDict(env_prefix="SLOTWISE_", env_ignore_empty=True)

    bucket: str
    queue_url: str
    mail_from: str | None = None


class TaskConfig(DataConfig):
    stack: str
    data_queue_url: str
    cluster: str
    task_subnets: Annotated[list[str], NoDecode, BeforeValidator(_parse_list)]
    task_security_group: str
    task_public_ip: bool = True
    execution_role: str
    task_log_group: str
