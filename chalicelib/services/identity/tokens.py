"""Manages API tokens and one-time sign-in links, whose code is a token that can only be exchanged for another."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from chalicelib.access import authentication
from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, NotFoundError, UnauthenticatedError
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.time_types import Duration, Instant, format_instant, limit_duration
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.security.users import SYSTEM_ACTOR, Actor, Profile, Token, User
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.clock import Clock
from chalicelib.services.common.pagination import Page, PageQuery, find_collection_page
from chalicelib.services.common.request_context import RequestContext, run_idempotent_transaction, run_transaction
from chalicelib.services.identity import users
from chalicelib.services.identity.users import find_user
from chalicelib.store import keys

SIGN_IN_LINK_TTL = timedelta(minutes=15)
SESSION_TTL = timedelta(days=7)

_SIGN_IN_CODE_KIND = "swl"


class TokenRequest(Model):
    description: str = Field(default="", max_length=256)
    expire_time: Instant | None = None
    expires_in: Annotated[Duration, limit_duration("1s", "3650d")] | None = Field(
        default=None, description="Instead of `expireTime`."
    )


class TokenView(Model):
    id: str
    description: str
    create_time: datetime
    expire_time: datetime | None

    @classmethod
    def from_token(cls, token: Token) -> TokenView:
        return cls.from_model(token, id=token.id)


class NewToken(TokenView):
    token: str = Field(description="Shown only this once.")


def create_token(context: RequestContext, name: str, body: TokenRequest) -> NewToken:
    return run_transaction(
        context.runtime,
        lambda: build_token_creation(context.runtime.clock, context.user.actor, users.find_user(context, name), body),
    )


def list_tokens(context: RequestContext, name: str, query: PageQuery) -> Page[TokenView]:
    collection, now = keys.get_token_collection(users.find_user(context, name).id), context.runtime.clock.now()
    return find_collection_page(context, query, collection, lambda token: not token.is_expired(now)).render_items(
        TokenView.from_token
    )


def revoke_token(context: RequestContext, name: str, token_id: str) -> None:
    def build_unit() -> tuple[UnitOfWork, None]:
        user = users.find_user(context, name)
        token = (
            context.repository.get(keys.get_token_collection(user.id).build_key(token_id))
            if ids.is_id(token_id)
            else None
        )
        if token is None:
            raise NotFoundError(f"{user.name} has no token with that id; list them to see their ids.")
        before = TokenView.from_token(token).to_document()
        audit_item = create_audit_item(
            context.user.actor, "token.revoke", context.runtime.clock.now(), subject=user.name, before=before
        )
        return UnitOfWork().delete(token).save(audit_item), None

    run_transaction(context.runtime, build_unit)


def create_admin_token(runtime: Runtime, description: str) -> str:
    """Return a new token for the user "admin", who is created or made an active administrator again if necessary.

    Direct access to the store is the only authorization.
    """

    def build_unit() -> tuple[UnitOfWork, NewToken]:
        if user := users.get_user_by_name(runtime.repository, "admin"):
            unit, user = users.build_user_update(
                runtime.repository, runtime.clock, SYSTEM_ACTOR, user, user.profile.copy_with(admin=True, active=True)
            )
        else:
            unit, user = users.build_user_creation(
                runtime.repository, runtime.clock, SYSTEM_ACTOR, Profile(name="admin", admin=True)
            )
        token_unit, token = build_token_creation(
            runtime.clock, SYSTEM_ACTOR, user, TokenRequest(description=description)
        )
        return unit.merge(token_unit), token

    return run_idempotent_transaction(runtime, build_unit).token


def build_token_creation(clock: Clock, actor: Actor, user: User, request: TokenRequest) -> tuple[UnitOfWork, NewToken]:
    now = clock.now()
    if request.expire_time and request.expires_in:
        raise create_field_error(
            "expireTime", format_instant(request.expire_time), "cannot go with `expiresIn`; send one of them"
        )
    if request.expire_time and request.expire_time <= now:
        raise create_field_error(
            "expireTime", format_instant(request.expire_time), "is past; send a time in the future"
        )
    expire_time = now + request.expires_in if request.expires_in else request.expire_time
    bearer_token, token = authentication.issue_token(user, now, request.description, expire_time)
    view = TokenView.from_token(token)
    audit_item = create_audit_item(actor, "token.create", now, subject=user.name, after=view.to_document())
    return UnitOfWork().save(token, audit_item), NewToken.from_model(view, token=bearer_token)


class SignInLink(Model):
    url: str | None = Field(description="Null while the installation does not know its own address.")
    code: str = Field(description="The console reads it from `#/sign-in/<code>`, which browsers send to no server.")
    expire_time: datetime
    uses_public_url: bool = Field(default=False, description="Whether `url` begins with the `publicUrl` setting.")

    def build_url(self, base_url: str) -> str:
        return f"{base_url.rstrip('/')}/#/sign-in/{self.code}"


def create_sign_in_link(context: RequestContext, name: str) -> SignInLink:
    return issue_sign_in_link(context.runtime, find_user(context, name), context.user.actor)


def issue_sign_in_link(runtime: Runtime, user: User, actor: Actor = SYSTEM_ACTOR) -> SignInLink:
    if not user.profile.active:
        raise ConflictError(f"{user.name} is deactivated and could not sign in; activate them first.")

    def build_unit() -> tuple[UnitOfWork, SignInLink]:
        now = runtime.clock.now()
        code, token = authentication.issue_token(
            user, now, "A sign-in link, not used yet", now + SIGN_IN_LINK_TTL, kind=_SIGN_IN_CODE_KIND
        )
        audit_item = create_audit_item(
            actor, "token.link", now, subject=user.name, after=TokenView.from_token(token).to_document()
        )
        return UnitOfWork().save(token, audit_item), SignInLink(url=None, code=code, expire_time=now + SIGN_IN_LINK_TTL)

    link, installation = run_transaction(runtime, build_unit), runtime.repository.get_installation()
    base_url = installation.url
    return link.copy_with(
        url=base_url and link.build_url(base_url), uses_public_url=bool(installation.settings.public_url)
    )


def redeem_sign_in_code(runtime: Runtime, bearer: str | None) -> NewToken:
    def build_unit() -> tuple[UnitOfWork, NewToken]:
        if (
            user_and_code := authentication.resolve_token(
                runtime.repository, bearer or "", runtime.clock.now(), kind=_SIGN_IN_CODE_KIND
            )
        ) is None:
            raise UnauthenticatedError(
                "This sign-in link is used up or has expired; `slotwise users link` makes another."
            )
        user, code = user_and_code
        unit, token = build_token_creation(
            runtime.clock, user.actor, user, TokenRequest(description="The console", expires_in=SESSION_TTL)
        )
        # The code is deleted in the same transaction, so only one of two browsers with the same link signs in.
        return unit.delete(code), token

    return run_transaction(runtime, build_unit)
