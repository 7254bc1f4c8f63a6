"""Builds the runtime of the AWS backend, on DynamoDB, SQS, SSM and SES."""

from dataclasses import replace
from datetime import timedelta

from pydantic import Field

from chalicelib.aws.dynamodb.store import DynamoStore
from chalicelib.aws.metrics import EmbeddedMetrics
from chalicelib.aws.sqs import SqsQueue
from chalicelib.aws.ssm import SsmVault
from chalicelib.data.databases import SqlDatabaseClient
from chalicelib.data.tables import DuckDbTableReader
from chalicelib.engine.runtime import MailSender, Runtime
from chalicelib.ports.clock import SystemClock
from chalicelib.store.repository import Repository
from chalicelib.wiring.config import EngineConfig, TaskConfig
from chalicelib.wiring.lazy_proxy import create_lazy_proxy
lazy from chalicelib.aws.calls.client import StsAwsClient
lazy from chalicelib.aws.s3 import S3BlobStore
lazy from chalicelib.aws.ses import SesMailer
lazy from chalicelib.net.http.client import AiohttpClient
lazy from chalicelib.net.smtp import SmtpClient
lazy from chalicelib.wiring.aws_tasks import create_aws_task_runner

MAX_CONCURRENT_CALLS = 800
"""Each call needs a file descriptor, and a Lambda has 1,024."""

_MAX_CSV_BYTES = 50 * 1000**2
"""CSV conversion was measured at 10 MB/s. The API Lambda has about half a core, and 29 s including the upload."""

_INVOCATION_OVERHEAD = timedelta(minutes=1)
"""The time that an invocation needs in addition to its longest attempt."""


class StackConfig(EngineConfig, TaskConfig):
    table: str
    secret_prefix: str
    shards: int = Field(default=8, ge=1, description="Of the index. It can be raised, but never lowered.")
    worker_timeout_seconds: int = Field(default=900, gt=60)


def create_aws_runtime(config: StackConfig) -> Runtime:
    max_attempt_duration = timedelta(seconds=config.worker_timeout_seconds) - _INVOCATION_OVERHEAD
    limits = config.build_limits(
        max_attempt_duration=max_attempt_duration,
        max_concurrent_calls=MAX_CONCURRENT_CALLS,
        poll_interval=timedelta(seconds=50),
    )
    blobs = create_lazy_proxy(lambda: S3BlobStore(config.bucket))
    return Runtime(
        repository=Repository(DynamoStore(config.table, config.shards)),
        queue=SqsQueue(config.queue_url),
        clock=SystemClock(),
        http_client=create_lazy_proxy(lambda: AiohttpClient(loopback=False)),
        vault=SsmVault(config.secret_prefix),
        smtp=create_lazy_proxy(lambda: SmtpClient()),
        databases=SqlDatabaseClient(forbidden_directory=None),
        aws_client=create_lazy_proxy(lambda: StsAwsClient()),
        tasks=create_lazy_proxy(lambda: create_aws_task_runner(config)),
        blobs=blobs,
        table_reader=DuckDbTableReader(blobs, max_csv_bytes=_MAX_CSV_BYTES),
        metrics=EmbeddedMetrics(config.stack, SystemClock()),
        limits=replace(limits, shard_count=config.shards),
        mail_sender=MailSender(create_lazy_proxy(lambda: SesMailer()), config.mail_from) if config.mail_from else None,
    )
