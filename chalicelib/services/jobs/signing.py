"""Reads and rotates a job's signing key."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from chalicelib.domain.common.model import Model
from chalicelib.domain.common.time_types import Duration, limit_duration
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.signing import SigningKey
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.jobs.edit import JobUpdate, commit_job_update
from chalicelib.services.jobs.lookup import find_job


class KeyRotationRequest(Model):
    keep_old_for: Annotated[Duration, limit_duration("0s", "30d")] = Field(
        default=timedelta(days=1), description="How long calls also carry a signature by the old key."
    )


class SigningKeyView(Model):
    key: str
    old_key_expire_time: datetime | None

    @classmethod
    def from_key(cls, key: SigningKey) -> SigningKeyView:
        return cls(key=key.key, old_key_expire_time=key.old_key_expire_time)


def get_signing_key(context: RequestContext, name: str) -> SigningKeyView:
    return SigningKeyView.from_key(find_job(context, name, Permission.EDIT).signing_key)


def rotate_signing_key(context: RequestContext, name: str, body: KeyRotationRequest) -> SigningKeyView:
    def build_update() -> tuple[JobUpdate, UnitOfWork]:
        update = JobUpdate(context, name, "update", Permission.EDIT)
        update.job = update.job.copy_with(signing_key=update.job.signing_key.rotate_key(update.now, body.keep_old_for))
        update.add_audit_item("rotate-key", after=body.to_document())
        return update, update.build_unit_of_work()

    return SigningKeyView.from_key(commit_job_update(context, build_update).job.signing_key)
