"""Creates one resource of each kind, and builds a successful sample request for each route."""

from typing import NamedTuple
from unittest.mock import Mock

from chalicelib.api.routes import ROUTES
from tests.support.harness import TARGET_URL, ApiTestClient

_SCHEDULE = {"schedule": "0 9 * * *", "timeZone": "Europe/Berlin"}
_JOB = _SCHEDULE | {
    "name": "new",
    "labels": {"team": "sales"},
    "httpTarget": {"url": TARGET_URL, "headers": {"Authorization": "Bearer opensesame"}, "body": {"a": [1]}},
    "retryPolicy": {"maxAttempts": 2, "startRetryDuration": "1m"},
    "alert": {"emails": ["ops@example.com"], "connection": "mail"},
}
_BODIES = {
    "POST /preview": _SCHEDULE,
    "POST /jobs": _JOB,
    "PATCH /jobs/{name}": {"description": "new", "retryPolicy": {"maxAttempts": None}},
    "PUT /jobs/{name}/schedule": _SCHEDULE,
    "POST /runs/{run_id}/callback": {"outcome": "working"},
    "POST /files/plan": {"text": f"jobs: [{{name: filed, httpTarget: {{url: '{TARGET_URL}'}}}}]"},
    "POST /files/apply": {"steps": [{"kind": "calendar", "name": "c", "action": "create", "body": {"name": "c"}}]},
    "POST /import/crontab": {"text": "@daily tidy\n@reboot warm"},
    "POST /import/eventbridge": {"connection": "aws", "rules": [{"Name": "idle"}]},
    "POST /users": {"name": "new"},
    "POST /grants": {"user": "thing", "right": "RUN", "folder": "Sales"},
    "POST /connections": {"name": "new", "kind": "http", "url": TARGET_URL, "secret": "opensesame"},
    "POST /environments": {"name": "new"},
    "POST /calendars": {"name": "new", "dates": ["12-24"], "windows": [{"days": ["sun"]}]},
    "POST /jobs/{name}/backfill": {"from": "2030-01-01T00:00:00Z", "to": "2030-01-02T00:00:00Z"},
    "POST /webhooks": {"name": "new", "url": TARGET_URL},
}


class SampleRequest(NamedTuple):
    client: ApiTestClient
    path: str
    path_params: dict
    body: dict | None


def format_route(route):
    return f"{route.method} {route.path}"


def create_orphaned_datasources(harness, folder, *names):
    """Create the datasources `names` with one row each, then delete the job that published them."""
    outputs = [{"output": "one", "publish": {"name": name}} for name in names]
    harness.create_job(
        name="publisher", folder=folder, flowTarget={"nodes": [{"name": "one", "sql": "SELECT 1 AS n"}, *outputs]}
    )
    assert harness.run_job("publisher")["state"] == "SUCCEEDED"
    harness.admin.delete("/jobs/publisher")


def build_sample_requests(harness):
    """Return a `SampleRequest` for each route.

    Each route that deletes or pauses a resource has a separate resource, so the requests can be sent in any order.
    """
    admin = harness.admin
    # The connection test must not open a network connection.
    harness.replace_ports(smtp=Mock(), databases=Mock(), aws_client=Mock())
    admin.post("/connections", {"name": "mail", "kind": "smtp", "url": "smtp://mail.example", "from": "a@example.com"})
    for name in "thing", "doomed":
        for kind in "jobs", "users", "connections", "environments", "calendars", "webhooks":
            admin.post(f"/{kind}", _BODIES[f"POST /{kind}"] | {"name": name})
    for name, fields in {"paused": {"paused": True, **_SCHEDULE}, "running": {}, "async": {"async": True}}.items():
        harness.create_job(name=name, **fields)

    create_orphaned_datasources(harness, "Sales", "thing", "doomed")
    harness.target.enqueue_responses(404)
    ended_run_id = admin.post("/jobs/thing/run")["id"]
    harness.drain_queue()
    waiting_run_id = admin.post("/jobs/async/run")["id"]
    harness.drain_queue()
    callback_client = ApiTestClient(harness.target.requests[-1].headers["Slotwise-Callback-Token"])
    bearer_clients = {"POST /sign-in": ApiTestClient(admin.post("/users/thing/sign-in-link")["code"])}
    default_params = {
        "name": "thing",
        "run_id": ended_run_id,
        "backfill_id": admin.post("/jobs/thing/backfill", _BODIES["POST /jobs/{name}/backfill"])["id"],
        "delivery_id": admin.post("/webhooks/thing/test")["id"],
        "token_id": admin.post("/users/thing/tokens")["id"],
        "grant_id": harness.create_grant("thing", "VIEW", "Sales")["id"],
    }
    params_by_route = {
        "POST /jobs/{name}/erase": {"name": admin.delete(f"/jobs/{harness.create_job(name='deleted')['id']}")["id"]},
        "POST /jobs/{name}/pause": {"name": "running"},
        "POST /jobs/{name}/backfill": {"name": "paused"},
        "POST /jobs/{name}/resume": {"name": "paused"},
        "POST /runs/{run_id}/cancel": {"run_id": admin.post("/jobs/thing/run")["id"]},
        "POST /runs/{run_id}/callback": {"run_id": waiting_run_id},
        "DELETE /grants/{grant_id}": {"grant_id": harness.create_grant("thing", "VIEW", "Doomed")["id"]},
    }

    def build_request(route):
        delete_params = {"name": "doomed"} if route.method == "DELETE" and route.path.endswith("{name}") else {}
        available_params = default_params | delete_params | params_by_route.get(format_route(route), {})
        path_params = {param_name: available_params.get(param_name, "thing") for param_name in route.path_parameters}
        body = _BODIES.get(format_route(route), {} if route.body_model else None)
        client = bearer_clients.get(format_route(route), callback_client) if "bearer" in route.type_hints else admin
        return SampleRequest(client, route.path.format_map(path_params), path_params, body)

    return {route: build_request(route) for route in ROUTES}
