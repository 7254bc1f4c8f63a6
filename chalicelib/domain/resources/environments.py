"""Defines the environments in which tasks run, and the CPU and memory sizes that Fargate accepts."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from chalicelib.domain.common.model import Model, Record
from chalicelib.domain.common.names import Description, NewName
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.resources.connections import RoleArn

_GIB = 1024
_MEMORY_SIZES_BY_CPU = {
    256: (512, 1024, 2048),
    512: range(1 * _GIB, 4 * _GIB + 1, _GIB),
    1024: range(2 * _GIB, 8 * _GIB + 1, _GIB),
    2048: range(4 * _GIB, 16 * _GIB + 1, _GIB),
    4096: range(8 * _GIB, 30 * _GIB + 1, _GIB),
    8192: range(16 * _GIB, 60 * _GIB + 1, 4 * _GIB),
    16384: range(32 * _GIB, 120 * _GIB + 1, 8 * _GIB),
}


class EnvironmentSpec(Model):
    name: NewName
    description: Description = ""
    image: Annotated[str, Field(min_length=1, max_length=512)] | None = Field(default=None, description="On AWS.")
    cpu: int = Field(default=256, ge=256, le=16384, description="On AWS: 1024 is one vCPU.")
    memory: int = Field(default=512, ge=512, le=122880, description="On AWS: MiB.")
    role_arn: RoleArn | None = Field(default=None, description="On AWS: the task's role.")
    os_user: Annotated[str, Field(min_length=1, max_length=32)] | None = Field(
        default=None, description="On one machine: the account that its processes run as."
    )


class Environment(Record):
    id: str
    spec: EnvironmentSpec
    secret_ids: dict[str, str] = Field(default_factory=dict)
    """The vault id of each secret, by variable name."""
    update_time: datetime
    revision: int = 1


def validate_task_size(cpu: int, memory: int) -> None:
    if (memory_sizes := _MEMORY_SIZES_BY_CPU.get(cpu)) is None:
        raise create_field_error(
            "cpu", cpu, f"is not a size that Fargate offers; use one of {', '.join(map(str, _MEMORY_SIZES_BY_CPU))}"
        )
    if memory not in memory_sizes:
        suggested_size = next((size for size in memory_sizes if size > memory), memory_sizes[-1])
        problem = (
            f"does not go with a cpu of {cpu}, "
            f"which takes {memory_sizes[0]} to {memory_sizes[-1]} in steps; try {suggested_size}"
        )
        raise create_field_error("memory", memory, problem)
