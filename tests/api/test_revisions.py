"""Every editable resource has a revision, and a write with a stale revision changes nothing."""

import pytest

from tests.support.harness import TARGET_URL

RESOURCES = {
    "/calendars/shared": ({}, {"dates": ["12-24"]}, {"dates": ["12-31"]}),
    "/connections/shared": ({"kind": "http", "url": TARGET_URL}, {"secret": "first"}, {"description": "second"}),
    "/environments/shared": ({}, {"secrets": {"KEY": "first"}}, {"description": "second"}),
    "/webhooks/shared": ({"url": TARGET_URL}, {"events": ["job.failed"]}, {"events": ["job.recovered"]}),
    "/users/shared": ({}, {"active": False}, {"email": "second@example.com"}),
    "/jobs/shared": ({"httpTarget": {"url": TARGET_URL}}, {"description": "first"}, {"description": "second"}),
    "/settings": (None, {"allowedMailDomains": ["a.example"]}, {"allowedMailDomains": ["b.example"]}),
}
"""Maps each path to the fields that create the resource and to two patches."""


def create_resource(harness, path):
    if (fields := RESOURCES[path][0]) is not None:
        if path.startswith("/environments") and not harness.runtime.capabilities.runs_local_tasks:
            fields = {"image": "python:3.15"}
        harness.admin.post(path.removesuffix("/shared"), {"name": "shared", **fields})
    return harness.admin.get(path)


def build_if_match(revision):
    return {"If-Match": f'"{revision}"'}


def test_stale_if_match_changes_nothing(harness):
    admin = harness.admin
    for path, (_, first_edit, second_edit) in RESOURCES.items():
        create_resource(harness, path)
        assert admin.send_request("GET", path).headers["ETag"] == '"1"'
        edited = admin.patch(path, first_edit, headers=build_if_match(1))
        assert edited["revision"] == 2

        assert "revision 2, not 1" in admin.patch(path, second_edit, headers=build_if_match(1), status=412)["detail"]
        assert admin.patch(path, first_edit)["revision"] == 2
        assert admin.patch(path, second_edit, headers=build_if_match(2))["revision"] == 3
        if path != "/settings":
            admin.delete(path, headers=build_if_match(2), status=412)
            admin.delete(path, headers=build_if_match(3))


@pytest.mark.parametrize("path", RESOURCES)
def test_revision_in_patch_body_is_a_precondition(sqlite_harness, path):
    admin, (_, first_edit, second_edit) = sqlite_harness.admin, RESOURCES[path]
    original = create_resource(sqlite_harness, path)
    admin.patch(path, original | first_edit)
    current = admin.get(path)

    admin.patch(path, original | second_edit, status=412)
    assert admin.get(path) == current
    assert admin.patch(path, second_edit | {"revision": 1}, headers={"If-Match": "*"})["revision"] == 3
    assert admin.patch(path, {"revision": "3"}, status=400)["errors"][0]["field"] == "revision"


def test_key_rotation_is_conditional_and_increments_the_revision(sqlite_harness):
    create_resource(sqlite_harness, "/webhooks/shared")
    sqlite_harness.admin.post("/webhooks/shared/signing-key", headers=build_if_match(1))
    sqlite_harness.admin.post("/webhooks/shared/signing-key", headers=build_if_match(1), status=412)


def test_openapi_documents_if_match_and_etag(sqlite_harness):
    document = sqlite_harness.admin.get("/openapi.json")
    for path in RESOURCES:
        operations = document["paths"][path.replace("shared", "{name}")]
        assert "ETag" in operations["get"]["responses"]["200"]["headers"]
        for method in operations.keys() - {"get"}:
            assert "If-Match" in [parameter["name"] for parameter in operations[method]["parameters"]]
    assert "revision" in document["components"]["schemas"]["Settings"]["properties"]
    assert "timeZone" in document["components"]["schemas"]["SettingsPatch"]["properties"]
