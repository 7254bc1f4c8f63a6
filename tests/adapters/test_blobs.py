import io
import random
import stat
from urllib.parse import parse_qs, urlsplit

import pytest
from urllib3.exceptions import SSLError

from chalicelib.aws import clients
from chalicelib.aws.s3 import S3BlobStore
from chalicelib.local.files.blobs import FileBlobStore
from chalicelib.ports.blobs import BlobStoreUnavailableError

CONTENT = random.Random(1).randbytes(1_000_000)


@pytest.fixture
def files(tmp_path):
    return FileBlobStore(tmp_path / "blobs")


@pytest.fixture
def s3(aws):
    clients.get_s3().create_bucket(Bucket="files")
    return S3BlobStore("files")


@pytest.fixture(params=["files", "s3"])
def blobs(request):
    return request.getfixturevalue(request.param)


def test_blob_is_readable_until_deleted(blobs):
    assert (blobs.get("logs/a/1"), blobs.exists("logs/a/1")) == (None, False)
    blobs.put("logs/a/1", b"")
    blobs.put("logs/a/2", b"\0two")
    assert (blobs.get("logs/a/1"), blobs.exists("logs/a/1")) == (b"", True)
    blobs.delete([])
    blobs.delete(["logs/a/1", "logs/never"])
    assert (blobs.get("logs/a/1"), blobs.get("logs/a/2")) == (None, b"\0two")


def test_imported_file_supports_random_access(blobs, tmp_path):
    (tmp_path / "table").write_bytes(CONTENT)
    blobs.put_file("data/t.parquet", tmp_path / "table")
    with blobs.open("data/t.parquet") as file:
        assert (file.seek(-8, io.SEEK_END), file.read(100), file.read(1)) == (len(CONTENT) - 8, CONTENT[-8:], b"")
        file.seek(5)
        assert (file.read(300_000), file.tell(), file.read()) == (CONTENT[5:300_005], 300_005, CONTENT[300_005:])


def test_missing_blob_or_source_file_raises_unavailable_error(blobs, tmp_path):
    with pytest.raises(BlobStoreUnavailableError):
        blobs.open("data/gone")
    with pytest.raises(BlobStoreUnavailableError):
        blobs.put_file("data/new", tmp_path / "nothing")
    assert not blobs.exists("data/new")


def test_files_are_private_and_deleted_completely(files, tmp_path):
    (tmp_path / "table").write_bytes(b"rows")
    (tmp_path / "table").chmod(0o666)
    files.put_file("data/a/1", tmp_path / "table")
    assert {stat.S_IMODE(path.stat().st_mode) for path in [files.directory, *files.directory.rglob("*")]} == {
        0o700,
        0o600,
    }
    assert files.get_download_location("data/a/1", "a.parquet").read_bytes() == b"rows"
    files.delete(["data/a/1"])
    assert list(files.directory.iterdir()) == []


@pytest.mark.parametrize("key", ["", "/etc/passwd", "../slotwise.db", "a/../../b", "a//b", "a/.", "a b", "a\n"])
def test_key_cannot_escape_directory(files, key):
    with pytest.raises(ValueError, match="is not a key"):
        files.get(key)


def test_reading_footer_fetches_only_its_byte_range(s3):
    s3.put("data/t", CONTENT)
    ranges = []

    def record_range(params, **_):
        ranges.append(params["Range"])

    clients.get_s3().meta.events.register("provide-client-params.s3.GetObject", record_range)
    with s3.open("data/t") as file:
        file.seek(-8, io.SEEK_END)
        file.read(8)
    clients.get_s3().meta.events.unregister("provide-client-params.s3.GetObject", record_range)
    assert ranges == ["bytes=999992-999999"]


def test_download_url_expires_and_escapes_file_name(s3):
    query = parse_qs(urlsplit(s3.get_download_location("data/t", 'é";\r\n.csv')).query)
    assert query["X-Amz-Expires"] == ["300"]
    assert query["response-content-disposition"] == ["attachment; filename*=UTF-8''%C3%A9%22%3B%0D%0A.csv"]


def test_access_denied_is_not_reported_as_missing_blob(s3, aws):
    aws.intercept_requests("GET /data/t", lambda *_: (403, {}, "<Error><Code>AccessDenied</Code></Error>"))
    with pytest.raises(BlobStoreUnavailableError, match="AccessDenied"):
        s3.get("data/t")


def test_delete_failure_in_200_response_is_reported(s3, aws):
    result = "<DeleteResult><Error><Key>data/t</Key><Code>AccessDenied</Code></Error></DeleteResult>"
    aws.intercept_requests("POST /", lambda *_: (200, {}, result))
    with pytest.raises(BlobStoreUnavailableError, match="data/t from files: AccessDenied"):
        s3.delete(["data/t"])


def test_conflicting_conditional_write_is_retried(s3, aws):
    conflict = 409, {}, "<Error><Code>ConditionalRequestConflict</Code></Error>"
    aws.intercept_requests("PUT /taken", lambda *_: conflict)
    assert s3.put_if_absent("taken", b"first") == b"first"
    aws.intercept_requests("PUT /taken", lambda *_: conflict, request_count=3)
    assert s3.put_if_absent("taken", b"second") == b"first"
    aws.intercept_requests("PUT /taken", lambda *_: conflict, request_count=4)
    with pytest.raises(BlobStoreUnavailableError, match="keep changing it"):
        s3.put_if_absent("taken", b"third")


def test_tls_error_during_body_raises_unavailable_error(s3, monkeypatch):
    def raise_ssl_error(*_):
        raise SSLError("record layer failure")

    s3.put("data/t", b"rows")
    monkeypatch.setattr("moto.core.botocore_stubber.MockRawResponse.read", raise_ssl_error)
    with pytest.raises(BlobStoreUnavailableError, match="record layer failure"):
        s3.get("data/t")


def test_stat_error_is_not_reported_as_missing_blob(files):
    files.directory.symlink_to(files.directory)  # A symlink loop fails for root too, unlike a missing permission.
    with pytest.raises(BlobStoreUnavailableError, match="symbolic links"):
        files.exists("table")
