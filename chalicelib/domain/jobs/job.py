"""The stored job and its related records."""

import hmac
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import Field

from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.model import Model, Record
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.resources.connections import Connection
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.schedules.cursor import Cursor
from chalicelib.domain.schedules.schedule import Schedule
from chalicelib.domain.schedules.slot_calculator import SlotCalculator
from chalicelib.domain.security.credentials import get_secret_values
from chalicelib.domain.security.redaction import DROPPED
from chalicelib.domain.security.signing import SigningKey
from chalicelib.domain.security.users import Actor
from chalicelib.domain.targets.group import FlowGroupTarget

JobAction = Literal["run", "pause", "resume", "update", "delete"]


class JobState(StrEnum):
    ENABLED = "ENABLED"
    PAUSED = "PAUSED"
    DONE = "DONE"
    DELETED = "DELETED"

    def validate_action(self, action: JobAction, job_name: str) -> None:
        allowed_actions = _ALLOWED_ACTIONS[self]
        if action not in allowed_actions:
            remedy = (
                f"you can {', '.join(allowed_actions)} or get it"
                if allowed_actions
                else "you can only read it and its history"
            )
            if self is JobState.DONE:
                remedy += ", or repeat its last run with `slotwise runs rerun RUN_ID`"
            raise ConflictError(f"Cannot {action} the job {job_name!r}, which is {self}; {remedy}.")


_ALLOWED_ACTIONS: dict[JobState, tuple[JobAction, ...]] = {
    JobState.ENABLED: ("run", "pause", "update", "delete"),
    JobState.PAUSED: ("run", "resume", "update", "delete"),
    JobState.DONE: ("resume", "delete"),
    JobState.DELETED: (),
}

_EDIT_PAUSE_CODES = (ReasonCode.MOVED, ReasonCode.DEPENDENCY_WIDENED, ReasonCode.WIDENED)
"""Auto-pause reason codes in ascending severity.

A pause reason is replaced only by a more severe one, so `MOVED` cannot overwrite `WIDENED`, which the user must see
before resuming.
"""

_MAX_CACHED_SECRET_CHARACTERS = 16_384
"""The cache shares the job's DynamoDB item, of 400 KB at most, with the definition."""


class Pause(Model):
    reason: Reason
    by: Actor
    time: datetime

    @property
    def is_automatic(self) -> bool:
        return self.reason.code is not ReasonCode.BY_USER


class ScopeExpansion(Model):
    by: Actor
    revision: int


class Job(Record):
    id: str
    definition: Definition
    revision: int = 1
    author: Actor
    create_time: datetime
    update_time: datetime
    updated_by: Actor
    schedule_effective_time: datetime = Field(alias="since")
    """When the schedule was last set, paused, resumed or deleted. The job's slots are calculated from this time on."""
    pause: Pause | None = None
    is_deleted: bool = Field(default=False, alias="deleted")
    is_erased: bool = False
    """If True, the job is deleted and `definition` is a placeholder with only the name and the folder."""
    signing_key: SigningKey
    callback_key: str
    credential_owner_ids: dict[str, str] = Field(default_factory=dict, alias="typedBy")
    """Unused, and present only in older records: `scope_expansions` determines who owns the credentials."""
    cached_secret_values: list[str] | None = None
    """The result of `get_secret_values`, so that a burst need not search each call's body. None if not stored."""
    masked_since: datetime | None = None
    """Runs that start later store their output masked. None in an older record, until its next change."""
    has_unmaskable_output: bool = False
    """If True, erasure removed credentials that the output of runs up to `masked_since` may contain."""
    scope_expansions: list[ScopeExpansion] = Field(default_factory=list, alias="widenings")
    """The latest expansion by each of the last two users, which suffices to find the latest by anyone but a given user.
    """
    jitter_seed: str = Field(alias="seed")
    """The digest of the job's original name, so that a preview can show the jitter delay before the job exists."""
    member_ids: dict[str, str] = Field(default_factory=dict, alias="members")
    """The id of each job that this job runs directly, by name."""
    approved_revisions: dict[str, int] = Field(default_factory=dict, alias="approved")
    """The revision of each direct or transitive member job at the time when the author set the schedule."""
    linked_revisions: dict[str, dict[str, int]] = Field(default_factory=dict, alias="linked")
    """For each direct member job, the revisions of that job and its transitive members at the time when it was added.
    """
    file_id: str | None = Field(default=None, alias="file")
    """The id of the manifest file that created the job. Only that file may prune it."""

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def folder(self) -> str:
        return self.definition.folder

    @property
    def kind(self) -> str:
        return self.definition.target.kind

    @property
    def jitter_delay(self) -> timedelta:
        """The fixed delay that `jitter` adds to each of the job's slots."""
        return self.definition.get_jitter_delay(self.jitter_seed)

    def can_auto_pause(self, cause: ReasonCode) -> bool:
        """Return True if the job has a schedule that is not already auto-paused for an edit at least as severe as
        `cause`.
        """
        is_already_paused = self.pause and self.pause.reason.code in _EDIT_PAUSE_CODES[_EDIT_PAUSE_CODES.index(cause) :]
        return self.definition.has_schedule and not self.is_deleted and not is_already_paused

    def to_schedule_document(self) -> Document:
        return self.definition.model_dump(mode="json", include=set(Schedule.model_fields)) | {
            "author": self.author.name
        }

    def get_time_zone(self, installation: InstallationSettings) -> str:
        return self.definition.time_zone or installation.settings.time_zone

    def build_slot_calculator(self, installation: InstallationSettings) -> SlotCalculator:
        if self.pause or self.is_deleted:
            return SlotCalculator(installation.zone_periods)
        return SlotCalculator.from_timing(self.definition, self.schedule_effective_time, installation.zone_periods)

    def get_state(self, cursor: Cursor, installation: InstallationSettings, now: datetime) -> JobState:
        """Return the job's state. `DONE` is derived from `cursor`, so no crash can separate it from the last slot."""
        if self.is_deleted:
            return JobState.DELETED
        if self.pause:
            return JobState.PAUSED
        is_done = self.definition.has_schedule and cursor.apply_zone_changes(
            self.build_slot_calculator(installation)
        ).is_exhausted(now - self.jitter_delay)
        return JobState.DONE if is_done else JobState.ENABLED

    def increment_revision(self, actor: Actor, now: datetime) -> Self:
        return self.copy_with(revision=self.revision + 1, updated_by=actor, update_time=now)

    def mark_paused(self, reason: Reason, actor: Actor, now: datetime) -> Self:
        return self.copy_with(
            pause=Pause(reason=reason, by=actor, time=now),
            schedule_effective_time=self.schedule_effective_time if self.pause else now,
        )

    def mark_resumed(self, now: datetime) -> Self:
        return self.copy_with(pause=None, schedule_effective_time=now)

    def erase_definition(self) -> Self:
        """Return the deleted job with only what its runs and audit items need: its identity, name and folder."""
        placeholder = Definition(name=self.name, folder=self.folder, flow_group_target=FlowGroupTarget())
        references: dict[str, Any] = {
            "member_ids": {},
            "approved_revisions": {},
            "linked_revisions": {},
            "credential_owner_ids": {},
        }
        return self.copy_with(definition=placeholder, is_erased=True, cached_secret_values=None, **references)

    def record_scope_expansion(self, actor: Actor) -> Self:
        other_expansions = [expansion for expansion in self.scope_expansions if expansion.by.id != actor.id]
        return self.copy_with(
            scope_expansions=[*other_expansions[-1:], ScopeExpansion(by=actor, revision=self.revision)]
        )

    def find_unapproved_expansion(self, user_id: str, revision: int) -> ScopeExpansion | None:
        """Return the latest scope expansion after `revision` by a user other than `user_id`, even if it was
        reverted.
        """
        return next(
            (
                expansion
                for expansion in reversed(self.scope_expansions)
                if expansion.by.id != user_id and expansion.revision > revision
            ),
            None,
        )

    def get_secret_values(self) -> list[str]:
        """Return the values of the target's credentials, which must be masked in its output."""
        target = self.definition.target
        # A multi-step run may replace `definition` with its snapshot, to which the cache does not apply.
        if self.cached_secret_values is None or target.has_steps:
            return get_secret_values(target.get_credentials())
        return self.cached_secret_values

    def cache_secret_values(self) -> Self:
        target = self.definition.target
        values = None if target.has_steps else get_secret_values(target.get_credentials())
        is_too_large = sum(len(value) + 3 for value in values or ()) > _MAX_CACHED_SECRET_CHARACTERS
        return self.copy_with(cached_secret_values=None if is_too_large else values)

    def get_dropped_fields(self) -> list[str]:
        return [each.field for each in self.definition.target.get_credentials() if each.value == DROPPED]

    def get_dropped_credentials_reason(self) -> Reason:
        """Return why an attempt cannot start, given that `get_secret_values` contains `DROPPED`."""
        fields = self.get_dropped_fields()
        return ReasonCode.START_FAILED.create_reason(
            f"An edit by another user dropped the credential in {', '.join(fields)[:500]}; "
            f"replace {DROPPED} with its value, or remove it."
        )

    def compute_secret_fingerprints(self, connections: Iterable[Connection]) -> list[str]:
        """Return a keyed hash of each secret that a call would currently send. The hashes do not reveal the secrets."""
        connection_secrets = (
            f"{connection.secret_id} {connection.spec.address}" for connection in connections if connection.secret_id
        )
        texts = [*self.get_secret_values(), *connection_secrets]
        return [hmac.digest(self.callback_key.encode(), f"mark {text}".encode(), "sha256")[:8].hex() for text in texts]

    def compute_callback_token(self, run_id: str, attempt: int) -> str:
        return hmac.digest(self.callback_key.encode(), f"{run_id}/{attempt}".encode(), "sha256").hex()


class NameTombstone(Record):
    """Identifies the last job that was deleted under `name`."""

    name: str
    job_id: str


class IdempotencyRecord(Record):
    """The result of the first request with a given `externalId`."""

    scope: str
    external_id: str
    result: str
    fingerprint: str = ""
    expire_time: datetime | None = None


class ReverseDependency(Record):
    """Records that a job depends, or once depended, on a connection, an environment or another job.

    The record may be stale: the job's definition is authoritative.
    """

    dependency_id: str = Field(alias="of")
    job_id: str


class KnownFolder(Record):
    path: str
