"""The process's AWS clients, each created on first use, and the thread pool for parallel calls."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session
from pynamodb.connection import Connection
lazy import boto3  # Only S3 needs boto3, for multipart uploads and downloads.

if TYPE_CHECKING:
    from mypy_boto3_ecs import ECSClient
    from mypy_boto3_logs import CloudWatchLogsClient
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_sqs import SQSClient
    from mypy_boto3_ssm import SSMClient


SDK_ERRORS = (BotoCoreError, ClientError)

_THREAD_COUNT = 32
_MAX_CONNECTIONS = 2 * _THREAD_COUNT  # Callers make single calls on their own threads, in addition to the executor's.

# Responses take milliseconds, so replacing an unresponsive connection is faster than waiting for it.
_CONNECT_TIMEOUT = 1
_READ_TIMEOUT = 3
_MAX_ATTEMPTS = 3
_SLOW_CALL_CONFIG = Config(
    read_timeout=15
)  # For calls that take seconds: starting a task, completing an upload, reading a log page.

_executor = ThreadPoolExecutor(_THREAD_COUNT, thread_name_prefix="aws")

# Each session parses the list of all AWS endpoints again, so the clients share one. A session is not thread-safe.
_get_session, _session_lock = cache(Session), threading.Lock()


def map_in_parallel[T, R](function: Callable[[T], R], arguments: Sequence[T]) -> list[R]:
    """Apply `function` to `arguments` on the shared executor.

    `function` must not call this again, which could deadlock.
    """
    if len(arguments) == 1:
        return [function(arguments[0])]
    return list(_executor.map(function, arguments))


def _cache_with_lock[T](factory: Callable[[], T]) -> Callable[[], T]:
    """Cache the result of `factory`. Without the lock, each thread of the first batch would create its own client."""
    lock, cached_factory = threading.Lock(), cache(factory)

    def get_instance() -> T:
        with lock:
            return cached_factory()

    return get_instance


@_cache_with_lock
def get_dynamodb() -> Connection:
    connection = Connection(
        connect_timeout_seconds=_CONNECT_TIMEOUT,
        read_timeout_seconds=_READ_TIMEOUT,
        max_pool_connections=_MAX_CONNECTIONS,
        retry_configuration={"mode": "standard", "total_max_attempts": _MAX_ATTEMPTS},
    )
    _ = connection.client  # Otherwise PynamoDB would create the client later, outside the lock.
    return connection


@_cache_with_lock
def get_sqs() -> SQSClient:
    return cast("SQSClient", _create_client("sqs", _build_config(_MAX_ATTEMPTS)))


@_cache_with_lock
def get_ssm() -> SSMClient:
    # SSM throttles at a few dozen requests a second, which a burst of cold workers can reach.
    return cast("SSMClient", _create_client("ssm", _build_config(max_attempts=5)))


@_cache_with_lock
def get_s3() -> S3Client:
    # Without these options, a presigned URL has the legacy signature and the global host, which redirects for a new
    # bucket.
    presign_config = Config(signature_version="s3v4", s3={"addressing_style": "virtual"})
    return boto3.Session().client(
        "s3", config=_build_config(_MAX_ATTEMPTS).merge(_SLOW_CALL_CONFIG).merge(presign_config)
    )


@_cache_with_lock
def get_ecs() -> ECSClient:
    return cast("ECSClient", _create_client("ecs", _build_config(_MAX_ATTEMPTS).merge(_SLOW_CALL_CONFIG)))


@_cache_with_lock
def get_logs() -> CloudWatchLogsClient:
    return cast("CloudWatchLogsClient", _create_client("logs", _build_config(_MAX_ATTEMPTS).merge(_SLOW_CALL_CONFIG)))


def _create_client(service: str, config: Config) -> Any:
    with _session_lock:
        return _get_session().create_client(service, config=config)


def _build_config(max_attempts: int) -> Config:
    return Config(
        connect_timeout=_CONNECT_TIMEOUT,
        read_timeout=_READ_TIMEOUT,
        max_pool_connections=_MAX_CONNECTIONS,
        retries={"mode": "standard", "total_max_attempts": max_attempts},
    )
