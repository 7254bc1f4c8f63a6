import json

import pytest

from chalicelib.domain.common.number_literals import convert_to_floats
from chalicelib.domain.manifests.parsing import ManifestSyntaxError, parse_manifest
from chalicelib.domain.manifests.serialization import dump_yaml
from chalicelib.domain.manifests.type_coercion import coerce_scalars, get_scalar_schema
from chalicelib.services.jobs.create import NewJob
from tests.manifests.api_actions import build_http_job, list_problems


def parse_job(text):
    return coerce_scalars(parse_manifest(text), get_scalar_schema(NewJob))


@pytest.mark.parametrize("scalar", ["on", "no", "true", "05:30", "2030-01-31", "1.10", "007", "1e3", "0x1F", "1_000"])
def test_unquoted_scalar_stays_string_in_string_fields(scalar):
    text = (
        f"name: {scalar}\nlabels:\n  {scalar}: "
        f"{scalar}\nscriptTarget:\n  command:\n  - {scalar}\n  env:\n    A: {scalar}"
    )
    assert parse_job(text) == {
        "name": scalar,
        "labels": {scalar: scalar},
        "scriptTarget": {"command": [scalar], "env": {"A": scalar}},
    }


def test_booleans_and_numbers_are_coerced_in_typed_fields():
    assert parse_job("paused: Yes\nasync: off\nmaxMissedRuns: 3\ndescription:\nretryPolicy: {multiplier: 1.5}") == {
        "paused": True,
        "async": False,
        "maxMissedRuns": 3,
        "retryPolicy": {"multiplier": 1.5},
    }


def test_untyped_fields_coerce_only_json_literals():
    body = parse_job("httpTarget:\n  body: [no, 05:30, 007, 2030-01-31, 1e999, '3', 3, 1.5, true, null]")["httpTarget"][
        "body"
    ]
    assert json.dumps(body) == '["no", "05:30", "007", "2030-01-31", "1e999", "3", 3, 1.5, true, null]'


@pytest.mark.parametrize("ascii_only", [True, False])
def test_json_input_is_parsed_with_json_semantics(ascii_only):
    body = {"description": "😀 \\ud83d\\ude00 \u2028 \x7f \x85 a/b", "httpTarget": {"body": [1e-7, None, "<<"]}}
    text = "\ufeff" + json.dumps(body, indent="\t", ensure_ascii=ascii_only).replace("\n", "\r\n")
    assert convert_to_floats(parse_job(text)) == body


def test_crlf_is_normalised_in_code():
    assert parse_job("\ufeffscriptTarget:\r\n  code: |\r\n    a\r\n    b\r\n") == {"scriptTarget": {"code": "a\nb\n"}}


def test_empty_value_is_omitted_in_block_and_flow_mappings():
    assert parse_job("folder:\nretryPolicy: {multiplier: , maxAttempts: 2}") == {"retryPolicy": {"maxAttempts": 2}}


def test_unicode_whitespace_round_trips_through_yaml():
    body = {"labels": {"\xa0a": "b"}, "description": "a\n\u2028"}
    assert parse_job(dump_yaml(body) + dump_yaml({"name": "b"})) == body | {"name": "b"}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("jobs:\n\t- name: a", 2, "tab"),
        ("jobs:\n- name: a\n  name: b", 3, "repeats 'name' from line 2"),
        ('{"jobs": [],\n"jobs": []}', 2, "repeats 'jobs'"),
        ("jobs:\n- schedule: */5 * * * *", 2, "in quotes"),
        ("jobs:\n- schedule: * * * * *", 2, "in quotes"),
        ("jobs:\n- schedule: @daily", 2, "in quotes"),
        ("a: b\nbody: {{slotwise.runId}}", 2, "in quotes"),
        ("a: !!python/object:os.system x", 1, "tag"),
        ("```yaml\njobs: []\n```", 1, "Markdown"),
        ('{\n// a remark\n"jobs": []}', 2, "comment"),
        ("jobs:\n- name:\xa0a\n  folder: b", 2, "no-break space"),
        ("a: {secret: ${KEY}}", 1, "in quotes"),
        ("jobs:\n\xa0\xa0- name: a\n\xa0\xa0- name: b", 2, "no-break space"),
        ("a: b\nbody: {text: hello, world}", 2, "'world' in braces"),
        ("a: {query: select a, b, c from t, engine: x}", 1, "'b' in braces"),
        ("id: a\n<<<<<<< HEAD\njobs:\n- name: a", 2, "merge conflict"),
        ("grants:\n  - user: a\n\ufeffjobs: []", 3, "byte order mark"),
        ("a: &a [*a]", 1, "no anchor"),
        ("jobs: [a]\n---\njobs: [b]", 3, "second document"),
        ("a: b\n" + "jobs:".encode("utf-16-le").decode(), 2, "UTF-8"),
        ("[" * 40 + "]" * 40, 1, "too deeply"),
        ("[" * 10_000, 1, "too deeply|nesting depth"),
        (ALIAS_BOMB, 7, "alias"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_syntax_error_reports_line_and_cause(text, line, cause):
    with pytest.raises(ManifestSyntaxError, match=cause) as exc_info:
        parse_manifest(text)
    assert exc_info.value.line == line


@pytest.mark.parametrize("text", ["", "# nothing", "- name: a", "job: []", "jobs: {name: a}", "jobs: [a]", "id: [a]"])
def test_malformed_manifest_is_not_treated_as_empty(sqlite_harness, text):
    assert list_problems(sqlite_harness.admin, text, fileId="any", prune=True)[0][0] == 1


def test_null_list_is_treated_as_omitted(sqlite_harness):
    for text in '{"jobs": [], "grants": null}', "jobs: ~":
        assert sqlite_harness.admin.post("/files/plan", {"text": text})["problems"] == []


def test_invalid_schedule_is_quoted_once_in_error(sqlite_harness):
    [problem] = list_problems(sqlite_harness.admin, {"jobs": [build_http_job("a", schedule="@reboot")]})
    assert str(problem).count("@reboot") == 1


@pytest.mark.parametrize(
    "text",
    [
        '{"jobs": [{"httpTarget": {"body": {"limit": 3 // rows\n}}}]}',
        '{"jobs": [{"httpTarget": {"body": [true/* first */, 2]}}]}',
        '// Jobs\n{"jobs":[]}',
    ],
)
def test_comment_in_json_is_not_read_as_text(text):
    with pytest.raises(ManifestSyntaxError, match="comment"):
        parse_manifest(text)
