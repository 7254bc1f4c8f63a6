"""The models of a plan: its options, steps and problems."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from chalicelib.domain.common.errors import FieldViolation, RequestError, ValidationError
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.model import Model
from chalicelib.domain.manifests.managed_resources import ResourceKind
from chalicelib.domain.manifests.variables import UnsetVariableError
from chalicelib.services.jobs.views import AutoPauseView

FileId = Annotated[str, Field(min_length=1, max_length=1024)]
StepAction = Literal["create", "change", "delete"]


class ApplyOptions(Model):
    """The options shared by a plan and by each request that applies it."""

    file_id: FileId | None = Field(default=None, description="Owns what is created. A file's own `id` wins.")
    variables: dict[str, str] = Field(default={}, description="The values of secrets, by the name of the variable.")
    take_over: bool = Field(default=False, description="Become the author of schedules that would switch off.")
    create_only: bool = Field(default=False, description="Leave the jobs that exist as they are.")


class PlanStep(Model):
    kind: ResourceKind
    name: str
    action: StepAction
    line: int | None = None
    fields: list[str] = Field(default_factory=list, description="Those that change.")
    switches_off: list[AutoPauseView] = Field(default_factory=list)
    takes_over: list[AutoPauseView] = Field(
        default_factory=list, description="These stay as they are, with you as the author."
    )
    notes: list[str] = Field(default_factory=list)
    body: Document | None = Field(default=None, description="The entry, to be sent back as it is.")
    revision: int | None = Field(default=None, description="That of the resource before this step. Send it back.")
    fingerprint: str | None = Field(
        default=None, description="Identifies the resource and the other schedules that the step affects. Send it back."
    )


class ManifestProblem(Model):
    line: int | None
    entry: str | None = Field(default=None, description="As in `job 'nightly'`.")
    field: str | None = None
    message: str
    variable: str | None = Field(default=None, description="Sending this variable fixes it.")


def build_problems(error: RequestError, kind: ResourceKind, name: str, line: int | None) -> Iterator[ManifestProblem]:
    for violation in error.violations if isinstance(error, ValidationError) else [FieldViolation("", str(error))]:
        yield ManifestProblem(
            line=line,
            entry=f"{kind} {name[:128]!r}" if name and kind != "settings" else kind,
            field=violation.field or None,
            message=violation.message,
            variable=violation.value if isinstance(error, UnsetVariableError) else None,
        )
