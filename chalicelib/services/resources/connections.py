"""Manages connections. Their secrets are stored in the vault, and the API never returns them."""

import asyncio
import re
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic import Field, model_validator

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, FieldViolation, ValidationError
from chalicelib.domain.common.json_documents import Document, get_changed_fields
from chalicelib.domain.common.model import Model, validate_on_input
from chalicelib.domain.common.validation import create_field_error, patch_model, validate_document
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.resources.connections import Connection, ConnectionSpec
from chalicelib.domain.security.network_policy import NetworkPolicy
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.redaction import MASK, redact_secrets
from chalicelib.domain.targets.http_headers import validate_unmasked_header
from chalicelib.engine.concurrency.connection_permits import assign_permits_to_running
from chalicelib.engine.execution.secret_resolution import MissingSecretError, resolve_connection
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.aws_client import AwsCallError, AwsRole
from chalicelib.ports.databases import DatabaseConnectionError, DatabaseCredentials
from chalicelib.ports.http import HttpRequest
from chalicelib.ports.mail import MailError, SmtpServer
from chalicelib.services.common.pagination import Page, PageQuery
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.common.resource_crud import ResourceCrud, check_resource_unused
from chalicelib.services.common.revisions import RevisionedView
from chalicelib.services.common.secrets import SecretValue, commit_with_secrets, delete_secrets, is_secret_unchanged
from chalicelib.services.identity.grants import revoke_resource_grants
from chalicelib.store import keys
from chalicelib.targets import http_requests
from chalicelib.targets.call_context import ResolvedConnection

CONNECTIONS = ResourceCrud("connection", keys.CONNECTIONS)

_TEST_TIMEOUT_SECONDS = 10


def _validate_header_safe(text: str) -> str:
    validate_unmasked_header(text)
    return text


class SecretInput(Model):
    secret: Annotated[SecretValue, validate_on_input(_validate_header_safe)] | None = Field(
        default=None, description="Write-only: a token, a password, or for `aws` the role's external id."
    )


def _extract_url_password(body: Document) -> Document:
    """Return `body` with the password moved from `url` to `secret`.

    Database URLs usually include the password, which would be exposed wherever the URL is shown.
    """
    url_match = re.fullmatch(r"([\w+]+://[^/?#@:]+):([^/?#@]+)(@[^@]*)", str(body.get("url")))
    if url_match is None or body.get("secret") is not None:
        return body
    return body | {"url": url_match[1] + url_match[3], "secret": unquote(url_match[2])}


class NewConnection(SecretInput, ConnectionSpec):
    @model_validator(mode="before")
    @classmethod
    def _extract_password(cls, body: Any) -> Any:
        return _extract_url_password(body) if isinstance(body, dict) else body


class ConnectionView(RevisionedView, ConnectionSpec):
    has_secret: bool
    update_time: datetime

    @classmethod
    def from_connection(cls, connection: Connection) -> ConnectionView:
        return cls.from_model(
            connection.spec,
            has_secret=bool(connection.secret_id),
            update_time=connection.update_time,
            revision=connection.revision,
        )


def get_connection(context: RequestContext, name: str) -> ConnectionView:
    return ConnectionView.from_connection(CONNECTIONS.find(context, name))


def list_connections(context: RequestContext, query: PageQuery) -> Page[ConnectionView]:
    return CONNECTIONS.find_page(context, query).render_items(ConnectionView.from_connection)


def create_connection(context: RequestContext, body: NewConnection) -> ConnectionView:
    context.require_admin()
    spec = ConnectionSpec.from_model(body)
    spec.validate_fields()

    def build_unit(secret_ids: dict[str, str]) -> tuple[UnitOfWork, Connection]:
        now = context.runtime.clock.now()
        connection = Connection(id=ids.generate_id(), spec=spec, secret_id=secret_ids.get("secret"), update_time=now)
        return CONNECTIONS.build_creation(context, connection), connection

    return ConnectionView.from_connection(commit_with_secrets(context, {"secret": body.secret}, build_unit))


def update_connection(context: RequestContext, name: str, body: Annotated[Document, NewConnection]) -> ConnectionView:
    CONNECTIONS.find_for_update(context, name)
    body = _extract_url_password(body)
    secret = validate_document(SecretInput, {"secret": body.get("secret")}).secret
    replaced_ids: set[str | None] = set()

    def build_unit(secret_ids: dict[str, str]) -> tuple[UnitOfWork, Connection]:
        old = CONNECTIONS.find_for_update(context, name)
        patch = get_changed_fields(body, ConnectionView.from_connection(old).to_document())
        spec = patch_model(old.spec, {field: value for field, value in patch.items() if field != "secret"})
        if spec.kind != old.spec.kind:
            raise create_field_error("kind", spec.kind, "never changes; create another connection instead")
        spec.validate_fields(old.spec.to_document())
        if "secret" not in body and old.secret_id and spec.address != old.spec.address:
            raise ValidationError(
                FieldViolation("secret", "is required when the address changes; send it again, or null for none")
            )
        if "secret" not in body or is_secret_unchanged(context, old.secret_id, secret):
            replaced_ids.update(secret_ids.values())
            return CONNECTIONS.build_update(context, old, old.copy_with(spec=spec))
        replaced_ids.add(old.secret_id)
        new = old.copy_with(spec=spec, secret_id=secret_ids.get("secret"))
        return CONNECTIONS.build_update(context, old, new, {"secret": MASK if secret else "removed"})

    connection = commit_with_secrets(context, {"secret": secret}, build_unit)
    delete_secrets(context, replaced_ids - {connection.secret_id})
    if body.get("maxConcurrency"):
        assign_permits_to_running(context.runtime, connection)
    return ConnectionView.from_connection(connection)


def delete_connection(context: RequestContext, name: str) -> None:
    def build_unit() -> tuple[UnitOfWork, Connection]:
        connection = CONNECTIONS.find_for_update(context, name)
        if context.repository.get_installation().settings.mail_connection == connection.spec.name:
            raise ConflictError("It is the installation's `mailConnection`; change that setting first.")
        check_resource_unused(context, connection, Permission.CONNECT)
        return CONNECTIONS.build_deletion(context, connection), connection

    deleted = run_transaction(context.runtime, build_unit)
    delete_secrets(context, [deleted.secret_id])
    revoke_resource_grants(context, deleted)


class ConnectionTestResult(Model):
    ok: bool
    message: str


def verify_connection(context: RequestContext, name: str) -> ConnectionTestResult:
    runtime = context.runtime
    connection = CONNECTIONS.find(context, name)
    try:
        resolved = resolve_connection(runtime, connection)
        result = _probe_connection(runtime, resolved)
    except MissingSecretError as error:
        result = ConnectionTestResult(ok=False, message=str(error))
    except (MailError, DatabaseConnectionError, AwsCallError) as error:
        result = ConnectionTestResult(ok=False, message=redact_secrets(str(error), [resolved.secret or ""]))
    subject = connection.spec.name
    audit_item = create_audit_item(
        context.user.actor, "connection.test", runtime.clock.now(), subject=subject, after={"ok": result.ok}
    )
    return run_transaction(runtime, lambda: (UnitOfWork().save(audit_item), result))


def _probe_connection(runtime: Runtime, resolved: ResolvedConnection) -> ConnectionTestResult:
    spec = resolved.connection.spec
    match spec.kind:
        case "http":
            return asyncio.run(_probe_http_connection(runtime, resolved))
        case "smtp":
            runtime.smtp.verify_connection(SmtpServer(spec.address, resolved.secret))
        case "sql":
            runtime.databases.verify_connection(DatabaseCredentials(spec.address, resolved.secret))
        case "aws":
            runtime.aws_client.verify_role(AwsRole(spec.address, resolved.secret))
    return ConnectionTestResult(ok=True, message="Connected.")


async def _probe_http_connection(runtime: Runtime, resolved: ResolvedConnection) -> ConnectionTestResult:
    parts, headers = urlsplit(resolved.connection.spec.address), http_requests.build_auth_headers(resolved)
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    try:
        request = HttpRequest("GET", url, headers, b"", _TEST_TIMEOUT_SECONDS, NetworkPolicy(allows_private=True))
        result = await http_requests.prepare_request(
            runtime.http_client, runtime.clock, request, headers.values()
        ).execute()
    finally:
        await runtime.http_client.close()
    if result.status is None:
        return ConnectionTestResult(ok=False, message=result.reason.message if result.reason else "")
    # An API's base URL often has no resource, so only an authentication failure or a server error fails the test.
    is_ok = result.status not in {401, 403, 407} and result.status < 500
    return ConnectionTestResult(ok=is_ok, message=f"GET {url} answered {result.status}.")
