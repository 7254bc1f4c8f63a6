"""Mutates one or two values of a valid request to each route.

No request may return 5xx, and a rejected request must not write.
"""

import json
import sqlite3
from contextlib import closing
from copy import deepcopy
from functools import reduce
from urllib.parse import quote, urlencode

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from chalicelib.api.routes import ROUTES
from chalicelib.domain.common.validation import _get_field_model, get_field_names
from chalicelib.ports.store import StoreUnavailableError
from tests.api.route_samples import build_sample_requests, format_route
from tests.support.backends import GATEWAY

TEXTS = st.sampled_from(
    [
        *("", " ", "\0", "a\0b", "\n", "\ud800", "\U0010ffff", "\u0958" * 128, "ß" * 128, "x" * 5000, "%", "%ff", ".."),
        *("{0}", "'; --", "********", "-1", "0", "1", "true", "9" * 5000, "٣", "3650d", "999999999d", "1s"),
        *("0000-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "8999-12-31T23:59:59.9Z", "9999-12-31T23:59:59-23:59"),
        *("* * * * *", "0 0 29 2 *", "*/0 * * * *", "@reboot", "Pacific/Kiritimati", "../UTC", "10.0.0.0/8"),
        *("http://[", "http://[::1", "http://\u2100/", "https://a:b@c", "smtp://h:x", "sqlite://[", "http://."),
        *("thing", "admin", "mail", "http", "sql", "smtp", "aws", "CONNECT", "USE", "FAILED", "DONE", "failed", "csv"),
        *("0" * 16, "0" * 16 + "-99999999T999999Z", "alert-é"),
    ]
) | st.text(max_size=8)
SCALARS = TEXTS | st.sampled_from([None, True, False, 0, 1, -1, 50, 0.5, 2**63, -(10**400), 1e308, float("nan")])
NESTED_OBJECTS = st.sampled_from([28, 40]).map(lambda depth: reduce(lambda inner, _: {"a": inner}, range(depth), []))
VALUES = st.one_of(
    SCALARS, SCALARS, st.lists(SCALARS, max_size=2), st.dictionaries(TEXTS, SCALARS, max_size=2), NESTED_OBJECTS
)


def iter_field_paths(model):
    for name in get_field_names(model):
        yield (name,)
        if nested_model := _get_field_model(model, name):
            yield from ((name, *field_path) for field_path in iter_field_paths(nested_model))


def build_mutation_strategy(route):
    strategies = [
        st.tuples(st.just("headers"), st.sampled_from([("If-Match",), ("Authorization",), ("Accept",)]), TEXTS)
    ]
    strategies += [st.tuples(st.just("parts"), st.just((part,)), TEXTS.filter(bool)) for part in route.path_parameters]
    for section, model, values in ("body", route.body_model, VALUES), ("query", route.query_model, TEXTS):
        field_strategies = (
            [st.tuples(st.just(section), st.just(field_path), values) for field_path in iter_field_paths(model)]
            if model
            else []
        )
        strategies += [*field_strategies, st.tuples(st.just(section), st.tuples(TEXTS), values)]
    return st.lists(st.one_of(strategies), min_size=1, max_size=2), len(strategies)


def send_mutated_request(route, sample, mutations):
    request = {
        "headers": {"Authorization": f"Bearer {sample.client.token}"},
        "parts": dict(sample.path_params),
        "query": {},
        "body": deepcopy(sample.body or {}),
    }
    for section, field_path, value in mutations:
        container = request[section]
        for key in field_path[:-1]:
            container[key] = container = dict(inner) if isinstance(inner := container.get(key), dict) else {}
        container[field_path[-1]] = value
    path_params = {name: quote(part, safe="", errors="surrogatepass") for name, part in request["parts"].items()}
    target = f"/v1{route.path.format_map(path_params)}?{urlencode(request['query'], errors='surrogatepass')}"
    return GATEWAY(route.method, target, request["headers"], json.dumps(request["body"]).encode())


@pytest.mark.parametrize("group", sorted({route.path.split("/")[1] for route in ROUTES}))
def test_mutated_requests_never_cause_server_error(sqlite_harness, group):
    samples = {
        route: sample
        for route, sample in build_sample_requests(sqlite_harness).items()
        if route.path.split("/")[1] == group
    }

    def fuzz_route(route):
        strategy, variant_count = build_mutation_strategy(route)

        @settings(max_examples=6 * variant_count, suppress_health_check=list(HealthCheck))
        @given(strategy)
        def check_mutations(mutations):
            initial_change_count = database.total_changes
            try:
                response = send_mutated_request(route, samples[route], mutations)
                assert response["statusCode"] < 500, format_route(route)
                if response["statusCode"] >= 400:
                    assert json.loads(response["body"])["status"] == response["statusCode"]
                    assert database.total_changes == initial_change_count, format_route(route)
                elif route.method != "GET":  # The accepted data must be readable afterwards.
                    assert sqlite_harness.admin.send_request("GET", f"/{group}").status < 500
            finally:
                if database.total_changes != initial_change_count:
                    snapshot.backup(database)

        check_mutations()

    with (
        sqlite_harness.backend._database.open_reader(StoreUnavailableError) as database,
        closing(sqlite3.connect(":memory:")) as snapshot,
    ):
        database.backup(snapshot)
        for route in samples:
            fuzz_route(route)
