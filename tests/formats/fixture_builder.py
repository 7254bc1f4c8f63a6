"""Builds an installation through the API, with every kind of job and record and with work in progress."""

from chalicelib.domain.alerts.digests import MAX_MAILS_PER_WINDOW
from chalicelib.domain.resources.settings import UnfinishedRestore
from chalicelib.store.record_mapping import build_put
from tests.manifests.api_actions import apply_manifest, build_http_job
from tests.support.harness import TARGET_URL
from tests.targets.data_job_builders import (
    build_flow,
    build_import,
    build_node,
    build_output,
    build_sql_script,
    run_successfully,
)
from tests.targets.group_builders import build_group

SECRET = "example-only"
SNAPSHOT_TIME = "09:10:30"

_ASYNC = {"async": True, "asyncTimeOut": "10m"}
_ECHO_SCRIPT = {"environment": "local", "language": "shell", "code": "echo hello"}
_CONNECTIONS = {
    "erp": {"kind": "http", "url": "https://target.example", "header": "X-Key", "maxConcurrency": 1},
    "shop": {"kind": "sql", "url": "postgresql://reader@db.example/shop"},
    "mail": {"kind": "smtp", "url": "smtp://sender@mail.example", "from": "jobs@example.com"},
    "reports": {"kind": "aws", "roleArn": "arn:aws:iam::123456789012:role/slotwise_job_reports"},
}


def populate_installation(harness):
    """Create all records, and return the credentials that clients hold: the tokens and one run's callback."""
    author = _create_resources(harness)
    _create_job_of_each_kind(harness)
    _create_history(harness, author)
    _create_digest_and_former_address(harness)
    callback = _start_pending_work(harness)
    # No request creates this record: it exists only while `slotwise restore` is running.
    harness.runtime.repository.write([[build_put(UnfinishedRestore(backup_id="example"))]])
    return {"admin": harness.admin.token, "author": author.token, "callback": callback}


def _create_resources(harness):
    admin = harness.admin
    for name, fields in _CONNECTIONS.items():
        admin.post("/connections", {"name": name, "secret": SECRET, **fields})
    harness.configure_environment(secrets={"WORD": SECRET})
    admin.patch("/settings", {"mailConnection": "mail", "allowedNetworks": ["10.1.0.0/16"], "workerCapacity": 2})
    exclusions = {"dates": ["12-24"], "windows": [{"days": ["sun"]}], "holidays": ["DE-BY"]}
    period = {"from": "2030-01-07T09:03:00Z", "to": "2030-01-07T09:04:00Z"}
    admin.post("/calendars", {"name": "closed", "periods": [period], **exclusions})
    return harness.create_user("author", ("EDIT", "Sales"), ("CONNECT", "erp"), email="author@example.com")


def _create_job_of_each_kind(harness):
    harness.admin.post(
        "/jobs", b'{"name": "price", "httpTarget": {"url": "%b", "body": {"price": 10.50}}}' % TARGET_URL.encode()
    )
    harness.create_job(
        name="script", scriptTarget={"environment": "local", "language": "shell", "code": 'echo "${#WORD} чай"'}
    )
    harness.create_job(
        "0 3 1 6 *", "sql script", **build_sql_script("DELETE FROM carts WHERE day < {{slotwise.scheduledTime | date}}")
    )
    harness.create_job(name="orders", **build_import("SELECT * FROM orders"))
    harness.create_job(
        name="flow",
        **build_flow([], build_node("totals", "SELECT 'чай' AS item, 1.50 AS price"), build_output("totals")),
    )
    harness.create_job(name="mail", emailTarget={"to": ["ops@example.com"], "subject": "Totals", "text": "Ready"})
    harness.create_job(name="aws", awsTarget={"connection": "reports", "service": "sqs", "action": "ListQueues"})
    for name in "script", "flow":  # The other jobs would open network connections.
        run_successfully(harness, name)
    managed_job = build_http_job("filed", runAt="2030-01-07T09:20:00Z")
    apply_manifest(harness.admin, {"id": "example", "jobs": [managed_job], "calendars": [{"name": "filed"}]})


def _create_history(harness, author):
    admin = harness.admin
    target = {"url": TARGET_URL, "connection": "erp", "body": {"for": "{{slotwise.scheduledTime}}", "note": None}}
    details = {"folder": "Sales/Café", "labels": {"team": "sales"}, "timeZone": "Asia/Kolkata", "externalId": "sync-1"}
    author.create_job("*/15 * * * *", "sync", httpTarget=target, alert={"lateAfter": "1h"}, **details)
    author.post("/jobs/sync/signing-key", {})
    harness.create_job("3 9 * * *", "skipped", skipCalendars=["closed"], jitter="5s")
    harness.create_job("5 9 * * *", "missed", runMissedJob=False)
    harness.create_job("0 9 * * *", "paused", paused=True)
    harness.create_job(name="failing", alert={"emails": ["ops@example.com"]})
    harness.create_job(name="deleted")
    harness.run_job("deleted")
    admin.delete("/jobs/deleted")
    admin.post(f"/runs/{admin.post('/jobs/failing/run')['id']}/cancel")
    harness.target.enqueue_responses(404)
    harness.run_job("failing")
    admin.post("/jobs/paused/backfill", {"from": "2030-01-06T00:00:00Z", "to": "2030-01-07T00:00:00Z"})
    harness.run_until("09:03:10")
    harness.set_time("09:10:20")
    harness.run_tick()
    harness.drain_queue()
    harness.set_time(SNAPSHOT_TIME)


def _create_digest_and_former_address(harness):
    """Exceed one address's mail quota with switch-off alerts, and delete a user who has an address."""
    editor = harness.create_user("editor", ("EDIT", "Digest"), email="editor@example.com")
    for index in range(MAX_MAILS_PER_WINDOW + 1):
        editor.create_job("0 3 1 6 *", f"digest {index}", folder="Digest", alert={"emails": ["author@example.com"]})
        harness.admin.patch(f"/jobs/digest {index}", {"httpTarget": {"url": f"{TARGET_URL}/changed"}})
    harness.drain_queue()
    harness.admin.delete("/users/editor")


def _start_pending_work(harness):
    admin = harness.admin
    harness.create_job(name="retrying", retryPolicy={"maxAttempts": 3, "startRetryDuration": "2m"})
    harness.target.enqueue_responses(503)
    harness.run_job("retrying")

    harness.create_job(name="export", onlyOneInstance=True, **_ASYNC)
    harness.create_job(name="group", **build_group([{"scriptTarget": _ECHO_SCRIPT}], ["export"], ["script"]))
    harness.run_job("group")
    headers = harness.target.requests[-1].headers

    for name in "holding", "waiting":
        harness.create_job(
            name=name, httpTarget={"url": TARGET_URL, "connection": "erp"}, **_ASYNC | {"asyncTimeOut": "1m"}
        )
        harness.run_job(name)

    admin.post("/webhooks", {"name": "pager", "url": TARGET_URL})
    harness.target.enqueue_responses(503)
    admin.post("/webhooks/pager/test")
    harness.drain_queue()

    admin.post("/jobs/paused/backfill", {"from": "2030-01-01T00:00:00Z", "to": "2030-01-04T00:00:00Z"})
    admin.post("/jobs/failing/run", {"externalId": "again-1"})
    admin.patch("/settings", {"timeZone": "Europe/Berlin"})
    return [headers["Slotwise-Callback-Url"].partition("/v1")[2], headers["Slotwise-Callback-Token"]]
