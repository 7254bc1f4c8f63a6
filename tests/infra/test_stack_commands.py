"""Runs `admin-token --stack` and `serve --stack` as subprocesses against a moto server."""

import io
import json
import re
import signal
import subprocess
from zipfile import ZipFile

import pytest
import requests

from tests.infra.http_sink import ALLOW_LOOPBACK, run_http_sink
from tests.support.polling import wait_until
from tests.support.server_processes import EXECUTABLE_PATH


@pytest.fixture
def process_options(moto_stack, tmp_path, tmp_path_factory):
    trust_policy = json.dumps(moto_stack.stack["WorkerRole"]["AssumeRolePolicyDocument"])
    role_arn = moto_stack.create_client("iam").create_role(RoleName="worker", AssumeRolePolicyDocument=trust_policy)[
        "Role"
    ]["Arn"]
    with ZipFile(code := io.BytesIO(), "w") as archive:
        archive.writestr("app.py", "")
    moto_stack.create_client("lambda").create_function(
        FunctionName=moto_stack.stack.resolve_ref("Worker"),
        Role=role_arn,
        Runtime="python3.15",
        Handler="app.worker",
        Code={"ZipFile": code.getvalue()},
        Environment={"Variables": moto_stack.stack.get_variables("Worker")},
    )
    worker_outputs = {"Worker": moto_stack.stack.resolve(moto_stack.stack.template["Outputs"]["Worker"])}
    for name, outputs in ("slotwise", worker_outputs), ("shop", {}):
        moto_stack.create_client("cloudformation").create_stack(
            StackName=name, TemplateBody=json.dumps({"Resources": {}, "Outputs": outputs})
        )
    site_directory = tmp_path_factory.mktemp("site")
    (site_directory / "sitecustomize.py").write_text(ALLOW_LOOPBACK)  # The child process of `serve` loads it too.
    variables = {"HOME": str(tmp_path), "PYTHONPATH": str(site_directory)}
    return {"env": moto_stack.aws_variables | variables, "text": True, "stdout": subprocess.PIPE}


def test_external_worker_runs_stack_jobs_and_leaves_foreign_messages(moto_stack, process_options, tmp_path):
    token = subprocess.run(
        [EXECUTABLE_PATH, "admin-token", "--stack", "slotwise"], check=True, **process_options
    ).stdout.strip()
    queue_url, sqs = moto_stack.stack.resolve_ref("WorkQueue"), moto_stack.create_client("sqs")
    sqs.send_message(QueueUrl=queue_url, MessageBody="not a list of ids")
    with (
        run_http_sink() as (url, calls),
        subprocess.Popen([EXECUTABLE_PATH, "serve", "--stack", "slotwise", "--port", "0"], **process_options) as server,
        requests.Session() as api,
    ):
        try:
            base_url = re.search(r"http://\S+", server.stdout.readline())[0] + "/v1"
            api.headers["Authorization"] = f"Bearer {token}"
            api.post(f"{base_url}/jobs", json={"name": "job", "httpTarget": {"url": url}}).raise_for_status()
            run = api.post(f"{base_url}/jobs/job/run").json()
            wait_until(lambda: api.get(f"{base_url}/runs/{run['id']}").json()["state"] == "SUCCEEDED")
            assert api.get(f"{base_url}/health").json()["lastTickAgeSeconds"] is None
        finally:
            server.send_signal(signal.SIGTERM)
    assert (server.returncode, [call["Slotwise-Run-Id"] for call in calls]) == (0, [run["id"]])
    count_attributes = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    assert (
        sum(
            map(
                int,
                sqs.get_queue_attributes(QueueUrl=queue_url, AttributeNames=count_attributes)["Attributes"].values(),
            )
        )
        == 1
    )
    assert base_url.removesuffix("/v1") not in repr(
        moto_stack.create_client("dynamodb").scan(TableName=moto_stack.stack.resolve_ref("Table"))["Items"]
    )
    assert list(tmp_path.iterdir()) == []


def test_invalid_stack_option_reports_cause(process_options):
    for arguments, expected_error in [
        (["--stack", "nowhere"], "--stack: 'nowhere' cannot be read; check the name, region and account."),
        (["--stack", "shop"], "--stack: 'shop' (CREATE_COMPLETE) is not a finished Slotwise stack"),
        (["--stack", "slotwise", "--data", "data"], "--stack does not go with the data directory"),
    ]:
        result = subprocess.run([EXECUTABLE_PATH, "admin-token", *arguments], stderr=subprocess.PIPE, **process_options)
        assert (result.returncode, result.stdout) == (1, "")
        assert result.stderr.startswith(f"Error: {expected_error}")
