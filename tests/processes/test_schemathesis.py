"""Sends generated requests to a real `serve`. With `--role api`, no job that they create is ever run."""

import subprocess

import pytest

from tests.support.server_processes import EXECUTABLE_PATH, IS_SOAK_RUN, get_future_time

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]
CONNECTION_TEST_PATH = "/connections/{name}/test"
"""The only route that opens an outbound connection itself."""


def create_resources(admin, url):
    """Create one resource of each type, and return the path parameters that address it, by route collection."""
    admin.create_job("0 9 * * *", httpTarget={"url": url})
    admin.post("/users", {"name": "viewer"})
    admin.post("/connections", {"name": "connection", "kind": "http", "url": url})
    admin.post("/calendars", {"name": "calendar", "dates": ["2030-01-01"]})
    admin.post("/webhooks", {"name": "webhook", "url": url})
    time_range = {"from": get_future_time(-3 * 86400).isoformat(), "to": get_future_time(-60).isoformat()}
    return {
        "jobs": {"name": "job"},
        "runs": {"run_id": admin.post("/jobs/job/run")["id"]},
        "backfills": {"backfill_id": admin.post("/jobs/job/backfill", time_range)["id"]},
        "users": {"name": "viewer", "token_id": admin.post("/users/viewer/tokens")["id"]},
        "grants": {"grant_id": admin.post("/grants", {"user": "viewer", "right": "VIEW", "folder": "Work"})["id"]},
        "connections": {"name": "connection"},
        "environments": {"name": "local"},
        "calendars": {"name": "calendar"},
        "webhooks": {"name": "webhook"},
        "deliveries": {"delivery_id": admin.post("/webhooks/webhook/test")["id"]},
    }


def build_schemathesis_config(path_parameters):
    def build_operation_table(collection, values):
        parameters = ", ".join(f'"path.{name}" = "{value}"' for name, value in values.items())
        return f'[[operations]]\ninclude-path-regex = "^/{collection}/"\nparameters = {{ {parameters} }}\n'

    return "\n".join(build_operation_table(*entry) for entry in path_parameters.items())


@pytest.mark.parametrize("paths", ["real", "generated"] if IS_SOAK_RUN else ["real"])
def test_responses_conform_to_openapi_without_server_errors(servers, receiver, tmp_path, paths):
    [(_, admin)] = servers.start("api")
    path_parameters = create_resources(admin, receiver.url)
    (tmp_path / "schemathesis.toml").write_text(build_schemathesis_config(path_parameters) if paths == "real" else "")
    base_url = f"http://{admin.address}/v1"
    options = {
        "--url": base_url,
        "--header": f"Authorization: Bearer {admin.token}",
        "--exclude-path": CONNECTION_TEST_PATH,
        "--checks": ",".join(CHECKS),
        "--phases": "coverage,fuzzing" if IS_SOAK_RUN else "fuzzing",
        "--max-examples": "50" if IS_SOAK_RUN else "4",
        "--seed": "1",
        "--max-redirects": "0",
        "--generation-database": "none",
        "--suppress-health-check": "all",
        "--warnings": "off",
    }
    if paths == "generated":  # Schemathesis learns ids from responses, and would revoke its own token.
        options["--exclude-operation-id"] = "revokeToken"
    command = [
        EXECUTABLE_PATH.with_name("schemathesis"),
        "run",
        f"{base_url}/openapi.json",
        *map("=".join, options.items()),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    assert admin.get("/me"), "the requests must not all have ended at a 401"
    assert not receiver.calls
    print(result.stdout.partition("SUMMARY")[2])
