import base64

import pytest

from chalicelib.net.smtp import SmtpClient
from chalicelib.ports.http import HttpCallError
from tests.permissions.api_actions import URL_CHANGE_PATCH, create_connection
from tests.support.harness import TARGET_URL
from tests.support.smtp_server import run_smtp_server


def find_files_containing(directory, text):
    return [path for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def run_and_get_headers(harness):
    harness.admin.post("/jobs/job/run")
    harness.drain_queue()
    return harness.target.requests[-1].headers


def test_secret_is_sent_replaced_and_removed_but_never_returned(harness):
    assert create_connection(harness, secret="first-secret")["hasSecret"] is True
    harness.create_job(httpTarget={"url": TARGET_URL, "connection": "api"})
    assert run_and_get_headers(harness)["Authorization"] == "Bearer first-secret"
    harness.admin.patch("/connections/api", harness.admin.get("/connections/api") | {"header": "X-Api-Key"})
    assert run_and_get_headers(harness)["X-Api-Key"] == "first-secret"
    harness.admin.patch("/connections/api", {"secret": "second-secret"})
    assert run_and_get_headers(harness)["X-Api-Key"] == "second-secret"
    assert harness.admin.patch("/connections/api", {"secret": None})["hasSecret"] is False
    assert "X-Api-Key" not in run_and_get_headers(harness)
    assert "-secret" not in str(harness.admin.list_all("/audit"))


def test_username_in_url_enables_basic_authentication(sqlite_harness):
    create_connection(sqlite_harness, url="https://ops@target.example", secret="hunter2")
    sqlite_harness.create_job(httpTarget={"url": TARGET_URL, "connection": "api"})
    assert run_and_get_headers(sqlite_harness)["Authorization"] == "Basic " + base64.b64encode(b"ops:hunter2").decode()


def test_local_secret_is_stored_in_one_private_file_and_deleted(sqlite_harness, tmp_path):
    create_connection(sqlite_harness, secret="first-secret")
    [file] = find_files_containing(tmp_path, "first-secret")
    assert file.stat().st_mode & 0o077 == 0
    sqlite_harness.admin.post(
        "/connections", {"name": "api", "kind": "http", "url": TARGET_URL, "secret": "a-secret"}, status=409
    )
    sqlite_harness.admin.patch("/connections/api", {"secret": "second-secret"})
    sqlite_harness.admin.delete("/connections/api")
    assert find_files_containing(tmp_path, "-secret") == []


def test_url_change_requires_new_secret_and_fails_jobs_with_old_url(sqlite_harness):
    create_connection(sqlite_harness, secret="first-secret")
    sqlite_harness.create_job(httpTarget={"url": TARGET_URL, "connection": "api"})
    url_patch = {"url": "https://elsewhere.example"}
    for patch in url_patch, url_patch | {"secret": "********"}:
        assert sqlite_harness.admin.patch("/connections/api", patch, status=400)["errors"][0]["field"] == "secret"
    sqlite_harness.admin.patch("/connections/api", url_patch | {"secret": "second-secret"})
    sqlite_harness.admin.post("/jobs/job/run")
    sqlite_harness.drain_queue()
    assert (sqlite_harness.target.call_count, sqlite_harness.get_history()) == (
        0,
        [("08:55", "FAILED", "connection-unusable")],
    )


def test_errors_do_not_reveal_inaccessible_connection(sqlite_harness, author):
    create_connection(sqlite_harness)
    author.create_job(folder="Sales")
    hidden_problem, absent_problem = (
        author.patch("/jobs/job", {"httpTarget": {"connection": name}}, status=403) for name in ("api", "xyz")
    )
    assert hidden_problem["detail"] == absent_problem["detail"].replace("xyz", "api")

    sqlite_harness.admin.patch("/jobs/job", {"httpTarget": {"connection": "api"}})
    sqlite_harness.admin.patch("/connections/api", {"url": "https://internal.example"})
    assert "internal" not in str(author.patch("/jobs/job", URL_CHANGE_PATCH, status=403))


def test_connection_in_use_cannot_be_deleted(sqlite_harness):
    create_connection(sqlite_harness)
    sqlite_harness.create_job(httpTarget={"url": TARGET_URL, "connection": "api"})
    assert "'job'" in sqlite_harness.admin.delete("/connections/api", status=409)["detail"]
    sqlite_harness.admin.delete("/jobs/job")
    sqlite_harness.admin.delete("/connections/api")


@pytest.mark.parametrize(
    ("kind", "url"),
    [
        ("http", "https://ops:hunter2@x@host"),
        ("http", "https://host/?api_key=hunter2"),
        ("sql", "postgresql://ops:hunter2?x@host/db"),
        ("sql", "postgresql://ops:hunter2/x@host/db"),
        ("sql", "postgresql://host/db?password=hunter2"),
        ("sql", "postgresql://host/db?sslpassword=hunter2"),
        ("sql", "mssql+pyodbc:///?odbc_connect=UID%3Dops%3BPWD%3Dhunter2"),
        ("sql", "host=db password=hunter2"),
        ("sql", "ops:hunter2@host/db"),
    ],
)
def test_url_with_unextractable_password_is_rejected_without_echoing_it(sqlite_harness, kind, url):
    problem = sqlite_harness.admin.post("/connections", {"name": "db", "kind": kind, "url": url}, status=400)
    assert problem["errors"][0]["field"] == "url"
    assert "hunter2" not in str(problem)


def test_password_in_url_is_stored_as_secret(sqlite_harness):
    admin = sqlite_harness.admin
    created = admin.post("/connections", {"name": "api", "kind": "http", "url": "https://ops:hunter1@target.example"})
    updated = admin.patch("/connections/api", {"url": "https://ops:hunter%402@target.example"})
    assert [(connection["url"], connection["hasSecret"]) for connection in (created, updated)] == [
        ("https://ops@target.example", True)
    ] * 2
    sqlite_harness.create_job(httpTarget={"url": TARGET_URL, "connection": "api"})
    assert run_and_get_headers(sqlite_harness)["Authorization"] == "Basic " + base64.b64encode(b"ops:hunter@2").decode()
    conflict_problem = admin.patch(
        "/connections/api", {"url": "https://ops:hunter3@target.example", "secret": "other"}, status=400, field="url"
    )
    assert "hunter" not in str([conflict_problem, admin.list_all("/audit")])


def test_ordinary_url_parameters_are_not_treated_as_passwords(sqlite_harness):
    url = "postgresql://ops@host:5432/db?sslmode=require&sslkey=client.pem&target_session_attrs=read-only"
    assert create_connection(sqlite_harness, kind="sql", url=url)["url"] == url


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"kind": "smtp", "url": "smtp://host"}, "from"),
        ({"kind": "smtp", "url": TARGET_URL, "from": "jobs@example.com"}, "url"),
        ({"kind": "aws"}, "roleArn"),
        ({"kind": "aws", "roleArn": "arn:aws:iam::123456789012:role/jobs", "url": TARGET_URL}, "url"),
        ({"kind": "http", "url": TARGET_URL, "secret": "hunter2\r\nX-Other: 1"}, "secret"),
        ({"kind": "http", "url": TARGET_URL, "secret": "hunter2" * 600}, "secret"),
    ],
)
def test_fields_are_validated_per_connection_kind(sqlite_harness, fields, field):
    problem = sqlite_harness.admin.post("/connections", {"name": "new", **fields}, status=400)
    assert problem["errors"][0]["field"] == field
    assert "hunter2" not in str(problem)


@pytest.mark.parametrize(
    ("response", "expected_ok"), [(200, True), (404, True), (401, False), (HttpCallError("No route."), False)]
)
def test_http_connection_test_sends_secret(sqlite_harness, response, expected_ok):
    create_connection(sqlite_harness, secret="hunter2")
    sqlite_harness.target.enqueue_responses(response)
    assert sqlite_harness.admin.post("/connections/api/test")["ok"] is expected_ok
    assert sqlite_harness.target.get_header_values("Authorization") == ["Bearer hunter2"]


def test_smtp_connection_test_authenticates(sqlite_harness):
    with run_smtp_server(login=("ops", "hunter2")) as server:
        sqlite_harness.replace_ports(smtp=SmtpClient(server.tls))
        create_connection(
            sqlite_harness, kind="smtp", url=server.url, secret="wrong-word", **{"from": "jobs@example.com"}
        )
        server.replies["AUTH"] = "535 wrong-word is wrong"
        test_result = sqlite_harness.admin.post("/connections/api/test")
        assert (test_result["ok"], "535" in test_result["message"], "wrong-word" in test_result["message"]) == (
            False,
            True,
            False,
        )
        sqlite_harness.admin.patch("/connections/api", {"secret": "hunter2"})
        assert sqlite_harness.admin.post("/connections/api/test")["ok"] is True
    assert server.messages == []
