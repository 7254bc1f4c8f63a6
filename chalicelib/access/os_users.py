"""The operating system accounts under which local environments run."""

import os
import pwd

from chalicelib.domain.resources.environments import EnvironmentSpec


def get_account_name(environment: EnvironmentSpec) -> str | None:
    """Return the account that the scripts of `environment` run as, or None if it has no name."""
    try:
        return environment.os_user or pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return None


def can_read_store(environment: EnvironmentSpec) -> bool:
    if environment.os_user is None:
        return True
    try:
        return pwd.getpwnam(environment.os_user).pw_uid in {0, os.geteuid()}
    except KeyError, ValueError:
        return False  # No process can start under an account that does not exist.
