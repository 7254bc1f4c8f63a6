"""Tests every route against every permission.

A new route fails here until it is added to `ROUTE_RULES` in `matrix.py`.
"""

from contextlib import closing

import pytest

from chalicelib.api.routes import ROUTES
from tests.permissions.installation import ALLOWED_CALLERS_BY_MARKER, MatrixInstallation
from tests.permissions.matrix import ADMIN, CALLBACK, FOLDER, LINK, ROUTE_RULES, SIGNED_IN
from tests.support.harness import open_harness
from tests.support.smtp_server import run_smtp_server


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    with open_harness("sqlite", tmp_path_factory.mktemp("matrix")) as harness, run_smtp_server("plain") as server:
        installation = MatrixInstallation(harness, server.url)
        with closing(installation.snapshot):
            yield installation


def format_route(route):
    return f"{route.method} {route.path}"


def test_every_route_has_a_rule():
    assert ROUTE_RULES.keys() == set(map(format_route, ROUTES))


@pytest.mark.parametrize("route", ROUTES, ids=format_route)
def test_route_allows_only_callers_with_required_permission(installation, route):
    rule = ROUTE_RULES[format_route(route)]
    path, resource = installation.resolve_path(route, rule)
    installation.restore_snapshot()
    initial_items = installation.read_item_bodies()
    for name, caller in sorted(installation.callers.items()):
        response = caller.send_request(route.method, path, rule.body)
        new_items = installation.read_item_bodies() - initial_items
        leaked_markers = [
            marker
            for marker, allowed_callers in ALLOWED_CALLERS_BY_MARKER.items()
            if name not in allowed_callers and marker in response.text
        ]
        assert [marker for marker in leaked_markers if marker not in f"{path} {rule.body}"] == [], name

        if name in rule.allowed_callers:
            assert response.status == route.status, (name, response.text)
            is_audited = any('"action":' in item for item in new_items)
            assert is_audited == (rule.is_audited and route.method != "GET"), name
            installation.restore_snapshot()
            continue
        assert not new_items, name
        if name not in SIGNED_IN or rule.allowed_callers in (CALLBACK, LINK):
            assert response.status == 401, name
        elif resource is None or name in resource.visible_to:
            assert response.status == 403, name
        else:
            assert response.status in ({403, 404} if rule.allowed_callers is ADMIN else {404}), name
            absent_name = resource.name[:-1] + ("1" if resource.name.endswith("0") else "0")
            absent_response = caller.send_request(route.method, path.replace(resource.name, absent_name), rule.body)
            assert response.text == absent_response.text.replace(absent_name, resource.name), (
                f"{name} can tell that it exists"
            )


@pytest.mark.parametrize(
    "marker", [marker for marker, allowed_callers in ALLOWED_CALLERS_BY_MARKER.items() if allowed_callers]
)
def test_each_marker_is_visible_to_administrator(installation, marker):
    installation.restore_snapshot()
    admin = installation.callers["admin"]
    assert marker in str([admin.list_all("/audit"), admin.list_all("/runs")])


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/jobs", {"q": "hidden"}),
        ("/jobs", {"folder": FOLDER}),
        ("/jobs", {"author": "hidden-user"}),
        ("/jobs", {"failing": "true"}),
        ("/jobs", {"state": "PAUSED"}),
        ("/runs", {"state": "FAILED"}),
        ("/audit", {"actor": "admin", "action": "http.create"}),
        ("/audit", {"action": "job.broke"}),
        ("/deliveries", {"state": "DELIVERED"}),
        ("/grants", {"user": "viewer"}),
    ],
)
def test_filter_returns_no_hidden_items_and_no_page_token(installation, path, query):
    installation.restore_snapshot()
    installation.callers["admin"].create_job(name="elsewhere", folder=FOLDER)
    assert installation.callers["manager"].list_all(path, **query)
    assert installation.callers["neighbour"].get(path, pageSize=1, **query) == {"items": [], "nextPageToken": None}
