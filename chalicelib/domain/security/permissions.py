"""Permissions, the resources to which they apply, and grants."""

from enum import StrEnum
from typing import Literal, NamedTuple

from pydantic import Field

from chalicelib.domain.common.model import Model

Scope = Literal["folder", "connection", "environment"]


class Permission(StrEnum):
    VIEW = "VIEW"
    RUN = "RUN"
    EDIT = "EDIT"
    MANAGE = "MANAGE"
    CONNECT = "CONNECT"
    USE = "USE"

    @property
    def scope(self) -> Scope:
        return "connection" if self is Permission.CONNECT else "environment" if self is Permission.USE else "folder"

    def is_at_least(self, required: Permission) -> bool:
        return self is required or (
            self in FOLDER_PERMISSION_ORDER
            and required in FOLDER_PERMISSION_ORDER[: FOLDER_PERMISSION_ORDER.index(self)]
        )


FOLDER_PERMISSION_ORDER = (Permission.VIEW, Permission.RUN, Permission.EDIT, Permission.MANAGE)


class RequiredPermission(NamedTuple):
    permission: Permission
    resource_name: str
    """A folder's path, or the name of a connection or environment."""
    is_basic: bool = False
    """Losing a basic permission auto-pauses the schedule. Losing any other permission fails the job's runs."""
    is_datasource: bool = False
    """If True, `resource_name` is a datasource, and the permission is required on that datasource's folder."""

    @property
    def scope(self) -> str:
        return "datasource" if self.is_datasource else self.permission.scope

    def __str__(self) -> str:
        if self.scope == "folder" and not self.resource_name:
            return f"{self.permission} on the root folder"
        return f"{self.permission} on the {self.scope} {self.resource_name!r}"


class Grant(Model):
    id: str
    permission: Permission = Field(alias="right")
    resource_name: str = Field(alias="on")
    resource_id: str | None = None
    """The id of the connection or environment, so that the grant does not apply to a later one of the same name."""
