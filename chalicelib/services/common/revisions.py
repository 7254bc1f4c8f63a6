"""Optimistic concurrency: every editable resource shows a revision, and a write can be conditional on it."""

from pydantic import Field

from chalicelib.domain.common.errors import PreconditionFailedError
from chalicelib.domain.common.model import Model
from chalicelib.services.common.request_context import RequestContext


class RevisionedView(Model):
    revision: int = Field(description="Each edit increments it. Send it as `If-Match` to make a write conditional.")


def check_if_match(context: RequestContext, subject: str, revision: int, editor: str = "someone") -> None:
    """Raise `PreconditionFailedError` if the request has an `If-Match` other than `revision`.

    Call this in the transaction that writes the record, so that the record's version guards the comparison.
    """
    if context.if_match not in {None, revision}:
        raise PreconditionFailedError(
            f"The {subject} is at revision {revision}, not {context.if_match}: {editor} has changed it. "
            "Look at it again, then repeat."
        )
