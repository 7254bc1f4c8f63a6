import base64
import getpass

import pytest

from tests.permissions.api_actions import create_connection, revoke_permission
from tests.support.harness import TARGET_URL, ApiTestClient, format_time


def test_token_is_valid_until_revoked_or_expired(harness):
    user = harness.create_user("robot", serviceAccount=True)
    revoked, expiring = (user.post("/users/robot/tokens", {"expiresIn": "1h"}) for _ in range(2))
    assert ApiTestClient(revoked["token"]).get("/me")["serviceAccount"] is True
    user.delete(f"/users/robot/tokens/{revoked['id']}")
    ApiTestClient(revoked["token"]).get("/me", status=401)
    harness.set_time("09:55:09")
    ApiTestClient(expiring["token"]).get("/me")
    harness.set_time("09:55:10")
    ApiTestClient(expiring["token"]).get("/me", status=401)
    assert [token["expireTime"] for token in user.list_all("/users/robot/tokens")] == [None]


def test_token_is_stored_only_as_digest(sqlite_harness, author, tmp_path):
    stored_bytes = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"author@example.com" in stored_bytes
    assert author.token.rpartition("_")[2].encode() not in stored_bytes


@pytest.mark.parametrize(
    "body", [{"expireTime": format_time("08:00")}, {"expireTime": format_time("10:00"), "expiresIn": "1h"}]
)
def test_invalid_token_expiry_is_rejected(author, body):
    assert author.post("/users/author/tokens", body, status=400)["errors"][0]["field"] == "expireTime"


def test_tokens_are_suspended_on_deactivation_and_revoked_on_deletion(sqlite_harness, author):
    sqlite_harness.admin.patch("/users/author", {"active": False})
    author.get("/me", status=401)
    sqlite_harness.admin.patch("/users/author", {"active": True})
    author.get("/me")
    sqlite_harness.admin.delete("/users/author")
    recreated_user = sqlite_harness.create_user("author")
    author.get("/me", status=401)
    assert (recreated_user.get("/me")["grants"], recreated_user.list_all("/audit")) == ([], [])


def test_user_name_is_unique_immutable_and_not_reserved(sqlite_harness, author):
    for name in "author", "Slotwise":
        sqlite_harness.admin.post("/users", {"name": name}, status=409)
    sqlite_harness.admin.patch("/users/author", {"name": "other"}, status=400, field="name")


def test_last_administrator_cannot_be_removed(sqlite_harness):
    sqlite_harness.create_user("away", admin=True, active=False)
    sqlite_harness.admin.delete("/users/admin", status=409)
    for patch in {"admin": False}, {"active": False}, {"admin": None}:
        sqlite_harness.admin.patch("/users/admin", patch, status=409)


def test_two_administrators_cannot_delete_each_other_concurrently(harness):
    other_admin = harness.create_user("other", admin=True)
    harness.store.run_before_write("user.delete", lambda: other_admin.delete("/users/admin"))
    harness.admin.delete("/users/other", status=409)
    assert [user["name"] for user in other_admin.list_all("/users")] == ["other"]


def test_grant_applies_to_subfolders_but_not_parents_or_siblings(harness):
    user = harness.create_user("user", ("VIEW", "Sales"), ("EDIT", "Sales/North"))
    for index, folder in enumerate(["", "Sales", "Sales/North/a/b/c", "Sales/Northern", "Salesforce", "sales"]):
        harness.create_job(name=str(index), folder=folder)
    assert [job["name"] for job in user.list_all("/jobs")] == ["1", "2", "3"]
    assert {folder["path"]: folder["right"] for folder in user.list_all("/folders", pageSize=2)} == {
        "Sales": "VIEW",
        "Sales/Northern": "VIEW",
        **dict.fromkeys(["Sales/North", "Sales/North/a", "Sales/North/a/b", "Sales/North/a/b/c"], "EDIT"),
    }
    assert user.get("/me")["rootRight"] is None


def test_a_manager_grants_only_within_their_folder(sqlite_harness, author):
    create_connection(sqlite_harness)
    manager = sqlite_harness.create_user("manager", ("MANAGE", "Sales/North"), ("CONNECT", "api"))
    grant = {"user": "author", "right": "MANAGE", "folder": "Sales/North/Oslo"}
    assert manager.post("/grants", grant, status=201) == manager.post("/grants", grant, status=200)
    for folder in "", "Sales", "Sales/South":
        manager.post("/grants", grant | {"folder": folder}, status=403)
    manager.post("/grants", {"user": "author", "right": "CONNECT", "connection": "api"}, status=403)
    manager.post("/grants", grant | {"connection": "api"}, status=400, field="folder")
    assert [listed_grant["folder"] for listed_grant in manager.list_all("/grants", user="author")] == [
        "Sales/North/Oslo"
    ]


def test_grants_are_paginated_across_users(sqlite_harness, author, editor, runner):
    assert [grant["user"] for grant in sqlite_harness.admin.list_all("/grants", pageSize=1)] == [
        "author",
        "editor",
        "editor",
        "runner",
    ]


def test_concurrent_grant_does_not_undo_revocation(sqlite_harness, author):
    sqlite_harness.store.run_before_write("grant.create", lambda: revoke_permission(sqlite_harness, "author", "EDIT"))
    sqlite_harness.create_grant("author", "VIEW", "Archive")
    assert [grant["right"] for grant in author.get("/me")["grants"]] == ["VIEW"]


def test_grants_are_deleted_with_their_connection_or_environment(sqlite_harness, author):
    for _ in range(2):
        create_connection(sqlite_harness)
        sqlite_harness.admin.post("/environments", {"name": "sandbox", "osUser": "sandbox"})
        assert [grant["right"] for grant in author.get("/me")["grants"]] == ["EDIT"]
        assert author.list_all("/connections") == author.list_all("/environments") == []
        sqlite_harness.create_grant("author", "CONNECT", "api")
        sqlite_harness.create_grant("author", "USE", "sandbox")
        sqlite_harness.admin.delete("/connections/api")
        sqlite_harness.admin.delete("/environments/sandbox")


@pytest.mark.parametrize("os_user", [None, "root", getpass.getuser()], ids=["none", "root", "own"])
def test_local_environment_with_store_access_cannot_be_granted(sqlite_harness, author, os_user):
    admin = sqlite_harness.admin
    admin.post("/environments", {"name": "open", "osUser": os_user})
    problem = admin.post("/grants", {"user": "author", "right": "USE", "environment": "open"}, status=400)
    assert "could read the store" in problem["detail"]
    admin.patch("/environments/open", {"osUser": "sandbox"})
    sqlite_harness.create_grant("author", "USE", "open")
    admin.patch("/environments/open", {"osUser": os_user}, status=400, field="osUser")


def test_hidden_job_is_revealed_only_by_name_conflict(sqlite_harness, author):
    sqlite_harness.create_job(name="plan", folder="Board")
    problem = author.post("/jobs", {"name": "plan", "folder": "Sales", "httpTarget": {"url": TARGET_URL}}, status=409)
    assert "Board" not in str(problem)
    for path in "/audit", "/audit/export", "/deliveries":
        author.get(path, job="plan", status=404)


def test_page_token_is_opaque_and_bound_to_user(sqlite_harness, author, editor):
    for name in "alpha", "omega":
        author.create_job(name=name, folder="Sales")
    token = author.get("/jobs", pageSize=1)["nextPageToken"]
    assert b"omega" not in base64.urlsafe_b64decode(token + "==")
    editor.get("/jobs", pageToken=token, status=400, field="pageToken")
    author.get("/audit", pageToken=token, status=400, field="pageToken")
