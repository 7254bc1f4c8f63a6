"""Records which manifest file created a resource."""

from typing import Literal

from pydantic import Field

from chalicelib.domain.common.model import Record

ResourceKind = Literal["connection", "environment", "calendar", "settings", "user", "grant", "datasource", "job"]


class ManagedResource(Record):
    """A resource that a manifest created, other than a job, which stores its own `file_id`.

    `id` distinguishes the resource from a later one of the same name.
    """

    file_id: str = Field(alias="file")
    kind: ResourceKind
    name: str
    id: str
