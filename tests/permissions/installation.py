"""An installation with one caller for each permission, and resources that most callers must not see."""

import re
import sqlite3
from typing import NamedTuple

from chalicelib.ports.store import StoreUnavailableError
from tests.api.route_samples import create_orphaned_datasources
from tests.permissions.matrix import ADMIN, CONNECT, FOLDER, MANAGE, PAST_RANGE, SELF, SIGNED_IN, USE, VIEW
from tests.support.harness import TARGET_URL, ApiTestClient

ALLOWED_CALLERS_BY_MARKER = {
    "hidden-job": VIEW,
    "hidden-folder": VIEW,
    "hidden-output": VIEW,
    "hidden-table": VIEW,
    "hidden-user": VIEW | SELF,  # The author of the jobs.
    "hidden-connection": CONNECT,
    "hidden-environment": USE,
    "hidden-webhook": ADMIN,
    "hidden-relay": ADMIN,
    "hidden-secret": set(),
}
"""Maps each marker string to the callers whose responses may contain it."""


class ProtectedResource(NamedTuple):
    name: str
    visible_to: set


class MatrixInstallation:
    """An installation with one resource of each kind, and a database snapshot that restores this state."""

    def __init__(self, harness, smtp_url):
        self.harness = harness
        self.callers = self._create_callers(smtp_url)
        self.resources = self._create_resources()
        self.callers["target"] = ApiTestClient(harness.target.get_header_values("Slotwise-Callback-Token")[-1])
        self.callers["link"] = ApiTestClient(harness.admin.post("/users/neighbour/sign-in-link")["code"])
        self.snapshot = sqlite3.connect(":memory:")
        with self._connect_database() as database:
            database.backup(self.snapshot)

    def _create_callers(self, smtp_url):
        harness, admin = self.harness, self.harness.admin
        admin.post(
            "/connections", {"name": "hidden-connection", "kind": "http", "url": TARGET_URL, "secret": "hidden-secret"}
        )
        admin.post(
            "/connections", {"name": "hidden-relay", "kind": "smtp", "url": smtp_url, "from": "jobs@example.com"}
        )
        admin.post("/environments", {"name": "hidden-environment", "osUser": "sandbox"})
        admin.post("/webhooks", {"name": "hidden-webhook", "url": TARGET_URL})
        admin.patch("/settings", {"mailConnection": "hidden-relay"})
        grants = {
            "viewer": [("VIEW", "hidden-folder")],
            "runner": [("RUN", "hidden-folder")],
            "editor": [("EDIT", "hidden-folder")],
            "manager": [("MANAGE", "hidden-folder")],
            "connector": [("CONNECT", "hidden-connection")],
            "user-of-environment": [("USE", "hidden-environment")],
            "neighbour": [("MANAGE", "hidden"), ("MANAGE", "below")],
            "hidden-user": [],
            "deactivated": [("MANAGE", "")],
        }
        callers = {
            name: harness.create_user(name, *user_grants, email=f"{name}@example.com")
            for name, user_grants in grants.items()
        }
        admin.patch("/users/admin", {"email": "admin@example.com"})
        admin.patch("/users/deactivated", {"active": False})
        return callers | {"admin": admin, "anonymous": ApiTestClient(None)}

    def _create_resources(self):
        """Create the resources, keyed by the collection name in the route path, then revoke the author's grant on the
        jobs.
        """
        harness, admin, author = self.harness, self.harness.admin, self.callers["hidden-user"]
        grant = harness.create_grant("hidden-user", "EDIT", FOLDER)
        target = {"url": TARGET_URL, "headers": {"Authorization": "hidden-secret"}}
        author.create_job("56 8 * * *", "hidden-job", folder=FOLDER, httpTarget=target)
        author.create_job("0 0 * * *", "hidden-job-paused", folder=FOLDER, paused=True, **{"async": True})
        author.delete(f"/jobs/{author.create_job(name='hidden-job-deleted', folder=FOLDER)['id']}")
        create_orphaned_datasources(harness, FOLDER, "hidden-table")
        harness.target.enqueue_responses(harness.target.default_response._replace(status=500, body=b"hidden-output"))
        harness.run_until("08:56:30")
        open_run = author.post("/jobs/hidden-job-paused/run")
        harness.drain_queue()
        admin.delete(f"/grants/{grant['id']}")
        return {
            "jobs": ProtectedResource("hidden-job", VIEW),
            "paused job": ProtectedResource("hidden-job-paused", VIEW),
            "deleted job": ProtectedResource("hidden-job-deleted", VIEW),
            "runs": ProtectedResource(harness.list_runs("hidden-job")[0]["id"], VIEW),
            "open run": ProtectedResource(open_run["id"], VIEW),
            "deliveries": ProtectedResource(
                next(delivery["id"] for delivery in admin.list_all("/deliveries") if delivery["to"]), VIEW
            ),
            "users": ProtectedResource("hidden-user", SELF),
            "tokens": ProtectedResource(author.post("/users/hidden-user/tokens")["id"], SELF),
            "grants": ProtectedResource(admin.list_all("/grants", user="viewer")[0]["id"], MANAGE | {"viewer"}),
            "connections": ProtectedResource("hidden-connection", CONNECT),
            "environments": ProtectedResource("hidden-environment", USE),
            "backfills": ProtectedResource(admin.post("/jobs/hidden-job/backfill", PAST_RANGE)["id"], VIEW),
            "datasources": ProtectedResource("hidden-table", VIEW),
            "calendars": ProtectedResource(admin.post("/calendars", {"name": "holidays"})["name"], SIGNED_IN),
            "webhooks": ProtectedResource("hidden-webhook", ADMIN),
        }

    def _connect_database(self):
        return self.harness.backend._database.open_reader(StoreUnavailableError)

    def restore_snapshot(self):
        with self._connect_database() as database:
            self.snapshot.backup(database)

    def read_item_bodies(self):
        with self._connect_database() as database:
            return {body for (body,) in database.execute("SELECT body FROM items")}

    def resolve_path(self, route, rule):
        """Return the concrete path for `route`, and the first resource that the path references, if any."""
        resources = [self.resources[rule.resource_key or name] for name in re.findall(r"([\w-]+)/{\w+}", route.path)]
        return re.sub(r"{\w+}", "{}", route.path).format(*(resource.name for resource in resources)), next(
            iter(resources), None
        )
