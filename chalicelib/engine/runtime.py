"""The ports, limits and capabilities that a backend supplies to the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from chalicelib.domain.runs.run import CLAIM_LOOKAHEAD
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.ports.aws_client import AwsClient
from chalicelib.ports.blobs import BlobStore
from chalicelib.ports.clock import Clock
from chalicelib.ports.databases import DatabaseClient
from chalicelib.ports.http import HttpClient
from chalicelib.ports.mail import Mailer, SmtpSender
from chalicelib.ports.metrics import MetricsRecorder
from chalicelib.ports.queue import Queue
from chalicelib.ports.table_reader import TableReader
from chalicelib.ports.tasks import TaskRunner
from chalicelib.ports.vault import Vault
from chalicelib.store.repository import Repository


@dataclass(frozen=True)
class Limits:
    queue_timeout: timedelta
    lease_duration: timedelta
    max_attempt_duration: timedelta
    max_concurrent_calls: int
    poll_interval: timedelta
    """The interval at which a task or group is polled if no message arrives."""
    shard_count: int = 1
    """The number of shards of the store's index."""
    new_job_lookahead: timedelta = CLAIM_LOOKAHEAD
    """The period for which a new job claims its own slots. A tick claims the later ones in time."""
    max_concurrent_tasks: Mapping[TaskPool, int] = field(default_factory=dict)
    """The limit of each task pool, across all processes that share the store. An absent pool is unbounded."""


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    runs_local_tasks: bool = False
    """Whether tasks are processes of an environment's `os_user`. Otherwise they are containers of its `image`."""
    exposes_store_to_tasks: bool = False
    """Whether the store is in files that a task could read if it ran as root or as Slotwise's own OS user."""
    opens_sqlite_files: bool = False
    """Whether a SQL connection can open a SQLite file that persists between tasks."""


@dataclass(frozen=True)
class MailSender:
    mailer: Mailer
    address: str


@dataclass(frozen=True)
class Runtime:
    repository: Repository
    queue: Queue
    clock: Clock
    http_client: HttpClient
    vault: Vault
    smtp: SmtpSender
    databases: DatabaseClient
    aws_client: AwsClient
    tasks: TaskRunner
    blobs: BlobStore
    table_reader: TableReader
    metrics: MetricsRecorder
    limits: Limits
    mail_sender: MailSender | None = None
    """The backend's built-in mail service, or None if it has none."""
    capabilities: Capabilities = Capabilities()
