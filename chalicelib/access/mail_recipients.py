"""Resolves stored mail addresses against the current users, at the time of sending."""

from collections.abc import Collection
from typing import NamedTuple

from chalicelib.access.former_addresses import find_former_addresses
from chalicelib.access.recipient_policy import list_users
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.users import User
from chalicelib.store.repository import Repository


class Recipient(NamedTuple):
    address: str
    users: list[User]
    """The active users who have `address`. The list is empty for an address that never belonged to a user."""

    def can_view(self, folder: str) -> bool:
        """Return whether mail to `address` may quote a job in `folder`. External addresses are validated when added."""
        return not self.users or any(user.has_permission(Permission.VIEW, folder) for user in self.users)


def resolve_recipients(repository: Repository, addresses: Collection[str]) -> dict[str, Recipient]:
    """Return the recipient for each of `addresses`, omitting those of deactivated and deleted users.

    The former address of an active user resolves to that user's current address.
    """
    # The users are read first: an address that is missing from them already has its `FormerAddress`.
    users = list_users(repository)
    current_addresses = {user.profile.email.lower() for user in users if user.profile.email}
    unknown_addresses = {address.lower() for address in addresses} - current_addresses
    former_addresses = find_former_addresses(repository, unknown_addresses) if unknown_addresses else {}
    active_users = [user for user in users if user.profile.active]
    recipients = {}
    for address in addresses:
        if former_address := former_addresses.get(address.lower()):
            owner = next((user for user in active_users if user.id == former_address.user_id), None)
            if owner and owner.profile.email:
                recipients[address] = Recipient(owner.profile.email, [owner])
        else:
            owners = [user for user in active_users if (user.profile.email or "").lower() == address.lower()]
            if owners or address.lower() in unknown_addresses:
                recipients[address] = Recipient(address, owners)
    return recipients
