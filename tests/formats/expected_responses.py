"""Records an installation's API responses and compares them with later responses."""

from chalicelib.api.routes import ROUTES

_UNRECORDED_PATHS = {"/health", "/metrics", "/files/export", "/files/schema.json", "/audit/export"}
"""These responses describe the running release, or are text that any new field would change."""

_DETAIL_PATHS = {
    "/jobs": ["/jobs/{name}", "/jobs/{name}/backfills"],
    "/runs": ["/runs/{id}", "/runs/{id}/log"],
    "/users": ["/users/{name}/tokens", "/users/{name}/schedules"],
    "/datasources": ["/datasources/{name}/rows"],
}


def record_responses(admin):
    list_paths = [route.path for route in ROUTES if route.method == "GET" and not route.path_parameters]
    responses = {path: fetch_response(admin, path) for path in list_paths if path not in _UNRECORDED_PATHS}
    detail_paths = [
        template.format_map(item)
        for path in _DETAIL_PATHS
        for item in responses[path]["items"]
        for template in _DETAIL_PATHS[path]
    ]
    return responses | {path: fetch_response(admin, path) for path in [*detail_paths, "/jobs/sync/signing-key"]}


def fetch_response(client, path):
    response = client.send_request("GET", path)
    if response.status != 200:
        return {"status": response.status}
    return {"items": client.list_all(path)} if "nextPageToken" in response.json else response.json


def find_regressions(old, new, path=""):
    """List the values of `old` that are changed or missing in `new`. Additional fields in `new` are allowed."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            regression
            for name in old
            for regression in find_regressions(old[name], new.get(name, ...), f"{path}.{name}")
        ]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [
            regression
            for index, pair in enumerate(zip(old, new, strict=True))
            for regression in find_regressions(*pair, f"{path}[{index}]")
        ]
    return [] if old == new else [f"{path}: {old!r} is now {'gone' if new is ... else repr(new)}"]
