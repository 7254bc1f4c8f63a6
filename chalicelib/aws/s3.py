"""The blob store on an S3 bucket."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote

from boto3.exceptions import Boto3Error
from botocore.exceptions import ClientError
from urllib3.exceptions import SSLError

from chalicelib.aws import backoff, clients
from chalicelib.aws.errors import get_error_code
from chalicelib.ports.blobs import BlobStoreUnavailableError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_DOWNLOAD_URL_SECONDS = 300
_READ_AHEAD_BYTES = 64 * 1024
_MAX_ATTEMPTS = 4
_MAX_DELETE_KEYS = 1000  # S3's limit.
# S3 returns these codes only to a role that may list the bucket. Other roles get a 403.
_NOT_FOUND_CODES = ("NoSuchKey", "404")


class S3BlobStore:
    def __init__(self, bucket: str) -> None:
        self.bucket = bucket

    def put(self, key: str, content: bytes) -> None:
        with _translate_errors(self.bucket):
            clients.get_s3().put_object(Bucket=self.bucket, Key=key, Body=content)

    def put_if_absent(self, key: str, content: bytes) -> bytes:
        """Write `content` unless `key` exists, and return the stored content in both cases."""
        with _translate_errors(self.bucket):
            with _suppress_error_codes("PreconditionFailed"):
                self._put_conditionally(key, content)
                return content
            return clients.get_s3().get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def get(self, key: str) -> bytes | None:
        with _translate_errors(self.bucket), _suppress_error_codes(*_NOT_FOUND_CODES):
            return clients.get_s3().get_object(Bucket=self.bucket, Key=key)["Body"].read()
        return None

    def exists(self, key: str) -> bool:
        return self.get_write_time(key) is not None

    def get_write_time(self, key: str) -> datetime | None:
        """Return the modification time of `key` with a precision of one second, or None if `key` does not exist."""
        with _translate_errors(self.bucket), _suppress_error_codes(*_NOT_FOUND_CODES):
            return clients.get_s3().head_object(Bucket=self.bucket, Key=key)["LastModified"]
        return None

    def put_file(self, key: str, file: Path) -> None:
        with _translate_errors(self.bucket):
            clients.get_s3().upload_file(str(file), self.bucket, key)

    def fetch_file(self, key: str, file: Path) -> Path | None:
        with _translate_errors(self.bucket), _suppress_error_codes(*_NOT_FOUND_CODES):
            clients.get_s3().download_file(self.bucket, key, str(file))
            return file
        return None

    def open(self, key: str) -> BinaryIO:
        with _translate_errors(self.bucket):
            size_bytes = clients.get_s3().head_object(Bucket=self.bucket, Key=key)["ContentLength"]
        return io.BufferedReader(_RangeReader(self.bucket, key, size_bytes), _READ_AHEAD_BYTES)

    def get_download_location(self, key: str, filename: str) -> str:
        disposition = f"attachment; filename*=UTF-8''{quote(filename, safe='')}"
        return self.presign_url("get_object", key, _DOWNLOAD_URL_SECONDS, ResponseContentDisposition=disposition)

    def presign_url(self, method: str, key: str, expiry_seconds: int, **parameters: str) -> str:
        """Return a presigned URL that expires after `expiry_seconds`, or earlier if this process's credentials
        expire.
        """
        with _translate_errors(self.bucket):
            return clients.get_s3().generate_presigned_url(
                method, {"Bucket": self.bucket, "Key": key, **parameters}, expiry_seconds
            )

    def delete(self, keys: Sequence[str]) -> None:
        for batch in batched(keys, _MAX_DELETE_KEYS):
            with _translate_errors(self.bucket):
                response = clients.get_s3().delete_objects(
                    Bucket=self.bucket,
                    Delete={"Objects": [{"Key": key} for key in batch], "Quiet": True},
                )
            if errors := response.get("Errors"):
                raise BlobStoreUnavailableError(
                    f"cannot delete {errors[0]['Key']} from {self.bucket}: {errors[0]['Code']}"
                )

    def _put_conditionally(self, key: str, content: bytes) -> None:
        for _ in backoff.iterate_attempts(_MAX_ATTEMPTS):
            with _suppress_error_codes(
                "ConditionalRequestConflict"
            ):  # This error requires a retry, which botocore does not perform.
                clients.get_s3().put_object(Bucket=self.bucket, Key=key, Body=content, IfNoneMatch="*")
                return
        raise BlobStoreUnavailableError(f"cannot write {key} to {self.bucket}: other requests keep changing it")


class _RangeReader(io.RawIOBase):
    def __init__(self, bucket: str, key: str, size_bytes: int) -> None:
        self._bucket, self._key, self._size_bytes = bucket, key, size_bytes
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size_bytes}[whence]
        if position < 0:
            raise OSError(f"cannot seek to {position} in {self._key}")
        self._position = position
        return position

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        content = self._read_range(len(view))
        view[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._read_range(self._size_bytes)

    def _read_range(self, byte_count: int) -> bytes:
        start, end = self._position, min(self._position + byte_count, self._size_bytes)
        if start >= end:
            return b""
        with _translate_errors(self._bucket):
            response = clients.get_s3().get_object(Bucket=self._bucket, Key=self._key, Range=f"bytes={start}-{end - 1}")
            content = response["Body"].read()
        self._position = end
        return content


@contextmanager
def _suppress_error_codes(*codes: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if get_error_code(error) not in codes:
            raise


@contextmanager
def _translate_errors(bucket: str) -> Iterator[None]:
    try:
        yield
    # botocore does not wrap an SSLError from a response body.
    except (*clients.SDK_ERRORS, Boto3Error, OSError, SSLError) as error:
        raise BlobStoreUnavailableError(f"cannot use the bucket {bucket}: {error}") from error
