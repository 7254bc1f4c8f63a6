"""The user-editable definition of a job."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import Field
from pydantic.alias_generators import to_camel

from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import ROOT_FOLDER, Description, Email, ExternalId, Name, NewFolder, NewName
from chalicelib.domain.common.time_types import Duration, limit_duration
from chalicelib.domain.common.validation import create_field_error, get_field_names
from chalicelib.domain.runs.retry_policy import RetryPolicy
from chalicelib.domain.schedules.schedule import Schedule
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.targets.base import Target
from chalicelib.domain.targets.kinds import TargetFields
from chalicelib.domain.targets.requirements import ScopeCheckedModel, TargetContext, TargetRequirements

MAX_DEFINITION_BYTES = 128 * 1024
"""The size limit of a definition as JSON. An audit item holds two definitions, and a DynamoDB item is limited to 400
KB.
"""

_LabelKey = Annotated[str, Field(min_length=1, max_length=64)]
_LabelValue = Annotated[str, Field(max_length=256)]


class Alert(Model):
    emails: Annotated[list[Email], Field(max_length=20)] | None = Field(
        default=None,
        description="Null is the author's address, or else the administrators'; an empty list disables alert mail.",
    )
    connection: Name | None = Field(default=None, description="SMTP. Null is the installation's sender.")
    after_failures: int = Field(default=1, ge=1, le=1000)
    on_recovery: bool = True
    late_after: Annotated[Duration, limit_duration("1s", "30d")] | None = Field(
        default=None, description="Alert when the job has not succeeded within this time of its slot."
    )


class JobMetadata(Model):
    name: NewName
    description: Description = ""
    folder: NewFolder = ROOT_FOLDER
    labels: dict[_LabelKey, _LabelValue] = Field(default={}, max_length=32)


class Definition(Schedule, TargetFields, JobMetadata, ScopeCheckedModel):
    scope_neutral_fields = frozenset(
        {"name", "description", "labels", "external_id", "alert", "response_time_out", "async_time_out"}
        | {"folder"}  # A move between folders is checked separately.
        | {"retry_policy", *TargetFields.model_fields}  # `get_scope_expansions` compares their nested fields.
        # Editing these changes the author, and groups ignore them.
        | Schedule.model_fields.keys() - {"scheduled_engine"}
    )

    retry_policy: RetryPolicy = Field(default_factory=RetryPolicy)
    response_time_out: Annotated[Duration, limit_duration("1s", "7d")] | None = Field(
        default=None, description="The longest attempt; with `async`, the longest wait for the first answer."
    )
    async_: bool = Field(default=False, alias="async", description="The target reports its outcome by callback.")
    async_time_out: Annotated[Duration, limit_duration("1s", "30d")] = timedelta(hours=1)
    external_id: ExternalId | None = Field(default=None, description="Makes creating the job idempotent.")
    alert: Alert = Field(default_factory=Alert)

    @property
    def target(self) -> Target:
        target: Target = next(filter(None, map(self.__dict__.get, _TARGET_FIELDS)))
        return target

    @property
    def target_context(self) -> TargetContext:
        return TargetContext(self.name, self.folder, self.scheduled_engine)

    @property
    def default_run_missed_job(self) -> bool:
        """Whether the job catches up by default.

        A one-time job always does, because no later slot would do its work.
        """
        return self.target.is_batch or self.run_at is not None or self.one_time_launch

    @property
    def target_field(self) -> str:
        return _TARGET_ALIASES[self._get_set_target_fields()[0]]

    def replace_target(self, target: Target) -> Self:
        return self.copy_with(**{self._get_set_target_fields()[0]: target})

    def _get_set_target_fields(self) -> list[str]:
        return [name for name in _TARGET_FIELDS if getattr(self, name) is not None]

    def validate_and_fill_defaults(self, max_attempt_duration: timedelta) -> Self:
        """Validate the fields against each other, and return a copy with the defaults that depend on the
        target's kind.
        """
        if len(self._get_set_target_fields()) != 1:
            target_names = ", ".join(get_field_names(TargetFields))
            raise ValidationError(
                FieldViolation("httpTarget", f"a job has exactly one target; send one of: {target_names}")
            )
        self.validate_timing()
        target = self.target
        if self.async_ and not target.supports_callback:
            raise create_field_error("async", True, "is for an `httpTarget`; leave it out")
        if self.scheduled_engine and not target.supports_scheduled_engine:
            raise create_field_error("scheduledEngine", self.scheduled_engine, "is for a `flowTarget`; leave it out")
        if self.on_overlap != "skip" and self.only_one_instance is False:
            raise create_field_error("onOverlap", self.on_overlap, "needs `onlyOneInstance`; set that to true")
        timeout = target.default_timeout
        defaults = {
            "run_missed_job": self.default_run_missed_job,
            "only_one_instance": target.is_batch or self.on_overlap != "skip",
            "response_time_out": min(timeout, max_attempt_duration)
            if timeout and target.is_bound_to_worker(self.target_context)
            else timeout,
        }
        return self.copy_with(**{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def mask_credentials(self) -> Self:
        return self.replace_target(self.target.mask_credentials())

    def get_requirements(self) -> TargetRequirements:
        return self.target.get_requirements(self.target_context)

    def get_required_permissions(self) -> frozenset[RequiredPermission]:
        """Return the permissions that the target and the alert connection require."""
        alert_permissions = (
            [RequiredPermission(Permission.CONNECT, self.alert.connection)] if self.alert.connection else []
        )
        return self.get_requirements().permissions.union(alert_permissions)

    def get_scope_expansions(self, before: Self) -> set[str]:
        expanded_fields = super().get_scope_expansions(before) | self.target.get_scope_expansions(before.target)
        if self.retry_policy.max_attempts > before.retry_policy.max_attempts:
            expanded_fields.add("retryPolicy.maxAttempts")
        if (
            not expanded_fields
            and self.get_requirements().output_folders.items() - before.get_requirements().output_folders.items()
        ):
            expanded_fields.add(
                "folder"
                if self.get_requirements().output_folders.keys() <= before.get_requirements().output_folders.keys()
                else "name"
            )
        return expanded_fields


_TARGET_FIELDS = tuple(TargetFields.model_fields)
_TARGET_ALIASES = {name: to_camel(name) for name in _TARGET_FIELDS}
