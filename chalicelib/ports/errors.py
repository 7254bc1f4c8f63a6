"""The base exception for transient failures of any port."""


class UnavailableError(Exception):
    """A service that Slotwise depends on is down or out of capacity. A later retry may succeed."""
