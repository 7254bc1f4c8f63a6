"""Transfers the input tables and the outputs of a data task on Fargate, without AWS credentials.

The task has presigned URLs for its own files only. They expire with the credentials that signed them, so each poll of
the task signs a new set, which includes the URL for fetching the next set.
"""

import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import BinaryIO
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from pydantic import Field

from chalicelib.domain.common.model import Model
from chalicelib.domain.data.task_specs import DataTaskResult, DataTaskSpec
from chalicelib.ports.blobs import BlobStoreUnavailableError

MAX_OUTPUT_BYTES = 5 * 1000**3  # S3's limit for one PUT.

_RENEW_INTERVAL = 30
_SOCKET_TIMEOUT = 60
_RETRY_DELAYS = (1, 2, 5, 15, 30, 60, 60)  # In seconds. The total exceeds two polls, each of which signs new URLs.
_TRANSFER_ERRORS = (OSError, HTTPException)


class PresignedUrls(Model):
    renewal: str
    report: str
    tables: dict[str, str]


class TaskPayload(Model):
    spec: DataTaskSpec = Field(alias="order")
    renewal: str


class PresignedTransfer:
    def __init__(self, payload: TaskPayload) -> None:
        self.spec = payload.spec
        self._renewal_url = payload.renewal
        threading.Thread(target=self._renew_periodically, daemon=True).start()

    def fetch_file(self, key: str, file: Path) -> Path | None:
        def download_file(urls: PresignedUrls) -> Path | None:
            try:
                with urlopen(urls.tables[key], timeout=_SOCKET_TIMEOUT) as response, file.open("wb") as output:
                    shutil.copyfileobj(response, output)
                    if response.length:  # A read with a size argument does not raise when the connection breaks.
                        raise ConnectionError("the download was truncated")
            except HTTPError as error:
                if error.code != HTTPStatus.NOT_FOUND:
                    raise
                return None
            return file

        return self._transfer_with_retry(download_file)

    def put_file(self, key: str, file: Path) -> None:
        if (size_bytes := file.stat().st_size) > MAX_OUTPUT_BYTES:
            raise BlobStoreUnavailableError(
                f"it has {size_bytes:,} bytes, and an environment can store at most {MAX_OUTPUT_BYTES:,}; "
                "select fewer rows or columns, or split it"
            )

        def upload_file(urls: PresignedUrls) -> None:
            with file.open("rb") as content:
                _put_object(urls.tables[key], content, size_bytes)

        self._transfer_with_retry(upload_file)

    def write_result(self, result: DataTaskResult) -> None:
        content = result.model_dump_json().encode()
        self._transfer_with_retry(lambda urls: _put_object(urls.report, content, len(content)))

    def _transfer_with_retry[T](self, transfer: Callable[[PresignedUrls], T]) -> T:
        for delay_seconds in _RETRY_DELAYS:
            with suppress(*_TRANSFER_ERRORS):
                return transfer(self._renew_urls())
            time.sleep(delay_seconds)
        try:
            return transfer(self._renew_urls())
        except _TRANSFER_ERRORS as error:
            raise BlobStoreUnavailableError(f"the transfer to or from S3 kept failing: {error}") from None

    def _renew_urls(self) -> PresignedUrls:
        with urlopen(self._renewal_url, timeout=_SOCKET_TIMEOUT) as response:
            urls = PresignedUrls.model_validate_json(response.read())
        self._renewal_url = urls.renewal
        return urls

    def _renew_periodically(self) -> None:
        while True:
            time.sleep(_RENEW_INTERVAL)
            with suppress(*_TRANSFER_ERRORS):
                self._renew_urls()


def _put_object(url: str, content: bytes | BinaryIO, size_bytes: int) -> None:
    # The condition is signed, so a URL that outlives the task cannot overwrite a published table.
    headers = {"If-None-Match": "*", "Content-Length": str(size_bytes), "Content-Type": "application/octet-stream"}
    try:
        urlopen(Request(url, content, headers, method="PUT"), timeout=_SOCKET_TIMEOUT).close()
    except HTTPError as error:
        # A 412 means that this upload already succeeded, and its response was lost.
        if error.code != HTTPStatus.PRECONDITION_FAILED:
            raise
