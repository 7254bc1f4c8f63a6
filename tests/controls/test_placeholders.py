import json
import random
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import pytest

from chalicelib.data.sql.statement_splitter import split_statements
from chalicelib.domain.data.sql_lexer import SqlSyntax
from chalicelib.domain.jobs.placeholders import (
    PlaceholderValues,
    bind_placeholders,
    substitute_placeholders,
    validate_placeholders,
    validate_sql_placeholders,
)
from tests.support.harness import TARGET_URL, format_time, parse_time
from tests.support.smtp_server import run_smtp_server

RUN_ID_PLACEHOLDER, DATE_PLACEHOLDER = "{{slotwise.runId}}", "{{slotwise.scheduledTime | date}}"


def build_values(time="09:00", zone="Europe/Berlin"):
    return PlaceholderValues(
        "run-1",
        ZoneInfo(zone),
        {"scheduledTime": parse_time(time), "previousSlot": parse_time(time), "lastSuccess": None},
    )


@pytest.mark.parametrize(
    ("time", "modifiers", "expected"),
    [
        ("09:00:00.5", "", "2030-01-07T09:00:00Z"),
        ("23:30", "| date", "2030-01-08"),
        ("09:00", "+90m-30s|%Y%m%d-%H%M%S", "20300107-112930"),
        ("1970-01-02 00:00", "|unix", "86400"),
        ("2030-03-31 10:00", "- 1d | local", "2030-03-30T12:00:00+01:00"),
        ("2030-03-31 10:00", "- 24h | local", "2030-03-30T11:00:00+01:00"),
        ("2030-04-01 00:30", "- 1d | local", "2030-03-31T03:30:00+02:00"),
        ("2030-10-27 00:30", "+ 1h | local", "2030-10-27T02:30:00+01:00"),
        ("2030-03-31 10:00", "- 1mo | date", "2030-02-28"),
        ("2032-01-31 10:00", "+ 1mo | date", "2032-02-29"),
        ("2030-01-31 10:00", "- 13mo | %Y/%m", "2028/12"),
        ("1970-01-01 12:00", "-1200mo-9999d-9999d-9999d|%Y", "1787"),
        ("8999-12-31 12:00", "+1200mo+9999d+9999d+9999d|%Y", "9182"),
    ],
)
def test_offsets_and_formats(time, modifiers, expected):
    assert (
        substitute_placeholders(
            validate_placeholders(f"{{{{ slotwise.scheduledTime {modifiers} }}}}"), build_values(time)
        )
        == expected
    )


@pytest.mark.parametrize(
    "expression",
    ["now", "runId - 1d", "scheduledTime - 1y", "scheduledTime|%n", "scheduledTime-9999mo-9999mo-9999mo", "runId}"],
)
def test_invalid_placeholder_is_rejected_on_input_and_literal_in_stored_job(expression):
    text = "{{slotwise." + expression + " }}"
    with pytest.raises(ValueError, match=r"; (use|write|only)"):
        validate_placeholders(text)
    assert (substitute_placeholders(text, build_values()), bind_placeholders(text, build_values())) == (
        text,
        (text, []),
    )


@pytest.mark.parametrize("text", ["{{ name }}", "{{runId}}", "${slotwise.runId}", "{slotwise.runId}", "{{slotwise}}"])
def test_similar_syntax_is_not_substituted(text):
    assert (
        substitute_placeholders(validate_placeholders(text), build_values())
        == bind_placeholders(validate_sql_placeholders(text), build_values())[0]
        == text
    )


def test_valid_placeholders_render_without_json_escapes():
    rng, accepted_count = random.Random(1), 0
    parts = [*" |+-%{}'\"\\\n\0é", "-9999d", "+1200mo", "- 999mo", "+9999h", "|date", "|local", "|%Y", "%z", " %j"]
    for _ in range(10_000):
        name = rng.choice(["scheduledTime", "previousSlot", "lastSuccess", "runId"])
        text = "{{slotwise." + name + "".join(rng.choices(parts, k=rng.randrange(5))) + "}}"
        rendered = substitute_placeholders(
            text, build_values(rng.choice(["1970-01-01 00:00", "8999-12-31 23:59"]), "Pacific/Apia")
        )
        try:
            validate_placeholders(text)
        except ValueError:
            continue
        accepted_count += 1
        assert "slotwise" not in rendered
        assert "}}}" in text or "}}" in text[:-2] or json.dumps(rendered) == f'"{rendered}"'
    assert accepted_count > 2000


@pytest.mark.parametrize(
    ("family", "sql", "expected_sql"),
    [
        ("postgresql", "SELECT @::date, '@'::date", "SELECT  ? ::date,  ? ::date"),
        ("postgresql", "SELECT 'it''s', @ -- it's @\n, @", "SELECT 'it''s',  ?  -- it's \n,  ? "),
        ("postgresql", "SELECT /* it's @ */ @", "SELECT /* it's  */  ? "),
        ("postgresql", "SELECT $$it's$$, @", "SELECT $$it's$$,  ? "),
        ("postgresql", "SELECT $a$ -- $$ $a$, @", "SELECT $a$ -- $$ $a$,  ? "),
        ("postgresql", r"SELECT E'it\'s', 'C:\', @", r"SELECT E'it\'s', 'C:\',  ? "),
        ("postgresql", "SELECT 1 # @", "SELECT 1 #  ? "),
        ("mysql", r"SELECT 'it\'s', @", r"SELECT 'it\'s',  ? "),
        ("mysql", "SELECT `it's`, # it's\n@", "SELECT `it's`, # it's\n ? "),
        ("mysql", "DELIMITER $$\nSELECT @$$", "SELECT  ? "),
        ("sqlite", 'SELECT "it\'s" || @', 'SELECT "it\'s" ||  ? '),
    ],
)
def test_sql_placeholder_is_bound_as_parameter(family, sql, expected_sql):
    bound_sql, parameters = bind_placeholders(
        validate_sql_placeholders(sql.replace("@", RUN_ID_PLACEHOLDER)), build_values()
    )
    [statement] = split_statements(bound_sql, SqlSyntax(family, backslash_escapes=family == "mysql"))
    assert statement.render_sql(lambda _: "?") == expected_sql
    assert {parameters[index] for index in statement.parameter_indexes} == {"run-1"}


@pytest.mark.parametrize("sql", ["SELECT 'run @'", 'SELECT "@"', "SELECT `@`", "DO $$ SELECT @ $$", "SELECT 'a''@''b'"])
def test_sql_placeholder_inside_quoted_text_is_rejected(sql):
    with pytest.raises(ValueError, match="stand alone"):
        validate_sql_placeholders(sql.replace("@", RUN_ID_PLACEHOLDER))


def test_http_placeholders_are_escaped_for_url_header_and_body(harness):
    local_time = "{{slotwise.scheduledTime | local}}"
    target = {
        "url": TARGET_URL + "/{{slotwise.scheduledTime - 1d | %Y/%m/%d}}?at=" + local_time,
        "headers": {"X-Since": "{{slotwise.previousSlot}}"},
        "body": {"run": [RUN_ID_PLACEHOLDER], "since": "{{slotwise.lastSuccess}}", "theirs": "{{ name }}"},
    }
    harness.create_job("56 9 * * *", timeZone="Europe/Berlin", httpTarget=target)
    harness.run_until("08:56:10")
    [request] = harness.target.requests
    assert request.url == TARGET_URL + "/2030%2F01%2F06?at=2030-01-07T09%3A56%3A00%2B01%3A00"
    assert request.headers["X-Since"] == "2030-01-06T08:56:00Z"
    assert json.loads(request.body) == {"run": [harness.list_runs()[0]["id"]], "since": "", "theirs": "{{ name }}"}


def test_form_body_is_percent_encoded_and_host_placeholder_is_rejected(sqlite_harness):
    harness = sqlite_harness
    headers = {"content-type": "Application/X-WWW-Form-Urlencoded"}
    harness.create_job(
        httpTarget={"url": TARGET_URL, "headers": headers, "body": "at={{slotwise.scheduledTime|local}}"}
    )
    harness.run_job()
    assert harness.target.requests[0].body == b"at=2030-01-07T08%3A55%3A10%2B00%3A00"
    harness.admin.patch("/jobs/job", {"httpTarget": {"url": f"https://{RUN_ID_PLACEHOLDER}.example/"}}, status=400)


def test_last_success_ignores_failures_backfills_and_history_expiry(sqlite_harness):
    harness = sqlite_harness
    harness.admin.patch("/settings", {"historyDays": 1})
    harness.create_job("56,57 8 7 1 *", httpTarget={"url": TARGET_URL, "body": "{{slotwise.lastSuccess}}"})
    harness.target.enqueue_responses(200, 500)
    harness.run_until("08:58")
    harness.admin.post("/jobs/job/backfill", {"from": format_time("08:00"), "to": format_time("08:58")})
    harness.drain_queue()
    harness.set_time("2030-01-20 00:00")
    harness.run_tick()
    assert harness.list_runs() == []
    harness.run_job()
    assert [request.body.decode() for request in harness.target.requests] == ["", *[format_time("08:56")] * 3]


def test_placeholders_are_substituted_in_variables_mail_and_sql(sqlite_harness, tmp_path):
    harness, admin = sqlite_harness, sqlite_harness.admin
    script = {
        "environment": "local",
        "language": "shell",
        "code": f"echo $DAY '{DATE_PLACEHOLDER}'",
        "env": {"DAY": DATE_PLACEHOLDER},
    }
    harness.create_job(name="script", scriptTarget=script)
    assert admin.get(f"/runs/{harness.run_job('script')['id']}/log")["text"] == f"2030-01-07 {DATE_PLACEHOLDER}\n"

    (tmp_path / "shop.db").touch()
    admin.post("/connections", {"name": "shop", "kind": "sql", "url": f"sqlite:///{tmp_path}/shop.db"})
    query = (
        f"SELECT /* it's {RUN_ID_PLACEHOLDER} */ '{DATE_PLACEHOLDER}' AS day, "
        f"{{{{slotwise.lastSuccess}}}} IS NULL AS first"
    )
    harness.create_job(name="rows", datasourceTarget={"connection": "shop", "query": query})
    assert harness.run_job("rows")["reason"] is None
    assert admin.get("/datasources/rows/rows")["items"] == [{"day": "2030-01-07", "first": 1}]

    with run_smtp_server("plain") as server:
        admin.post("/connections", {"name": "relay", "kind": "smtp", "url": server.url, "from": "jobs@example.com"})
        mail = {
            "to": ["team@example.com"],
            "subject": f"Sales {DATE_PLACEHOLDER}",
            "text": RUN_ID_PLACEHOLDER,
            "connection": "relay",
        }
        harness.create_job(name="mail", emailTarget=mail)
        run = harness.run_job("mail")
    [message] = server.messages
    assert (message["Subject"], message.get_content().strip()) == ("Sales 2030-01-07", run["id"])


def test_placeholders_are_substituted_in_aws_parameters(sqlite_harness):
    harness = sqlite_harness
    harness.admin.post("/connections", {"name": "aws", "kind": "aws", "roleArn": "arn:aws:iam::123456789012:role/jobs"})
    parameters = {"QueueUrl": "https://queue.example/q", "MessageBody": DATE_PLACEHOLDER}
    harness.create_job(
        awsTarget={"connection": "aws", "service": "sqs", "action": "SendMessage", "parameters": parameters}
    )
    harness.replace_ports(aws_client=(aws_client := Mock(**{"send_call.return_value": b"{}"})))
    assert harness.run_job()["state"] == "SUCCEEDED"
    assert aws_client.send_call.call_args.args[1].parameters == parameters | {"MessageBody": "2030-01-07"}
