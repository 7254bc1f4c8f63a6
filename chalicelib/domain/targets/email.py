"""The target that sends a mail with datasources attached."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from chalicelib.domain.common.model import validate_on_input
from chalicelib.domain.common.names import Email, Name
from chalicelib.domain.jobs import placeholders
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.targets.base import Target
from chalicelib.domain.targets.fields import get_read_permissions
from chalicelib.domain.targets.requirements import TargetContext, TargetRequirements


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_ONE_OR_MORE = BeforeValidator(_wrap_in_list)


class EmailTarget(Target):
    kind = "email"
    has_steps = True
    task_pool = TaskPool.DATA_TASKS
    sends_mail = True
    reducible_fields = frozenset({"to", "cc", "attach"})

    to: Annotated[list[Email], _ONE_OR_MORE] = Field(default=[], max_length=25)
    cc: Annotated[list[Email], _ONE_OR_MORE] = Field(default=[], max_length=25)
    subject: Annotated[str, Field(min_length=1, max_length=256), validate_on_input(placeholders.validate_placeholders)]
    text: Annotated[str, Field(max_length=100_000), validate_on_input(placeholders.validate_placeholders)] = ""
    attach: Annotated[list[Name], _ONE_OR_MORE] = Field(
        default=[], max_length=10, description="Datasources, each sent as a CSV file."
    )
    connection: Name | None = Field(default=None, description="SMTP. Null is the installation's sender.")

    def get_requirements(self, context: TargetContext) -> TargetRequirements:
        permissions = get_read_permissions(self.attach) | (
            {RequiredPermission(Permission.CONNECT, self.connection)} if self.connection else set()
        )
        missing_work = None if self.to else "a recipient in `to`"
        return TargetRequirements(
            frozenset(permissions), recipients=frozenset(self.to + self.cc), missing_work=missing_work
        )

    def validate_target(self, resources: ResourceSet, field: str) -> None:
        if self.connection:
            resources.require_connection(self.connection, "smtp", field=f"{field}.connection")
        for index, name in enumerate(self.attach):
            resources.require_datasource(name, field=f"{field}.attach.{index}")
