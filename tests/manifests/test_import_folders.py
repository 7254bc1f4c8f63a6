"""Tests importing one source into several folders, and repeating an import."""

import pytest

from tests.manifests.api_actions import apply_manifest
from tests.manifests.test_eventbridge import QUEUE_ARN

CRONTAB = "MAILTO=''\nSITE='east'\nPGPASSWORD=hunter2\n0 3 * * * backup --all\n"
RELEASED_NAME = "backup-00d91a"
"""The name that the first release gave to the job of `CRONTAB`."""

SCHEDULE = {"Name": "nightly", "ScheduleExpression": "cron(0 3 * * ? *)", "Target": {"Arn": QUEUE_ARN}}
REQUESTS = {"crontab": {"text": CRONTAB}, "eventbridge": {"connection": "aws", "schedules": [SCHEDULE]}}

parametrize_sources = pytest.mark.parametrize("source", REQUESTS)


@pytest.fixture(autouse=True)
def destinations(harness):
    harness.configure_environment()
    role_arn = "arn:aws:iam::123456789012:role/slotwise_job_calls"
    harness.admin.post("/connections", {"name": "aws", "kind": "aws", "roleArn": role_arn})


def import_jobs(harness, source, folder):
    """Return the names of the jobs that the import created."""
    conversion = harness.admin.post(f"/import/{source}", REQUESTS[source] | {"folder": folder})
    assert list(conversion["differences"]) == [job["name"] for job in conversion["jobs"]]
    return [
        step.removeprefix("create job ") for step in apply_manifest(harness.admin, conversion["jobs"], createOnly=True)
    ]


@parametrize_sources
def test_each_folder_gets_its_own_jobs_once(harness, source):
    folders = ["web1", "web2", ""]
    names = [name for folder in folders for name in import_jobs(harness, source, folder)]
    assert [harness.get_job(name)["folder"] for name in names] == folders
    assert [import_jobs(harness, source, folder) for folder in folders] == [[], [], []]

    harness.admin.delete(f"/jobs/{names[0]}")
    assert import_jobs(harness, source, "web2") == []


@parametrize_sources
def test_moved_job_is_not_imported_again(harness, source):
    [name] = import_jobs(harness, source, "web1")
    harness.admin.patch(f"/jobs/{name}", {"folder": "archive"})
    assert import_jobs(harness, source, "web1") == []
    assert len(import_jobs(harness, source, "web2")) == 1


def test_job_imported_by_first_release_is_recognised_and_can_be_upgraded(harness):
    env = {"SITE": "east", "PGPASSWORD": "hunter2"}
    target = {"environment": "local", "language": "shell", "code": "backup --all", "env": env}
    harness.admin.post(
        "/jobs", {"name": RELEASED_NAME, "folder": "web1", "schedule": "0 3 * * *", "scriptTarget": target}
    )
    assert import_jobs(harness, "crontab", "web1") == []

    jobs = harness.admin.post("/import/crontab", {"text": CRONTAB, "folder": "web1"})["jobs"]
    assert apply_manifest(harness.admin, jobs) == [f"change job {RELEASED_NAME}"]
    upgraded = harness.get_job(RELEASED_NAME)
    assert (upgraded["state"], upgraded["scriptTarget"]["useAccountHome"]) == ("ENABLED", True)


@pytest.mark.parametrize(
    ("folder", "text", "created_count"),
    [
        ("web1", CRONTAB, 0),
        ("web2", CRONTAB, 1),
        ("web1", CRONTAB.replace("east", "west"), 1),
        ("web1", CRONTAB.replace("--all", "--some"), 1),
        ("web1", CRONTAB.replace("0 3", "0 4"), 1),
    ],
)
def test_job_imported_by_first_release_is_recognised_if_only_a_credential_changed(harness, folder, text, created_count):
    env = {"SITE": "east", "PGPASSWORD": "hunter2"}
    target = {"environment": "local", "language": "shell", "code": "backup --all", "env": env}
    harness.create_job("0 3 * * *", RELEASED_NAME, folder="web1", scriptTarget=target)
    harness.admin.patch(f"/jobs/{RELEASED_NAME}", {"scriptTarget": {"env": {"PGPASSWORD": "second"}}})
    jobs = harness.admin.post("/import/crontab", {"text": text.replace("hunter2", "third"), "folder": folder})["jobs"]
    assert len(apply_manifest(harness.admin, jobs, createOnly=True)) == created_count


def test_derived_name_is_stable_across_releases(harness):
    """A change to the derived name, or to the values masked in it, would make a repeated import create duplicates."""
    assert import_jobs(harness, "crontab", "web1") == ["backup-77baf6"]
