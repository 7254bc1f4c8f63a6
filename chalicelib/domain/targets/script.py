"""The target that runs code or a command in an environment."""

from typing import Annotated, Literal

from pydantic import Field

from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.model import validate_on_input
from chalicelib.domain.common.names import Name
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.jobs import placeholders
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.targets.base import Target
from chalicelib.domain.targets.fields import MAX_CODE_LENGTH, VariableName, reject_nul
from chalicelib.domain.targets.requirements import TargetContext, TargetRequirements

_ScriptText = Annotated[str, Field(max_length=MAX_CODE_LENGTH), validate_on_input(reject_nul)]
_VariableValue = Annotated[
    str, Field(max_length=16384), validate_on_input(reject_nul), validate_on_input(placeholders.validate_placeholders)
]


class ScriptTarget(Target):
    kind = "script"
    has_steps = True
    task_pool = TaskPool.SCRIPTS
    is_script = True

    environment: Name
    language: Literal["python", "r", "shell"] | None = None
    code: _ScriptText | None = None
    command: Annotated[list[_ScriptText], Field(max_length=256)] | _ScriptText | None = Field(
        default=None, description="A program and its arguments, or one line for the shell."
    )
    env: dict[VariableName, _VariableValue] = Field(default={}, max_length=100)
    use_account_home: bool = Field(
        default=False, description="`HOME` and the working directory are the account's home, not a temporary directory."
    )
    wait_for_background: bool = Field(
        default=False,
        description="The attempt waits for the script's background processes instead of terminating them.",
    )

    def get_requirements(self, context: TargetContext) -> TargetRequirements:
        is_empty = not (self.command or (self.code or "").strip())
        permissions = frozenset({RequiredPermission(Permission.USE, self.environment, is_basic=True)})
        return TargetRequirements(permissions, missing_work="`code` or a `command`" if is_empty else None)

    def is_bound_to_worker(self, context: TargetContext) -> bool:
        return False

    def validate_target(self, resources: ResourceSet, field: str) -> None:
        resources.require_environment(self.environment, field=f"{field}.environment")
        if self.command and (self.code or self.language):
            raise create_field_error(
                f"{field}.command", self.command, "cannot go with `language` and `code`; send one or the other"
            )
        if self.code and not self.language:
            raise ValidationError(
                FieldViolation(f"{field}.language", "is required with `code`; use 'python', 'r' or 'shell'")
            )
