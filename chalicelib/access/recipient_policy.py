"""The allow-list of mail recipients for users who are not administrators."""

from collections.abc import Collection

from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.security.users import User
from chalicelib.store import keys
from chalicelib.store.repository import Repository

VIOLATION_MESSAGE = "is not a user's address, nor in `allowedMailDomains`"


def find_disallowed_address(
    repository: Repository, installation: InstallationSettings, user: User, addresses: Collection[str]
) -> str | None:
    """Return one of `addresses` that `user` may not send mail to, or None if all are allowed."""
    if user.is_admin or not addresses:
        return None
    allowed_domains = installation.settings.allowed_mail_domains
    disallowed_addresses = {
        address.lower() for address in addresses if address.lower().rpartition("@")[2] not in allowed_domains
    }
    if disallowed_addresses:
        disallowed_addresses -= {
            (account.profile.email or "").lower() for account in list_users(repository) if account.profile.active
        }
    return min(disallowed_addresses, default=None)


def list_users(repository: Repository) -> list[User]:
    return list(
        repository.get_many(
            keys.build_user_key, (entry.user_id for entry in repository.query_collection(keys.USER_NAMES))
        ).values()
    )
