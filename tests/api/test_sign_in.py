"""Tests sign-in links and the console's static files. The console's pages are tested in tests/console."""

import pytest

from chalicelib.api.app import create_app
from chalicelib.api.gateway_emulator import GatewayEmulator
from tests.support.harness import ApiTestClient


def create_sign_in_code(harness, name="admin"):
    return harness.admin.post(f"/users/{name}/sign-in-link")["code"]


def exchange_code(code):
    return ApiTestClient(code).send_request("POST", "/sign-in")


def test_code_is_exchanged_once_for_expiring_token(harness):
    harness.create_user("viewer")
    code = create_sign_in_code(harness, "viewer")
    session = ApiTestClient(exchange_code(code).json["token"])
    assert session.get("/me")["name"] == "viewer"
    assert exchange_code(code).status == 401
    harness.clock.advance(days=7)
    assert session.send_request("GET", "/me").status == 401


def test_codes_and_tokens_are_not_interchangeable(sqlite_harness):
    code, token = create_sign_in_code(sqlite_harness), sqlite_harness.admin.post("/users/admin/tokens")["token"]
    assert [
        ApiTestClient(credential).send_request("GET", "/me").status
        for credential in (code, code.replace("swl_", "sw_"))
    ] == [401, 401]
    assert [exchange_code(credential).status for credential in (token, token.replace("sw_", "swl_"), None)] == [
        401,
        401,
        401,
    ]
    assert code not in str(sqlite_harness.admin.list_all("/audit"))


def test_link_is_invalid_after_expiry_or_user_deactivation(sqlite_harness):
    sqlite_harness.create_user("viewer")
    viewer_code, admin_code = create_sign_in_code(sqlite_harness, "viewer"), create_sign_in_code(sqlite_harness)
    sqlite_harness.admin.patch("/users/viewer", {"active": False})
    assert exchange_code(viewer_code).status == 401
    assert sqlite_harness.admin.send_request("POST", "/users/viewer/sign-in-link").status == 409
    sqlite_harness.clock.advance(minutes=15)
    assert exchange_code(admin_code).status == 401


@pytest.mark.parametrize("path", ["/", "/console/main.js", "/console/styles/base.css"])
def test_static_file_has_content_security_policy_and_etag(path):
    gateway = GatewayEmulator(create_app(None))
    response = gateway("GET", path, {}, b"")
    assert (response["statusCode"], bool(response["body"])) == (200, True)
    assert response["headers"]["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    conditional_response = gateway("GET", path, {"If-None-Match": f"W/{response['headers']['ETag']}"}, b"")
    assert (conditional_response["statusCode"], conditional_response["body"]) == (304, "")


@pytest.mark.parametrize(
    "name",
    [
        "nothing.js",
        "..%2Fapi%2Fapp.py",
        "..",
        "%00.js",
        "index.html",
        "core",
        "core/nothing.js",
        "jobs/api.js",
        "../py.typed",
        "core/..%2Fmain.js",
    ],
)
def test_only_the_consoles_files_are_served(name):
    assert GatewayEmulator(create_app(None))("GET", f"/console/{name}", {}, b"")["statusCode"] == 404
