"""Defines connections: the addresses and secrets that administrators grant for jobs to use."""

import re
from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import unquote

from pydantic import Field

from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.model import Model, Record, validate_on_input
from chalicelib.domain.common.names import Description, NewName, Sender, split_url
from chalicelib.domain.common.validation import create_field_error, is_unchanged_value
from chalicelib.domain.resources.database_urls import validate_database_url
from chalicelib.domain.security.redaction import MASK
from chalicelib.domain.targets.http_headers import HeaderName

ConnectionKind = Literal["http", "sql", "smtp", "aws"]

_SCHEMES_BY_KIND = {"http": ("https", "http"), "smtp": ("smtp", "smtps", "smtp+plain")}
_FIELDS_BY_KIND = {"http": {"url", "header"}, "sql": {"url"}, "smtp": {"url", "from"}, "aws": {"roleArn"}}
_OPTIONAL_FIELDS = {"header"}
_SECRET_PARAMETER_PATTERN = re.compile(
    r"(passw(or)?d|pwd|secret|token|credentials?|signature|\bsig|\bauth|jwt|(?<!ssl)(?<!ssl_)key) *=", re.IGNORECASE
)
"""Also matches inside a value, as in ODBC connection strings. `sslkey` is excluded, because it is only a file name."""


def _validate_role_arn(text: str) -> str:
    if not re.fullmatch(r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]{1,576}", text, re.ASCII):
        raise ValueError("is not a role; write 'arn:aws:iam::123456789012:role/name'")
    return text


RoleArn = Annotated[str, validate_on_input(_validate_role_arn)]


class ConnectionSpec(Model):
    name: NewName
    kind: ConnectionKind
    description: Description = ""
    url: Annotated[str, Field(max_length=2048)] | None = Field(default=None, description="Without the password.")
    header: HeaderName | None = Field(default=None, description="`http`: send the secret as this header.")
    from_: Sender | None = Field(default=None, alias="from", description="`smtp`: the sender.")
    role_arn: RoleArn | None = None
    max_concurrency: int | None = Field(default=None, ge=1, le=500, description="Attempts that may use it at once.")

    @property
    def address(self) -> str:
        """The URL or role to which the connection's secret is sent."""
        return self.url or self.role_arn or ""

    def validate_fields(self, stored: Document | None = None) -> None:
        document = self.to_document()
        for name in ("url", "header", "from", "roleArn"):
            if document[name] is not None and name not in _FIELDS_BY_KIND[self.kind]:
                raise create_field_error(name, document[name], f"does not go with the kind {self.kind!r}; leave it out")
            if document[name] is None and name in _FIELDS_BY_KIND[self.kind] - _OPTIONAL_FIELDS:
                raise ValidationError(FieldViolation(name, f"is required for the kind {self.kind!r}"))
        try:
            if self.url is not None and not is_unchanged_value(stored, ["url"], self.url):
                self._validate_url(self.url)
        except ValueError as error:
            # A password in the userinfo or a parameter may contain any delimiter, so the whole URL is masked.
            raise create_field_error(
                "url", MASK if re.search("[@=]", self.address) else self.address, str(error)
            ) from None

    def _validate_url(self, url: str) -> None:
        if self.kind in _SCHEMES_BY_KIND:
            split_url(url, *_SCHEMES_BY_KIND[self.kind])
        if re.match(r"[^/]*//[^/@:]*:.*@", url) or _SECRET_PARAMETER_PATTERN.search(unquote(url)):
            raise ValueError("holds a password, which would show wherever the URL does; send it as `secret`")
        if self.kind == "sql":
            validate_database_url(url)


class Connection(Record):
    id: str
    spec: ConnectionSpec
    secret_id: str | None = None
    update_time: datetime
    revision: int = 1
