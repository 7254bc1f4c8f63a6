"""Issues and verifies bearer tokens. Only their digests are stored."""

import hmac
import re
import secrets
from datetime import datetime

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import UnauthenticatedError
from chalicelib.domain.security.users import Token, User
from chalicelib.store import keys
from chalicelib.store.repository import CorruptRecordError, Repository, UnsupportedFormatError

_TOKEN_PATTERN = re.compile(rf"([a-z]+)_({ids.ID_PATTERN})_[0-9a-f]{{48}}")


def issue_token(
    user: User, now: datetime, description: str, expire_time: datetime | None, *, kind: str = "sw"
) -> tuple[str, Token]:
    """Return a new token's text and record. The digest covers `kind`, so a token is not valid as another kind."""
    token_text = f"{kind}_{user.id}_{secrets.token_hex(24)}"
    digest = ids.compute_digest(token_text)
    return token_text, Token(
        user_id=user.id, digest=digest, description=description, create_time=now, expire_time=expire_time
    )


def authenticate_user(repository: Repository, token_text: str | None, now: datetime) -> User:
    if not token_text:
        raise UnauthenticatedError("Send a token as `Authorization: Bearer <token>`; `slotwise admin-token` makes one.")
    if (user_and_token := resolve_token(repository, token_text, now)) is None:
        raise UnauthenticatedError("The token is unknown, expired or revoked; get a new one.")
    return user_and_token[0]


def resolve_token(
    repository: Repository, token_text: str, now: datetime, *, kind: str = "sw"
) -> tuple[User, Token] | None:
    if (match := _TOKEN_PATTERN.fullmatch(token_text)) and match[1] == kind:
        digest = ids.compute_digest(token_text)
        token_key = keys.get_token_collection(match[2]).build_key(digest[:16])
        try:
            user, token = repository.get_batch([keys.build_user_key(match[2]), token_key])
        except CorruptRecordError, UnsupportedFormatError:
            version, _ = repository.get_if_readable(token_key)
            if version is None:  # The response to a guessed token must not reveal that the user exists.
                return None
            raise
        if isinstance(user, User) and isinstance(token, Token) and hmac.compare_digest(token.digest, digest):
            if not user.profile.active:
                raise UnauthenticatedError("The user of this token is deactivated; ask an administrator.")
            if not token.is_expired(now):
                return user, token
    return None
