"""Builds, plans, applies and exports manifests through the API."""

import json

from tests.support.harness import TARGET_URL


def build_http_job(name, **fields):
    return {"name": name, "httpTarget": {"url": TARGET_URL}, **fields}


def build_group_job(name, *members, **fields):
    return {"name": name, "flowGroupTarget": {"steps": [[{"job": member}] for member in members]}, **fields}


def plan_manifest(client, manifest, *, prune=False, **options):
    text = (
        manifest
        if isinstance(manifest, str)
        else json.dumps(manifest if isinstance(manifest, dict) else {"jobs": manifest}, indent=1)
    )
    return client.post("/files/plan", {"text": text, "prune": prune, **options})


def apply_manifest(client, manifest, *, prune=False, **options):
    """Plan and apply `manifest`, and return the applied steps as strings such as `"create job nightly"`."""
    plan = plan_manifest(client, manifest, prune=prune, **options)
    assert plan["problems"] == [], plan["problems"]
    result = client.post("/files/apply", options | {"fileId": plan["fileId"], "steps": plan["steps"]})
    assert result["problems"] == [], result["problems"]
    assert sorted(format_steps(result)) == sorted(format_steps(plan))
    return format_steps(result)


def format_steps(response):
    return [f"{step['action']} {step['kind']} {step['name']}" for step in response["steps"]]


def list_problems(client, manifest, **options):
    plan = plan_manifest(client, manifest, **options)
    assert plan["steps"] == []
    return [(problem["line"], problem["field"], problem["message"]) for problem in plan["problems"]]


def export_manifest(client, **query):
    page = client.get("/files/export", **query)
    return page["text"] + (
        export_manifest(client, **query | {"pageToken": token}) if (token := page["nextPageToken"]) else ""
    )
