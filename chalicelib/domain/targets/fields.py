"""Fields that several kinds of target share."""

from typing import Annotated

from pydantic import Field

from chalicelib.domain.common.model import Model, validate_on_input
from chalicelib.domain.common.names import VARIABLE_NAME_PATTERN, Name, NewFolder, NewName
from chalicelib.domain.jobs import placeholders
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.targets.requirements import TargetContext

WORKER_ENGINE = "worker"
"""The engine that runs a task without an environment."""

MAX_CODE_LENGTH = 100_000


def reject_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("contains a NUL character; remove it")
    return text


def _validate_variable_name(name: str) -> str:
    if not VARIABLE_NAME_PATTERN.fullmatch(name):
        raise ValueError("is not a variable's name; use letters, digits and '_'")
    if name.startswith("SLOTWISE_"):
        raise ValueError("begins like the variables that Slotwise sets; use another name")
    return name


VariableName = Annotated[str, Field(max_length=128), validate_on_input(_validate_variable_name)]
Sql = Annotated[
    str, Field(min_length=1, max_length=MAX_CODE_LENGTH), validate_on_input(placeholders.validate_sql_placeholders)
]
Engine = Annotated[Name, Field(description="`worker`, or the name of an environment.")]


class Publish(Model):
    name: NewName
    folder: NewFolder | None = Field(default=None, description="The job's own by default.")

    def resolve_folder(self, context: TargetContext) -> str:
        return context.folder if self.folder is None else self.folder

    def get_required_permissions(self, context: TargetContext) -> set[RequiredPermission]:
        """Return `EDIT` on the destination folder, unless that is the job's own folder, where `RUN` on the job
        suffices.
        """
        return (
            set()
            if self.resolve_folder(context) == context.folder
            else {RequiredPermission(Permission.EDIT, self.resolve_folder(context))}
        )


def get_engine_permissions(*engines: str | None, is_basic: bool = False) -> set[RequiredPermission]:
    return {
        RequiredPermission(Permission.USE, engine, is_basic) for engine in engines if engine and engine != WORKER_ENGINE
    }


def get_read_permissions(datasources: list[str]) -> set[RequiredPermission]:
    return {RequiredPermission(Permission.VIEW, name, is_datasource=True) for name in datasources}
