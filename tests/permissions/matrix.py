"""The allowed callers and a sample request body for each route."""

from typing import NamedTuple

from tests.support.harness import TARGET_URL

# Each caller is named after the only permission that it holds. Each constant is the set of callers that have that
# permission.
ADMIN = {"admin"}
MANAGE = ADMIN | {"manager"}
EDIT = MANAGE | {"editor"}
RUN = EDIT | {"runner"}
VIEW = RUN | {"viewer"}
CONNECT = ADMIN | {"connector"}
USE = ADMIN | {"user-of-environment"}
SELF = ADMIN | {"hidden-user"}
SIGNED_IN = VIEW | CONNECT | USE | SELF | {"neighbour"}
CALLBACK = {"target"}
LINK = {"link"}
ANYONE = SIGNED_IN | CALLBACK | LINK | {"anonymous", "deactivated"}

FOLDER = "hidden-folder/below"
PAST_RANGE = {"from": "2030-01-01T00:00:00Z", "to": "2030-01-02T00:00:00Z"}


class RouteRule(NamedTuple):
    allowed_callers: set
    body: dict | None = None
    resource_key: str | None = None
    """A key of `MatrixInstallation.resources`, for routes that need a resource in another state than the collection's
    default.
    """
    is_audited: bool = True
    """Whether the request writes an audit item. A GET request never does."""


ROUTE_RULES = {
    "GET /health": RouteRule(ANYONE),
    "GET /metrics": RouteRule(ADMIN),
    "POST /preview": RouteRule(SIGNED_IN, {"schedule": "@daily"}, is_audited=False),
    "POST /jobs": RouteRule(EDIT, {"name": "new", "folder": FOLDER, "httpTarget": {"url": TARGET_URL}}),
    "GET /jobs": RouteRule(SIGNED_IN),
    "GET /jobs/{name}": RouteRule(VIEW),
    "PATCH /jobs/{name}": RouteRule(EDIT, {"description": "new"}),
    "DELETE /jobs/{name}": RouteRule(EDIT),
    "POST /jobs/{name}/erase": RouteRule(ADMIN, resource_key="deleted job"),
    "PUT /jobs/{name}/schedule": RouteRule(RUN, {"schedule": "@daily"}),
    "DELETE /jobs/{name}/schedule": RouteRule(RUN),
    "POST /jobs/{name}/pause": RouteRule(RUN),
    "POST /jobs/{name}/resume": RouteRule(RUN, resource_key="paused job"),
    "POST /jobs/{name}/run": RouteRule(RUN),
    "GET /jobs/{name}/runs": RouteRule(VIEW),
    "GET /jobs/{name}/signing-key": RouteRule(EDIT),
    "POST /jobs/{name}/signing-key": RouteRule(EDIT),
    "POST /jobs/{name}/test-alert": RouteRule(RUN),
    "POST /jobs/{name}/backfill": RouteRule(RUN, PAST_RANGE),
    "GET /jobs/{name}/backfills": RouteRule(VIEW),
    "GET /backfills/{backfill_id}": RouteRule(VIEW),
    "POST /backfills/{backfill_id}/cancel": RouteRule(RUN),
    "GET /datasources": RouteRule(SIGNED_IN),
    "GET /datasources/{name}": RouteRule(VIEW),
    "GET /datasources/{name}/rows": RouteRule(VIEW),
    "GET /datasources/{name}/download": RouteRule(VIEW),
    "DELETE /datasources/{name}": RouteRule(EDIT),
    # Manifest entries are rejected individually within a 200 response; tests/manifests checks their permissions.
    "POST /files/plan": RouteRule(SIGNED_IN, {"text": "jobs: []", "fileId": "any", "prune": True}, is_audited=False),
    "POST /files/apply": RouteRule(SIGNED_IN, {"steps": []}, is_audited=False),
    "GET /files/export": RouteRule(SIGNED_IN),
    "GET /files/schema.json": RouteRule(ANYONE),
    "POST /import/crontab": RouteRule(SIGNED_IN, {"text": "@daily tidy"}, is_audited=False),
    "POST /import/eventbridge": RouteRule(SIGNED_IN, {"connection": "any"}, is_audited=False),
    "GET /runs": RouteRule(SIGNED_IN),
    "GET /runs/{run_id}": RouteRule(VIEW),
    "GET /runs/{run_id}/log": RouteRule(VIEW),
    "POST /runs/{run_id}/cancel": RouteRule(RUN, resource_key="open run"),
    "POST /runs/{run_id}/rerun": RouteRule(RUN),
    "POST /runs/{run_id}/callback": RouteRule(
        CALLBACK, {"outcome": "working"}, resource_key="open run", is_audited=False
    ),
    "GET /load": RouteRule(SIGNED_IN),
    "GET /load/jobs": RouteRule(SIGNED_IN),
    "GET /audit": RouteRule(SIGNED_IN),
    "GET /audit/export": RouteRule(SIGNED_IN),
    "GET /deliveries": RouteRule(SIGNED_IN),
    "GET /deliveries/{delivery_id}": RouteRule(VIEW),
    "GET /settings": RouteRule(SIGNED_IN),
    "PATCH /settings": RouteRule(ADMIN, {"historyDays": 30}),
    "GET /me": RouteRule(SIGNED_IN),
    "GET /folders": RouteRule(SIGNED_IN),
    "POST /users": RouteRule(ADMIN, {"name": "new"}),
    "GET /users": RouteRule(SIGNED_IN),
    "GET /users/{name}": RouteRule(SELF),
    "PATCH /users/{name}": RouteRule(ADMIN, {"admin": True}),
    "DELETE /users/{name}": RouteRule(ADMIN),
    "GET /users/{name}/schedules": RouteRule(SELF),
    "POST /users/{name}/take-over": RouteRule(ADMIN),
    "POST /users/{name}/tokens": RouteRule(SELF),
    "GET /users/{name}/tokens": RouteRule(SELF),
    "DELETE /users/{name}/tokens/{token_id}": RouteRule(SELF),
    "POST /users/{name}/sign-in-link": RouteRule(SELF),
    "POST /sign-in": RouteRule(LINK),
    "POST /grants": RouteRule(MANAGE, {"user": "neighbour", "right": "VIEW", "folder": FOLDER}),
    "GET /grants": RouteRule(SIGNED_IN),
    "GET /grants/{grant_id}": RouteRule(MANAGE | {"viewer"}),
    "DELETE /grants/{grant_id}": RouteRule(MANAGE),
    "POST /connections": RouteRule(ADMIN, {"name": "new", "kind": "http", "url": TARGET_URL}),
    "GET /connections": RouteRule(SIGNED_IN),
    "GET /connections/{name}": RouteRule(CONNECT),
    "PATCH /connections/{name}": RouteRule(ADMIN, {"description": "new"}),
    "DELETE /connections/{name}": RouteRule(ADMIN),
    "POST /connections/{name}/test": RouteRule(CONNECT),
    "POST /environments": RouteRule(ADMIN, {"name": "new"}),
    "GET /environments": RouteRule(SIGNED_IN),
    "GET /environments/{name}": RouteRule(USE),
    "PATCH /environments/{name}": RouteRule(ADMIN, {"description": "new"}),
    "DELETE /environments/{name}": RouteRule(ADMIN),
    "POST /calendars": RouteRule(ADMIN, {"name": "new"}),
    "GET /calendars": RouteRule(SIGNED_IN),
    "GET /calendars/{name}": RouteRule(SIGNED_IN),
    "PATCH /calendars/{name}": RouteRule(ADMIN, {"description": "new"}),
    "DELETE /calendars/{name}": RouteRule(ADMIN),
    "POST /webhooks": RouteRule(ADMIN, {"name": "new", "url": TARGET_URL}),
    "GET /webhooks": RouteRule(SIGNED_IN),
    "GET /webhooks/{name}": RouteRule(ADMIN),
    "PATCH /webhooks/{name}": RouteRule(ADMIN, {"description": "new"}),
    "DELETE /webhooks/{name}": RouteRule(ADMIN),
    "POST /webhooks/{name}/signing-key": RouteRule(ADMIN),
    "POST /webhooks/{name}/test": RouteRule(ADMIN),
}
