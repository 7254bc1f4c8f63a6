"""A stricter validation rule applies to new input, while data that was stored before the rule remains usable."""

from unittest.mock import patch

import pytest

from tests.manifests.api_actions import apply_manifest, build_http_job, export_manifest, list_problems
from tests.support.harness import TARGET_URL
from tests.targets.data_job_builders import build_flow, build_node, build_output

NBSP_NAME = "a\xa0b"
FIELDS_BY_COLLECTION = {
    "/connections": {"kind": "http", "url": TARGET_URL},
    "/environments": {},
    "/calendars": {},
    "/webhooks": {"url": TARGET_URL},
    "/users": {},
    "/jobs": {"folder": NBSP_NAME, "httpTarget": {"url": TARGET_URL}},
}


def disable_name_validation():
    return patch("chalicelib.domain.common.names.describe_invisible_character", return_value=None)


@pytest.mark.parametrize("path", FIELDS_BY_COLLECTION)
def test_invisible_character_is_rejected_in_new_name_and_kept_in_stored_name(sqlite_harness, path):
    admin, body = sqlite_harness.admin, {"name": NBSP_NAME, **FIELDS_BY_COLLECTION[path]}
    assert "name: 'a\\xa0b' contains U+00A0 (no-break space)" in admin.post(path, body, status=400)["detail"]
    with disable_name_validation():
        admin.post(path, body)

    edit = {"email": "new@example.com"} if path == "/users" else {"description": "new"}
    assert admin.patch(f"{path}/{NBSP_NAME}", edit).items() >= (edit | {"name": NBSP_NAME}).items()
    assert apply_manifest(admin, export_manifest(admin)) == []
    admin.delete(f"{path}/{NBSP_NAME}")


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/jobs", {"name": "new", **build_flow([], build_node(NBSP_NAME, "SELECT 1"))}, "flowTarget.nodes.0.name"),
        ("/jobs", {"name": "new", **build_flow([], build_output("one", NBSP_NAME))}, "flowTarget.nodes.0.publish.name"),
        (
            "/jobs",
            {"name": "new", **build_flow([], build_output("one", folder=NBSP_NAME))},
            "flowTarget.nodes.0.publish.folder",
        ),
        ("/grants", {"user": "admin", "right": "VIEW", "folder": NBSP_NAME}, "folder"),
    ],
)
def test_invisible_character_is_rejected_in_other_name_fields(sqlite_harness, path, body, field):
    assert sqlite_harness.admin.post(path, body, status=400)["detail"].startswith(f"{field}: 'a\\xa0b' contains U+00A0")


def test_manifest_cannot_create_job_with_confusable_name(sqlite_harness):
    sqlite_harness.create_job(name="a b")
    [(_, field, message)] = list_problems(sqlite_harness.admin, [build_http_job(NBSP_NAME)])
    assert (field, "U+00A0" in message) == ("name", True)


def test_invisible_characters_are_allowed_in_non_latin_scripts_and_emoji(sqlite_harness):
    for name in ("日次\u3000報告", "می\u200cروم", "👩\u200d💻 1\ufe0f\u20e3 ❤\ufe0f"):
        assert sqlite_harness.create_job(name=name)["name"] == name


def test_legacy_name_can_be_referenced_but_not_reused(sqlite_harness):
    admin, nodes = sqlite_harness.admin, [build_node(NBSP_NAME, "SELECT 1"), build_output(NBSP_NAME)]
    with disable_name_validation():
        admin.post("/calendars", {"name": NBSP_NAME})
        admin.create_job(folder=NBSP_NAME, **build_flow([], *nodes))
        sqlite_harness.create_user("viewer", ("VIEW", NBSP_NAME))

    admin.patch("/jobs/job", {"skipCalendars": [NBSP_NAME], **build_flow([], build_node("first", "SELECT 2"), *nodes)})
    assert [job["name"] for job in admin.list_all("/jobs", folder=NBSP_NAME)] == ["job"]
    assert apply_manifest(admin, export_manifest(admin).replace("SELECT 2", "SELECT 3")) == ["change job job"]
    assert [error["field"] for error in admin.patch("/jobs/job", {"name": NBSP_NAME}, status=400)["errors"]] == ["name"]


@pytest.mark.parametrize("url", ["oracle://user@db.example/shop", "sqlite:///shop.db", "sqlite:////shop.db?timeout=5"])
def test_connection_with_legacy_url_can_be_edited_exported_fixed_and_deleted(sqlite_harness, url):
    admin = sqlite_harness.admin
    with patch("chalicelib.domain.resources.connections.validate_database_url"):
        admin.post("/connections", {"name": "db", "kind": "sql", "url": url})

    assert admin.patch("/connections/db", {"description": "first"})["url"] == url
    assert apply_manifest(admin, export_manifest(admin).replace("first", "second")) == ["change connection db"]
    admin.patch("/connections/db", {"url": f"{url}2"}, status=400, field="url")
    admin.patch("/connections/db", {"url": "sqlite:////shop.db?mode=ro"})
    admin.delete("/connections/db")


@pytest.mark.parametrize("options", ["mode=ro&uri=true", "uri=true", "mode=rw"])
def test_sqlite_url_accepts_redundant_options(sqlite_harness, options):
    url = f"sqlite:///file:/srv/shop.db?{options}"
    assert sqlite_harness.admin.post("/connections", {"name": "db", "kind": "sql", "url": url})["url"] == url


def test_manifest_keeps_grant_on_legacy_folder_but_cannot_add_grant(sqlite_harness):
    admin = sqlite_harness.admin
    with disable_name_validation():
        sqlite_harness.create_user("viewer", ("VIEW", NBSP_NAME))
    assert apply_manifest(admin, export_manifest(admin)) == []
    [(_, field, message)] = list_problems(admin, export_manifest(admin).replace("right: VIEW", "right: EDIT"))
    assert (field, "U+00A0" in message) == ("folder", True)
