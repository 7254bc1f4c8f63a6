"""API helpers shared by the permission tests."""

from tests.support.harness import TARGET_URL

URL_CHANGE_PATCH = {"httpTarget": {"url": "https://elsewhere.example/"}}


def get_author_and_pause_code(job):
    """Return the author of `job` and the code of its pause reason, which is None unless the job is paused."""
    return job["author"], job["pauseReason"] and job["pauseReason"]["code"]


def revoke_permission(harness, user, permission):
    for grant in harness.admin.list_all("/grants", user=user):
        if grant["right"] == permission:
            harness.admin.delete(f"/grants/{grant['id']}")


def list_schedule_changes(harness, name="job"):
    """Return the audited `(actor, change)` pairs for the schedule of job `name`, oldest first."""
    items = harness.admin.list_all("/audit", job=name, action=f"{harness.get_job(name)['kind']}.schedule")
    return [(item["actor"], item["change"]) for item in reversed(items)]


def create_connection(harness, name="api", **fields):
    return harness.admin.post("/connections", {"name": name, "kind": "http", "url": TARGET_URL, **fields})
