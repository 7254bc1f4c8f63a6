"""Self-contained specifications of data tasks, for processes that have no access to the store.

Input and output tables are Parquet files, which a specification identifies by their keys in the blob store.
"""

from typing import Annotated, Literal

from pydantic import Field

from chalicelib.domain.common.model import Model


class InstantText(str):
    """A parameter that is an ISO 8601 instant, as opposed to text that a user's format pattern made to resemble one."""


class UnixTimeText(str):
    """A parameter that is an instant in seconds since the epoch."""


class Column(Model):
    name: str
    type: str


class TableMetadata(Model):
    row_count: int = Field(alias="rows")
    size_bytes: int = Field(alias="size")
    """The size of the Parquet file."""
    columns: list[Column]


class SqlTaskSpec(Model):
    """Executes SQL statements. An `import` is a single query, and does not modify its source database."""

    kind: Literal["import", "script"]
    url: str
    password: str | None = None
    sql: str
    parameters: list[str | None] = Field(default_factory=list)
    """The values for `format_marker(0)`, `(1)` and so on. Nothing else in `sql` is a parameter."""
    instants: list[int] | None = None
    """The indexes of the parameters that are instants."""
    unix_times: list[int] = Field(default_factory=list)
    """The indexes of the parameters that are seconds since the epoch."""
    output: str | None = None
    """The blob key to which the last result set is written."""
    transaction: bool = True
    """If false, each statement is committed separately."""

    @property
    def typed_parameters(self) -> list[str | None]:
        """The parameters, with each instant as an `InstantText` or a `UnixTimeText`."""
        return [text and self._get_parameter_type(index)(text) for index, text in enumerate(self.parameters)]

    def _get_parameter_type(self, index: int) -> type[str]:
        if index in (self.instants or ()):
            return InstantText
        return UnixTimeText if index in self.unix_times else str

    @property
    def input_keys(self) -> list[str]:
        return []

    @property
    def output_keys(self) -> list[str]:
        return [self.output] if self.output else []


class FlowQuery(Model):
    name: str
    sql: str
    parameters: list[str | None] = Field(default_factory=list)
    instants: list[int] = Field(default_factory=list)
    """The indexes of the parameters that are instants."""


class FlowTaskSpec(Model):
    kind: Literal["flow"] = "flow"
    inputs: dict[str, str]
    """The blob key of each table that the queries may reference, by table name."""
    readable_names: list[str] = Field(default_factory=list, alias="readable")
    """The names of all sources and earlier nodes, for error messages. `inputs` has only those that are referenced."""
    queries: list[FlowQuery]
    """The queries in execution order. Each may also reference the queries before it."""
    outputs: dict[str, str]
    """The name of the query or input to write, by blob key."""
    sample_rows: int | None = None
    """Read only this many rows of each input, and show the first rows of each query in the log."""

    @property
    def input_keys(self) -> list[str]:
        return list(self.inputs.values())

    @property
    def output_keys(self) -> list[str]:
        return list(self.outputs)


class RecipientResults(Model):
    """The delivery status of each recipient of a mail, across all attempts of a run."""

    delivered: list[str] = Field(default_factory=list)
    deferred: dict[str, str] = Field(default_factory=dict)
    """The 4xx reply for each address that a retry is sent to."""
    rejected: dict[str, str] = Field(default_factory=dict)
    """The 5xx reply for each address that is not retried."""


class MailTaskSpec(Model):
    kind: Literal["mail"] = "mail"
    message_id: str
    sender: str
    to: list[str]
    cc: list[str]
    omitted: list[str] = Field(default_factory=list)
    """The job's recipients that are deactivated or deleted users, for the log."""
    subject: str
    text: str
    attachments: dict[str, str]
    """The blob key of each datasource to attach as CSV, by datasource name."""
    smtp_url: str | None = Field(default=None, alias="relay")
    """The URL of the SMTP server. None selects the backend's own mail service."""
    password: str | None = None
    previous_results: RecipientResults = Field(default_factory=RecipientResults)

    @property
    def input_keys(self) -> list[str]:
        return list(self.attachments.values())

    @property
    def output_keys(self) -> list[str]:
        return []


DataTaskSpec = Annotated[SqlTaskSpec | FlowTaskSpec | MailTaskSpec, Field(discriminator="kind")]


class DataTaskResult(Model):
    failure: str | None = None
    """The user-facing failure message, which contains no password."""
    is_retryable: bool = Field(default=True, alias="retryable")
    tables: dict[str, TableMetadata] = Field(default_factory=dict)
    """The metadata of each table that was written, by blob key."""
    has_committed: bool = Field(default=False, alias="committed")
    """Whether a SQL script may have left changes in its database, which a retry would repeat."""
    recipients: RecipientResults | None = None


def format_marker(index: int) -> str:
    """Return the marker for the bound parameter `index`. SQL with a NUL is rejected, so users cannot forge a marker."""
    return f"\0{index}\0"


def find_parameter_indexes(parameters: list[str | None], parameter_type: type[str]) -> list[int]:
    return [index for index, value in enumerate(parameters) if isinstance(value, parameter_type)]
