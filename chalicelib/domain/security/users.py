"""Users, service accounts and their tokens."""

from datetime import datetime

from pydantic import Field

from chalicelib.domain.common.model import Model, Record
from chalicelib.domain.common.names import Email, NewName, get_folder_ancestry
from chalicelib.domain.security.permissions import FOLDER_PERMISSION_ORDER, Grant, Permission


class Actor(Model):
    """A reference to a user in other records. A later user of the same name has a different id."""

    id: str
    name: str


SYSTEM_ACTOR = Actor(id="", name="slotwise")
"""The actor of the actions that the engine takes automatically."""


class Profile(Model):
    name: NewName
    email: Email | None = None
    admin: bool = False
    active: bool = True
    service_account: bool = Field(default=False, description="A program rather than a person.")


class User(Record):
    """A user. The record includes the user's grants, so that one read suffices for any permission check."""

    id: str
    profile: Profile
    create_time: datetime
    grants: list[Grant] = Field(default_factory=list)
    page_key: str
    """The key that encrypts the user's page tokens, which may refer to records that the user may not view."""
    revision: int = 1
    """Each edit of `profile` increments it. A change of `grants` does not."""

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def is_admin(self) -> bool:
        return self.profile.admin

    @property
    def actor(self) -> Actor:
        return Actor(id=self.id, name=self.name)

    def get_folder_permission(self, folder: str) -> Permission | None:
        if self.is_admin:
            return Permission.MANAGE
        ancestors = get_folder_ancestry(folder)
        granted = [
            grant.permission
            for grant in self.grants
            if grant.resource_name in ancestors and grant.permission in FOLDER_PERMISSION_ORDER
        ]
        return max(granted, key=FOLDER_PERMISSION_ORDER.index, default=None)

    def has_permission(self, permission: Permission, folder: str) -> bool:
        granted = self.get_folder_permission(folder)
        return granted is not None and granted.is_at_least(permission)

    def can_use_resource(self, resource_id: str) -> bool:
        return self.is_admin or any(grant.resource_id == resource_id for grant in self.grants)


class UserName(Record):
    name: str
    user_id: str


class Administrators(Record):
    """The ids of the active administrators. Using one record prevents two from removing each other concurrently."""

    ids: list[str] = Field(default_factory=list)


class Token(Record):
    user_id: str
    digest: str
    description: str
    create_time: datetime
    expire_time: datetime | None = None

    @property
    def id(self) -> str:
        return self.digest[:16]

    def is_expired(self, now: datetime) -> bool:
        return self.expire_time is not None and now >= self.expire_time
