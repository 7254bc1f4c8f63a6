"""Each validation error names the field, the value and the remedy, and the rejected request writes nothing."""

import json

import pytest

from tests.support.harness import TARGET_URL, ApiTestClient, format_time, open_harness

NEW_JOB = {"name": "new", "httpTarget": {"url": TARGET_URL}}
EXPANDING_CHARACTER = "\u0958"  # A Devanagari letter that Unicode normalisation expands to two characters.


def build_http_target(**fields):
    return {"httpTarget": {"url": TARGET_URL, **fields}}


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with open_harness("sqlite", tmp_path_factory.mktemp("refusals")) as harness:
        harness.create_job("0 9 * * *")
        harness.create_job(name="paused", paused=True)
        harness.admin.post("/connections", {"name": "api", "kind": "http", "url": "https://api.example"})
        harness.store.write = lambda transactions: pytest.fail(f"a refused request wrote {transactions}")
        yield harness.admin


def get_validation_error(admin, method, path, body=None, **options):
    response = admin.send_request(method, path, body, **options)
    assert (response.status, response.headers["Content-Type"]) == (400, "application/problem+json"), response.text
    [error] = response.json["errors"]
    assert response.json["detail"] == f"{error['field']}: {error['message']}"
    return response.json["detail"]


INVALID_JOB_FIELDS = [
    ({"name": ""}, "name: ''", "give it a value"),
    ({"name": 7}, "name: 7", "put it in quotes"),
    ({"name": "a/b"}, "name: 'a/b'", "use `folder`"),
    ({"name": ".."}, "name: '..'", "use a name with a letter"),
    ({"name": "\u200d"}, "name: '\\u200d'", "use a name with a letter"),
    ({"name": " a"}, "name: ' a'", "remove it"),
    ({"name": "a\0"}, "name: 'a\\x00'", "U+0000; remove it"),
    ({"name": "a\u202eb"}, "name: 'a\\u202eb'", "U+202E; remove it"),
    ({"name": "a\xa0b"}, "name: 'a\\xa0b'", "U+00A0 (no-break space) at character 2"),
    ({"name": "a\u2009b"}, "name: 'a\\u2009b'", "U+2009 (thin space)"),
    ({"name": "a\u3164b"}, "name: 'a\u3164b'", "U+3164 (hangul filler)"),
    ({"name": "a\u200db"}, "name: 'a\\u200db'", "U+200D (zero width joiner)"),
    ({"folder": "a/b\u202fc"}, "folder: 'a/b\\u202fc'", "U+202F (narrow no-break space)"),
    ({"name": "x" * 129}, "name: 'xxx", "at most 128"),
    ({"name": EXPANDING_CHARACTER * 128}, f"name: '{EXPANDING_CHARACTER}", "at most 128"),
    ({"folder": EXPANDING_CHARACTER * 512}, f"folder: '{EXPANDING_CHARACTER}", "at most 512"),
    ({"folder": "a//b"}, "folder: 'a//b'", "'Sample/Flows'"),
    ({"folder": "a/" * 17}, "folder: 'a/a/", "at most 16 levels"),
    ({"description": "x" * 2001}, "description: 'xxx", "at most 2000"),
    ({"labels": {"tier": 1}}, "labels.tier: 1", "put it in quotes"),
    ({"labels": {"": "x"}}, "labels: ''", "give it a value"),
    ({"labels": {str(n): "" for n in range(33)}}, "labels: has too many", "at most 32"),
    ({"shedule": "@daily"}, "shedule:", "did you mean 'schedule'?"),
    ({"time_zone": "UTC"}, "time_zone:", "did you mean 'timeZone'?"),
    ({"retryPolicy": {"maxAtempts": 2}}, "retryPolicy.maxAtempts:", "did you mean 'maxAttempts'?"),
    ({"schedule": "61 * * * *"}, "schedule: '61 * * * *'", "59"),
    ({"timeZone": "Europe/Berln"}, "timeZone: 'Europe/Berln'", "try 'Europe/Berlin'"),
    ({"runAt": "2030-01-08T09:00:00"}, "runAt: '2030-01-08T09:00:00'", "with an offset; write"),
    ({"runAt": "2030-02-30T09:00:00Z"}, "runAt: '2030-02-30T09:00:00Z'", "day 30 must be in range 1..28"),
    ({"runAt": format_time("08:00")}, "runAt: '2030-01-07T08:00:00Z'", "send a time in the future"),
    ({"runAt": "0001-01-01T00:00:00+23:00"}, "runAt: '0001", "1970 to 8999"),
    ({"runAt": "8999-12-31T23:59:59.5Z"}, "runAt: '8999", "1970 to 8999"),
    ({"runAt": format_time("10:00"), "schedule": "* * * * *"}, "runAt: '2030", "send null for one"),
    ({"startNoLaterTime": format_time("08:00")}, "startNoLaterTime: '2030", "send another time"),
    (
        {"startNoEarlierTime": format_time("11:00"), "startNoLaterTime": format_time("10:00")},
        "startNoEarlierTime: '2030",
        "swap",
    ),
    ({"oneTimeLaunch": True, "schedule": ""}, "oneTimeLaunch: True", "use `runAt`"),
    ({"onlyOneInstance": "yes"}, "onlyOneInstance: 'yes'", "true or false"),
    ({"onOverlap": "wait"}, "onOverlap: 'wait'", "use 'skip'"),
    ({"maxMissedRuns": 10**400}, "maxMissedRuns: '1000", "0…' is too large; use at most 50"),
    ({"responseTimeOut": "5 minutes"}, "responseTimeOut: '5 minutes'", "'5m'"),
    ({"responseTimeOut": -1}, "responseTimeOut: -1", "whole seconds"),
    ({"responseTimeOut": 0}, "responseTimeOut: 0", "use '1s' to '7d'"),
    ({"retryPolicy": {"maxAttempts": 0}}, "retryPolicy.maxAttempts: 0", "at least 1"),
    ({"retryPolicy": 3}, "retryPolicy: 3", "inside { and }"),
    ({"alert": {"emails": ["ops"]}}, "alert.emails.0: 'ops'", "'ops@example.com'"),
    ({"httpTarget": None}, "httpTarget:", "exactly one target"),
    (build_http_target(url="target.example"), "httpTarget.url: 'target.example'", "https://host"),
    (build_http_target(url="https://host:99999"), "httpTarget.url: 'https://host:99999'", "'host.example.com:8443'"),
    (build_http_target(url="https://me:hunter2@host"), "httpTarget.url: 'https://********@host'", "use a header"),
    (build_http_target(method="FETCH"), "httpTarget.method: 'FETCH'", "use 'GET'"),
    (build_http_target(headers={"X:": "1"}), "httpTarget.headers: 'X:'", "without a colon"),
    (build_http_target(headers={"Idempotency-Key": "1"}), "httpTarget.headers: 'Idempotency-Key'", "leave it out"),
    (build_http_target(headers={"X": "1", "x": "2"}), "httpTarget.headers: has both 'X' and 'x'", "keep one"),
    (build_http_target(headers={"X": "a\r\nY: b"}), "httpTarget.headers.X: 'a\\r\\nY: b'", "remove it"),
    (build_http_target(headers={"X-Key": "hunter2\n"}), "httpTarget.headers.X-Key: '********'", "remove it"),
    (build_http_target(headers={"X-Key": " ******** "}), "httpTarget.headers.X-Key: '********'", "send the real value"),
    (build_http_target(headers="Authorization: hunter2"), "httpTarget.headers: '********'", "inside { and }"),
    (build_http_target(connection="nowhere"), "httpTarget.connection: 'nowhere'", "GET /v1/connections"),
    (build_http_target(connection="api"), f"httpTarget.url: '{TARGET_URL}'", "https://api.example:443"),
    (build_http_target(body="x" * 140_000), "body: makes the job larger than 128 KiB", "shorten"),
]


@pytest.mark.parametrize(
    ("fields", "expected_prefix", "remedy"),
    INVALID_JOB_FIELDS,
    ids=[ascii(expected_prefix) for _, expected_prefix, _ in INVALID_JOB_FIELDS],
)
def test_invalid_field_is_rejected_on_create_and_update(admin, fields, expected_prefix, remedy):
    create_error = get_validation_error(
        admin, "POST", "/jobs", NEW_JOB | ({} if "runAt" in fields else {"schedule": "@daily"}) | fields
    )
    assert create_error.startswith(expected_prefix)
    assert remedy in create_error
    assert get_validation_error(admin, "PATCH", "/jobs/job", fields) == create_error


INVALID_REQUESTS = [
    ("PATCH /jobs/job", {"name": None}, "name: is required"),
    ("PATCH /jobs/job", {"state": "PAUSED"}, "state: 'PAUSED' is not set directly; use pause"),
    ("PATCH /jobs/job", {"paused": True}, "paused: True is for create only"),
    ("PATCH /jobs/job", {"author": "editor"}, "author: 'editor' is not set directly"),
    ("PATCH /jobs/job", {"id": "x"}, "id: 'x' never changes"),
    ("PATCH /jobs/job", {"externalId": "x"}, "externalId: 'x' never changes"),
    ("PATCH /jobs/job", {"shedule": None}, "shedule: is not a field"),
    ("PATCH /jobs/job", {"httpTarget": {"header": None}}, "httpTarget.header: is not a field"),
    ("PATCH /jobs/job?dryRun=", {"description": "new"}, "dryRun: '' is not true or false"),
    ("PATCH /jobs/job?dry_run=true", {"description": "new"}, "dry_run: is not a field"),
    ("DELETE /jobs/job?dryRun=true", None, "dryRun: is not expected"),
    ("DELETE /jobs/job", {"dryRun": True}, "dryRun: is not expected"),
    ("PUT /jobs/job/schedule", {"description": "new"}, "description: is not a field"),
    ("PUT /jobs/paused/schedule", {"timeZone": "UTC"}, "schedule: is required"),
    ("POST /jobs/paused/resume", {"name": None}, "name: is not a field"),
    ("POST /jobs/job/run", {"externalId": ""}, "externalId: '' is empty"),
    ("POST /jobs/job/signing-key", {"keepOldFor": "31d"}, "keepOldFor: '31d' is out of range"),
    ("POST /preview", {}, "schedule: is required"),
    ("POST /preview", {"schedule": "@daily", "count": 1001}, "count: 1001 is too large"),
    ("PATCH /settings", {"allowedNetworks": ["10.0.0.1/8"]}, "allowedNetworks.0: '10.0.0.1/8' is not a network"),
    ("PATCH /settings", {"publicUrl": "https://host/?a"}, "publicUrl: 'https://host/?a' has a query"),
    ("PATCH /settings", {"mailConnection": "api"}, "mailConnection: 'api' is of the kind 'http'"),
    ("GET /jobs?pageSize=0", None, "pageSize: '0' is too small"),
    ("GET /jobs?state=DELETED", None, "state: 'DELETED' is not known; use 'ENABLED'"),
    ("GET /jobs?failing=maybe", None, "failing: 'maybe' is not true or false"),
    ("GET /runs?state=failed", None, "state.0: 'failed' is not known; use 'QUEUED'"),
    ("POST /jobs", b"name=job", "body: is not JSON"),
    ("POST /jobs", b'{"name": "\xff"}', "body: is not JSON in UTF-8"),
    ("POST /jobs", b'{"name": "\\ud800"}', "body: is not JSON in UTF-8"),
    ("POST /jobs", b'{"maxMissedRuns": NaN}', "body: is not JSON"),
    ("POST /jobs", b'{"maxMissedRuns": 1e999}', "body: holds a number too large"),
    ("POST /jobs", b'{"maxMissedRuns": %s}' % (b"9" * 200_000), "body: is not JSON"),
    ("POST /jobs", b"[]", "body: is not a JSON object"),
    ("POST /jobs", b'{"a":' * 33 + b"1" + b"}" * 33, "body: is nested too deeply; use at most 32"),
    ("POST /jobs", b'{"a":' + b"[" * 200_000, "body: is nested too deeply; use at most 32"),
]


@pytest.mark.parametrize(
    ("request_line", "body", "expected_prefix"),
    INVALID_REQUESTS,
    ids=[expected_prefix for _, _, expected_prefix in INVALID_REQUESTS],
)
def test_invalid_request_is_rejected(admin, request_line, body, expected_prefix):
    method, path = request_line.split()
    path, _, query = path.partition("?")
    assert get_validation_error(admin, method, path, body, **dict([query.split("=")] if query else [])).startswith(
        expected_prefix
    )


def test_error_explains_plus_sign_decoded_as_space(admin):
    detail = get_validation_error(admin, "GET", "/audit", **{"from": "2027-01-04T10:00:00 01:00"})
    assert detail.endswith("write that as %2B: '2027-01-04T10:00:00%2B01:00'")


@pytest.mark.parametrize("time", ["2030-02-01T09:00:00+0000", "2030-02-01 07:30-0130"])
def test_utc_offset_without_colon_is_accepted(admin, time):
    assert "2030-02-01T09:00:00Z" in admin.post("/preview", {"runAt": time})["description"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("oracle://user@db.example/shop", "no driver for 'oracle'"),
        ("postgresql://user@db.example:port/shop", "any port as a number"),
        ("", "is not valid for a database"),
        ("sqlite:///shop.db", "four slashes"),
        ("sqlite://shop.db", "four slashes"),
        ("sqlite:////srv/shop.db?timeout=5", "only '?mode=ro'"),
        ("sqlite:////srv/shop.db?mode=ro&immutable=1", "only '?mode=ro'"),
    ],
)
def test_invalid_database_url_is_rejected(admin, url, cause):
    detail = get_validation_error(admin, "POST", "/connections", {"name": "db", "kind": "sql", "url": url})
    assert detail.startswith("url: ")
    assert cause in detail


def test_repeated_parameter_and_malformed_revision_are_rejected(admin):
    assert get_validation_error(admin, "GET", "/jobs", q=["a", "b"]).startswith("q: 'b' is given more than once")
    assert get_validation_error(admin, "DELETE", "/jobs/job", headers={"If-Match": "latest"}).startswith(
        "If-Match: 'latest'"
    )


def test_response_lists_multiple_errors_up_to_limit(admin):
    errors = admin.post("/jobs", NEW_JOB | {"name": "", "timeZone": "Mars"}, status=400)["errors"]
    assert [(error["field"], error["value"]) for error in errors] == [("name", ""), ("timeZone", "Mars")]
    large_problem = admin.post("/jobs", NEW_JOB | {f"{number}" * 200: 1 for number in range(100, 400)}, status=400)
    assert len(large_problem["errors"]) == 20
    assert len(json.dumps(large_problem)) < 32_000


def test_oversized_body_is_rejected_before_parsing(admin):
    assert "256 KiB" in admin.post("/jobs", b"?" * (256 * 1024 + 1), status=413)["detail"]


@pytest.mark.parametrize("header", ["", "Bearer", "Basic YTpi", "Bearer sw_nonsense", "Bearer \udcff"])
def test_invalid_token_is_rejected_before_body_is_parsed(admin, header):
    response = ApiTestClient(None).send_request("POST", "/jobs", b"?", headers={"Authorization": header})
    assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
