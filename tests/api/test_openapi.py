import json
import re

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from chalicelib.api.openapi.document import build_openapi_document
from tests.api.route_samples import build_sample_requests, format_route
from tests.support.harness import TARGET_URL, ApiTestClient

DOCUMENT = json.loads(build_openapi_document())
SCHEMAS = DOCUMENT["components"]["schemas"]


def assert_matches_schema(value, schema):
    Draft202012Validator(schema | {"components": DOCUMENT["components"]}).validate(value)


def test_document_is_valid_and_public(sqlite_harness):
    validate(ApiTestClient(None).get("/openapi.json"))


def test_schemas_have_readable_names_and_are_all_used():
    assert {"Job", "JobPage", "NewJob", "Run", "Problem", "HttpTarget", "HttpTargetInput"} <= SCHEMAS.keys()
    assert [name for name in SCHEMAS if not re.fullmatch(r"[A-Z][A-Za-z]{1,30}", name)] == []
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', build_openapi_document())) == SCHEMAS.keys()


def test_documented_defaults_are_accepted(sqlite_harness):
    def get_defaults(name):
        return {
            field: field_schema["default"]
            for field, field_schema in SCHEMAS[name]["properties"].items()
            if "default" in field_schema
        }

    target = get_defaults("HttpTargetInput") | {"url": TARGET_URL}
    body = get_defaults("NewJob") | {
        "name": "job",
        "httpTarget": target,
        "retryPolicy": get_defaults("RetryPolicyInput"),
    }
    assert sqlite_harness.admin.post("/jobs", body)["asyncTimeOut"] == body["asyncTimeOut"] == "1h"


def test_requests_and_responses_of_every_route_match_document(sqlite_harness):
    for route, sample in build_sample_requests(sqlite_harness).items():
        operation = DOCUMENT["paths"][route.path][route.method.lower()]
        if route.body_model:
            [content] = operation["requestBody"]["content"].values()
            assert_matches_schema(sample.body, content["schema"])

        anonymous_response = ApiTestClient(None).send_request(route.method, sample.path, sample.body)
        if operation.get("security") != []:
            assert anonymous_response.status == 401, format_route(route)
            assert_matches_schema(
                anonymous_response.json,
                operation["responses"]["default"]["content"][anonymous_response.headers["Content-Type"]]["schema"],
            )

        api_response = sample.client.send_request(route.method, sample.path, sample.body)
        assert api_response.status == route.status, f"{format_route(route)}: {api_response.text}"
        assert api_response.headers["Cache-Control"] == anonymous_response.headers["Cache-Control"] == "no-store"
        response_spec = operation["responses"][str(api_response.status)]
        if route.path.endswith("/download"):  # The HTTP server, not the route, adds the file's content.
            assert api_response.headers["Content-Type"] in response_spec["content"]
            continue
        assert bool(api_response.text) == ("content" in response_spec), format_route(route)
        if api_response.text:
            media_type = api_response.headers["Content-Type"].partition(";")[0]
            assert_matches_schema(
                api_response.json if media_type == "application/json" else api_response.text,
                response_spec["content"][media_type]["schema"],
            )
