"""Tests credentials in a job's environment variables, URL, body and AWS parameters."""

import json
import logging

import pytest

from chalicelib.api.routes import ROUTES
from chalicelib.domain.security.redaction import DROPPED, MASK
from chalicelib.domain.targets.base import Target
from chalicelib.ports.http import HttpResponse
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put
from tests.manifests.api_actions import apply_manifest, list_problems
from tests.permissions.api_actions import create_connection
from tests.support.harness import TARGET_URL
from tests.support.smtp_server import run_smtp_server
from tests.targets.script_builders import build_shell, build_wait_loop, get_log, wait_for_log

HTTP_TARGET = {
    "url": f"{TARGET_URL}?author=ann&api_key=PLANTED%2Fquery",
    "body": {"login": {"password": "PLANTED-body"}},
}
ENV = {"PGPASSWORD": "PLANTED-env", "DATABASE_URL": "postgresql://app:PLANTED-url@db/shop", "SORT_KEY": "name"}


def echo_request(request):
    return HttpResponse(500, f"{request.url} {request.body.decode()} PLANTED/query".encode())


def get_stored_job(harness, name="job"):
    return harness.runtime.repository.get_required(keys.build_job_key(harness.get_job(name)["id"]))


def test_credentials_reach_targets_and_are_masked_everywhere_else(harness, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "chalicelib")
    admin, received_file = harness.admin, tmp_path / "received"
    script = build_shell(f'echo "$PGPASSWORD $DATABASE_URL $SORT_KEY" | tee -a {received_file}; exit 1', env=ENV)
    harness.configure_environment()
    harness.target.enqueue_responses(echo_request)
    with run_smtp_server("plain") as server:
        create_connection(harness, "relay", kind="smtp", url=server.url, **{"from": "jobs@example.com"})
        alert = {"emails": ["ops@example.com"], "connection": "relay"}
        responses = [
            admin.post("/webhooks", {"name": "pager", "url": "https://pager.example/?token=PLANTED-hook"}),
            harness.create_job("56 8 * * *", "call", httpTarget=HTTP_TARGET, alert=alert),
            harness.create_job("56 8 * * *", "script", alert=alert, **script),
            harness.create_job(name="group", flowGroupTarget={"steps": [[script]]}),
        ]
        harness.run_until("08:56:10")
        harness.run_until_idle()
        responses.append(harness.run_job("group"))

    target_request, *webhook_requests = harness.target.requests
    assert (target_request.url, json.loads(target_request.body)) == (HTTP_TARGET["url"], HTTP_TARGET["body"])
    assert received_file.read_text() == (" ".join(ENV.values()) + "\n") * 2
    assert {webhook_request.url for webhook_request in webhook_requests} == {
        "https://pager.example/?token=PLANTED-hook"
    }

    exported = admin.get("/files/export")["text"]
    assert apply_manifest(admin, exported) == []
    responses += [exported, admin.post("/files/plan", {"text": exported.replace("author=ann", "author=bob")})]
    responses += [
        admin.patch(
            "/jobs/call", {"httpTarget": {"url": "ftp://host/?api_key=PLANTED"}}, status=400, field="httpTarget.url"
        ),
        admin.patch(
            "/jobs/call",
            {"httpTarget": {"body": '{"token": "PLANTED", "a": "{{slotwise.x}}"}'}},
            status=400,
            field="httpTarget.body",
        ),
        admin.patch(
            "/jobs/script",
            {"scriptTarget": {"env": {"PGPASSWORD": "PLANTED\0"}}},
            status=400,
            field="scriptTarget.env.PGPASSWORD",
        ),
        admin.patch("/jobs/script", {"scriptTarget": {"env": {"PGPASSWORD": "PLANTED-next"}}}, dryRun="true"),
    ]
    responses += [
        admin.send_request("GET", route.path).text
        for route in ROUTES
        if route.method == "GET" and not route.path_parameters
    ]
    logs = [get_log(harness, run["id"])["text"] for run in admin.list_all("/runs") if not run["steps"]]
    responses += [admin.delete(f"/jobs/{name}") for name in ("call", "script", "group")]
    responses.append(admin.send_request("GET", "/audit/export", format="csv").text)
    mails = [mail.get_content() for mail in server.messages]

    assert (len(logs), len(mails)) == (3, 2)
    assert f"{MASK} postgresql://app:{MASK}@db/shop name\n" in logs
    for text in str(responses), *logs, *mails, *(webhook_request.body.decode() for webhook_request in webhook_requests):
        assert MASK in text
        assert "PLANTED" not in text
    assert "PLANTED" not in caplog.text


def test_masked_credentials_survive_edits_by_their_owner(sqlite_harness, author):
    target = {"url": HTTP_TARGET["url"], "body": '{"rows": 1, "token": "PLANTED-text"}'}
    masked_target = author.create_job(folder="Sales", httpTarget=target)["httpTarget"]
    assert masked_target["url"] == f"{TARGET_URL}?author=ann&api_key={MASK}"
    edited = {"url": f"{masked_target['url']}&page=2", "body": masked_target["body"].replace("1", "2")}
    assert author.patch("/jobs/job", {"httpTarget": edited})["droppedCredentials"] == []
    sqlite_harness.run_job()
    [request] = sqlite_harness.target.requests
    assert (request.url, request.body) == (f"{target['url']}&page=2", b'{"rows": 2, "token": "PLANTED-text"}')


@pytest.mark.parametrize("body", ["password=PLANTED;x", 'token="PLANTED text"', "token=PLANTED&password=PLANTED;x"])
def test_job_stays_editable_if_its_credential_contains_a_separator(sqlite_harness, body):
    sqlite_harness.create_job(httpTarget={"url": TARGET_URL, "body": body})
    assert "PLANTED" not in str(sqlite_harness.admin.patch("/jobs/job", {"schedule": "0 9 * * *"}))
    assert apply_manifest(sqlite_harness.admin, sqlite_harness.admin.get("/files/export")["text"]) == []
    assert get_stored_job(sqlite_harness).definition.http_target.body == body


def test_dropped_credentials_fail_the_run_until_they_are_set_again(harness):
    owner, editor = (harness.create_user(name, ("EDIT", "")) for name in ("owner", "editor"))
    owner.create_job(httpTarget=HTTP_TARGET)
    editor.put("/jobs/job/schedule", {"schedule": "@daily"})
    edited = editor.patch("/jobs/job", {"httpTarget": {"url": f"https://other.example/?api_key={MASK}"}})
    assert edited["droppedCredentials"] == ["httpTarget.url.api_key", "httpTarget.body.login.password"]
    assert edited["httpTarget"]["body"] == {"login": {"password": DROPPED}}
    assert "PLANTED" not in get_stored_job(harness).model_dump_json()

    run = harness.run_job()
    assert (run["state"], harness.target.requests) == ("FAILED", [])
    assert "httpTarget.url.api_key, httpTarget.body.login.password" in run["reason"]["message"]

    editor.patch("/jobs/job", {"httpTarget": {"url": "https://other.example/?api_key=own", "body": None}})
    assert harness.run_job()["state"] == "SUCCEEDED"


def test_job_with_a_dropped_credential_cannot_be_resumed_or_scheduled(sqlite_harness, author, editor):
    author.create_job("@daily", folder="Sales", httpTarget={"url": f"{TARGET_URL}?api_key=PLANTED"})
    target = editor.patch("/jobs/job", {"httpTarget": {"method": "PUT"}})["httpTarget"]
    refusals = [
        editor.post("/jobs/job/resume", status=400),
        editor.put("/jobs/job/schedule", {"schedule": "@daily"}, status=400),
        editor.patch("/jobs/job", {"schedule": "@hourly"}, status=400),
        editor.post(
            "/jobs", {"name": "copy", "folder": "Sales", "schedule": "@daily", "httpTarget": target}, status=400
        ),
    ]
    for problem in refusals:
        assert "httpTarget.url.api_key" in problem["detail"]
        assert "replace it with the credential's value" in problem["detail"]
    editor.patch("/jobs/job", {"httpTarget": {"url": f"{TARGET_URL}?api_key=own"}})
    assert editor.post("/jobs/job/resume")["state"] == "ENABLED"


@pytest.mark.parametrize("is_inline_cell", [False, True])
def test_script_that_another_user_edits_does_not_start_without_its_credential(sqlite_harness, is_inline_cell, tmp_path):
    def build_job(code, password):
        script = build_shell(code, env={"PGPASSWORD": password})
        return {"flowGroupTarget": {"steps": [[script]]}} if is_inline_cell else script

    editor, output_file = sqlite_harness.create_user("editor", ("EDIT", "")), tmp_path / "output"
    sqlite_harness.create_job(**build_job("true", "PLANTED"))
    editor.patch("/jobs/job", build_job(f"echo $PGPASSWORD > {output_file}", MASK))
    assert sqlite_harness.run_job()["state"] == "FAILED"
    assert not output_file.exists()


def test_removing_cell_preserves_credentials_of_other_cells(sqlite_harness, editor):
    cells = [build_shell(f"run {name}", env={"TOKEN": f"token-{name}"}) for name in ("first", "second")]
    [[_, second]] = sqlite_harness.create_job(folder="Sales", flowGroupTarget={"steps": [cells]})["flowGroupTarget"][
        "steps"
    ]
    assert editor.patch("/jobs/job", {"flowGroupTarget": {"steps": [[second]]}})["droppedCredentials"] == []
    assert get_stored_job(sqlite_harness).get_secret_values() == ["token-second"]


@pytest.mark.parametrize(
    ("target", "patch"),
    [
        ({"httpTarget": HTTP_TARGET}, {"url": f"{TARGET_URL}?note={MASK}"}),
        ({"httpTarget": HTTP_TARGET}, {"body": {"note": MASK}}),
        (
            {"httpTarget": {"url": TARGET_URL, "body": {"name": "TOKEN", "value": "PLANTED"}}},
            {"body": {"name": "note"}},
        ),
        ({"httpTarget": {"url": TARGET_URL, "body": {"key": "PLANTED"}}}, {"body": {"value": 1}}),
        (build_shell("TOKEN=PLANTED run"), {"language": "python"}),
        (build_shell("run", env=ENV), {"env": {"NOTE": MASK}}),
        (build_shell("run", env=ENV), {"env": {"PGPASSWORD": f"{MASK}typed"}}),
    ],
)
def test_mask_that_is_moved_or_altered_is_refused(sqlite_harness, target, patch):
    sqlite_harness.create_job(**target)
    problem = sqlite_harness.admin.patch("/jobs/job", dict.fromkeys(target, patch), status=400)
    assert "send the real value" in problem["detail"]


def test_restored_credential_cannot_exceed_the_fields_limit(sqlite_harness):
    sqlite_harness.create_job(httpTarget={"url": f"{TARGET_URL}?token={'x' * 3000}"})
    sqlite_harness.admin.patch(
        "/jobs/job",
        {"httpTarget": {"url": f"{TARGET_URL}/{'y' * 3000}?token={MASK}"}},
        status=400,
        field="httpTarget.url",
    )


def test_log_is_masked_with_the_credential_that_the_script_received(sqlite_harness, tmp_path):
    gate_file = tmp_path / "gate"
    sqlite_harness.create_job(**build_shell(f"echo $PGPASSWORD; {build_wait_loop(gate_file)}", env=ENV))
    run_id = sqlite_harness.admin.post("/jobs/job/run")["id"]
    sqlite_harness.drain_queue()
    sqlite_harness.admin.patch("/jobs/job", {"scriptTarget": {"env": {"PGPASSWORD": None}}})
    assert wait_for_log(sqlite_harness, run_id, "\n")["text"] == f"{MASK}\n"
    gate_file.touch()
    sqlite_harness.run_until_idle()
    assert get_log(sqlite_harness, run_id)["text"] == f"{MASK}\n"


def test_records_stored_without_masking_are_masked_and_belong_to_the_creator(
    sqlite_harness, author, editor, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(Target, "mask_credentials", lambda target: target)
        patch.setattr(Target, "get_credentials", lambda target: [])
        author.create_job(folder="Sales", httpTarget=HTTP_TARGET)
        sqlite_harness.target.enqueue_responses(echo_request)
        run = sqlite_harness.run_job()
    assert "PLANTED" in str(run)
    sqlite_harness.runtime.repository.write(
        [[build_put(get_stored_job(sqlite_harness).copy_with(cached_secret_values=None))]]
    )

    for path in "/audit", "/runs", "/jobs/job/runs", f"/runs/{run['id']}", f"/runs/{run['id']}/log":
        text = editor.send_request("GET", path).text
        assert MASK in text
        assert "PLANTED" not in text
    editor.put("/jobs/job/schedule", {"schedule": "@daily"})
    scope_expansion = {"httpTarget": {"method": "PUT"}}
    assert editor.patch("/jobs/job", scope_expansion, dryRun="true")["droppedCredentials"]
    assert author.patch("/jobs/job", scope_expansion, dryRun="true")["droppedCredentials"] == []


def test_call_does_not_search_its_body_for_credentials(sqlite_harness, monkeypatch):
    sqlite_harness.create_job(httpTarget=HTTP_TARGET)
    run_id = sqlite_harness.admin.post("/jobs/job/run")["id"]
    sqlite_harness.target.enqueue_responses(echo_request)
    with monkeypatch.context() as patch:
        patch.delattr(Target, "get_credentials")
        sqlite_harness.drain_queue()
    assert (
        sqlite_harness.runtime.repository.get_required(keys.build_run_key(run_id)).attempts[0].output.count(MASK) == 3
    )


def test_job_file_takes_variables_for_credentials(sqlite_harness):
    jobs = [
        {"name": "call", "httpTarget": {"url": TARGET_URL + "?key=${SECRET}", "body": '{"password": "${SECRET}"}'}},
        {
            "name": "script",
            **build_shell("KEY=${SECRET} run", env={"TOKEN": "${SECRET}", "URL": "db://a:${SECRET}@db"}),
        },
    ]
    apply_manifest(sqlite_harness.admin, json.dumps({"jobs": jobs}), variables={"SECRET": 'a&"b'})
    target_request, script = (get_stored_job(sqlite_harness, job["name"]).definition.target for job in jobs)
    assert (target_request.url, json.loads(target_request.body)) == (f"{TARGET_URL}?key=a%26%22b", {"password": 'a&"b'})
    assert (script.code, script.env) == ("KEY=${SECRET} run", {"TOKEN": 'a&"b', "URL": "db://a:a%26%22b@db"})


def test_masked_job_file_names_the_variable_for_a_new_job(sqlite_harness):
    text = json.dumps({"jobs": [{"name": "job", **build_shell("run", env={"TOKEN": MASK})}]})
    assert "SLOTWISE_SECRET_JOB__JOB__ENV_TOKEN" in list_problems(sqlite_harness.admin, text)[0][2]
    apply_manifest(sqlite_harness.admin, text, variables={"SLOTWISE_SECRET_JOB__JOB__ENV_TOKEN": "PLANTED"})
    assert get_stored_job(sqlite_harness).get_secret_values() == ["PLANTED"]


def test_imported_crontab_keeps_its_credentials_as_written_and_masked(sqlite_harness):
    crontab = "PGPASSWORD=PLANTED${x}\n0 3 * * * MYSQL_PWD=PLANTED-inline backup\n"
    [job] = sqlite_harness.admin.post("/import/crontab", {"text": crontab})["jobs"]
    apply_manifest(sqlite_harness.admin, json.dumps({"jobs": [job]}))
    assert get_stored_job(sqlite_harness, job["name"]).get_secret_values() == ["PLANTED${x}", "PLANTED-inline"]
    assert "PLANTED" not in str([sqlite_harness.get_job(job["name"]), sqlite_harness.admin.get("/audit")])


def test_masked_webhook_url_keeps_stored_credential(sqlite_harness):
    admin, url = sqlite_harness.admin, "https://pager.example/{}?token={}"
    admin.post("/webhooks", {"name": "pager", "url": url.format("old", MASK)}, status=400, field="url.token")
    admin.post("/webhooks", {"name": "pager", "url": url.format("old", "PLANTED")})
    assert admin.patch("/webhooks/pager", {"url": url.format("new", MASK)})["url"] == url.format("new", MASK)
    sqlite_harness.target.enqueue_responses(echo_request)
    delivery_id = admin.post("/webhooks/pager/test")["id"]
    sqlite_harness.drain_queue()
    assert sqlite_harness.target.requests[0].url == url.format("new", "PLANTED")
    assert "PLANTED" not in str([admin.get(f"/deliveries/{delivery_id}"), admin.get("/audit")])


@pytest.mark.parametrize("harness", ["moto"], indirect=True)
def test_aws_parameters_reach_the_service_and_are_masked_in_its_error(harness):
    create_connection(
        harness, "role", kind="aws", url=None, roleArn="arn:aws:iam::123456789012:role/slotwise_job_reports"
    )
    parameters = {"FunctionName": "report", "Payload": {"password": "PLANTED"}}
    job = harness.create_job(
        awsTarget={"connection": "role", "service": "lambda", "action": "invoke", "parameters": parameters}
    )
    request_line = "POST /2015-03-31/functions/report/invocations"
    harness.backend.aws.intercept_requests(
        request_line, lambda *_: (200, {"X-Amz-Function-Error": "Unhandled"}, "bad PLANTED")
    )
    run = harness.run_job()
    assert "PLANTED" in str(harness.backend.aws.list_requests(request_line))
    assert f"bad {MASK}" in harness.runtime.repository.get_required(keys.build_run_key(run["id"])).attempts[0].output
    assert "PLANTED" not in str([job, run, harness.admin.get("/audit")])
