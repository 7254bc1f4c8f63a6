"""Runs the handlers as Lambda does: from the unpacked zip, with only the template's environment variables."""

import json
import subprocess
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest

from chalicelib.domain.data.task_specs import FlowQuery, FlowTaskSpec
from chalicelib.ports.tasks import ExitReason, Task
from chalicelib.wiring.aws_tasks import create_aws_task_runner
from chalicelib.wiring.config import TaskConfig
from tests.infra.http_sink import ALLOW_LOOPBACK, run_http_sink
from tests.infra.resolved_template import ResolvedTemplate
from tests.support.backends import GATEWAY, build_scheduled_event, build_sqs_event

pytestmark = pytest.mark.xdist_group("package")

RUNTIME_CODE = """
import importlib, json, sys, types
request = json.load(sys.stdin)
sys.path[:0] = request["path"]
module, _, name = request["handler"].rpartition(".")
handler = getattr(importlib.import_module(module), name)
exec(request["prelude"])
context = types.SimpleNamespace(get_remaining_time_in_millis=lambda: request["seconds"] * 1000)
print(json.dumps({"replies": [handler(event, context) for event in request["events"]], "modules": list(sys.modules)}))
"""

CLOCK_OFFSET_PRELUDE = """
import datetime, chalicelib.ports.clock as clock
clock.SystemClock.now = lambda _, d=datetime: d.datetime.now(d.UTC) - d.timedelta(minutes=10)
"""

ADMIN_PRELUDE = """
from chalicelib.services.identity.tokens import create_admin_token
from chalicelib.wiring.lambdas import get_runtime
token = create_admin_token(get_runtime(), "tests")
for event in request["events"]:
    event["headers"]["Authorization"] = f"Bearer {token}"
"""


@pytest.fixture
def invoke_function(host_platform, package_directory, moto_stack, tmp_path):
    stack = ResolvedTemplate(json.loads((package_directory / "template.json").read_text()))

    def invoke_handler(function, *events, prelude=""):
        properties = stack[function]
        path = [package_directory / "code"] + [package_directory / "layer/python"] * len(properties.get("Layers", []))
        request = {"handler": properties["Handler"], "seconds": properties["Timeout"], "path": list(map(str, path))}
        process = subprocess.run(
            [host_platform.python.executable, "-I", "-S", "-B", "-c", RUNTIME_CODE],
            input=json.dumps(request | {"events": events, "prelude": prelude}),
            env=moto_stack.aws_variables | stack.get_variables(function) | {"TMPDIR": str(tmp_path)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (process.returncode, '"ERROR"' in process.stderr) == (0, False), process.stderr
        output = json.loads(process.stdout.splitlines()[-1])
        return output["replies"], output["modules"]

    return invoke_handler


def build_api_event(method, path, body=None):
    return GATEWAY.build_event(method, f"/v1{path}", {}, json.dumps(body).encode() if body else b"")


def receive_message_body(moto_stack, queue):
    [message] = moto_stack.create_client("sqs").receive_message(
        QueueUrl=moto_stack.stack.resolve_ref(queue), WaitTimeSeconds=5
    )["Messages"]
    return message["Body"]


def test_job_is_created_claimed_called_and_read_through_handlers(invoke_function, moto_stack):
    slot = datetime.now(UTC).replace(microsecond=0)
    with run_http_sink() as (url, calls):
        connection = {"name": "hook", "kind": "http", "url": url, "secret": "open-sesame"}
        job = {
            "name": "job",
            "runAt": slot.isoformat(),
            "async": True,
            "httpTarget": {"url": url, "connection": "hook"},
        }
        create_events = build_api_event("POST", "/connections", connection), build_api_event("POST", "/jobs", job)
        _, tick_modules = invoke_function("Tick", build_scheduled_event(slot), prelude=CLOCK_OFFSET_PRELUDE)
        replies, _ = invoke_function(
            "APIHandler", *create_events, prelude=CLOCK_OFFSET_PRELUDE + ALLOW_LOOPBACK + ADMIN_PRELUDE
        )
        assert [reply["statusCode"] for reply in replies] == [201, 201], replies

        invoke_function("Tick", build_scheduled_event(slot))
        replies, worker_modules = invoke_function(
            "Worker", build_sqs_event({"only": receive_message_body(moto_stack, "WorkQueue")}), prelude=ALLOW_LOOPBACK
        )
        assert replies == [{"batchItemFailures": []}]

    [call] = calls
    assert "open-sesame" in call["Authorization"]
    stack_url = moto_stack.stack.resolve(moto_stack.stack.template["Outputs"]["Url"]["Value"])
    assert call["Slotwise-Callback-Url"] == f"{stack_url}/v1/runs/{call['Slotwise-Run-Id']}/callback"

    callback = build_api_event("POST", f"/runs/{call['Slotwise-Run-Id']}/callback", {"outcome": "succeeded"})
    callback["headers"]["authorization"] = f"Bearer {call['Slotwise-Callback-Token']}"
    admin_read_prelude = ADMIN_PRELUDE.replace('request["events"]', 'request["events"][1:]')
    [_, runs_response], _ = invoke_function(
        "APIHandler", callback, build_api_event("GET", "/jobs/job/runs"), prelude=admin_read_prelude
    )
    [run] = json.loads(runs_response["body"])["items"]
    assert (run["state"], datetime.fromisoformat(run["scheduledTime"])) == ("SUCCEEDED", slot)
    assert not {"chalicelib.api", "chalicelib.aws.tasks.fargate", "boto3", "duckdb", "nacl", "smtplib"} & {
        *tick_modules,
        *worker_modules,
    }
    assert "aiohttp" not in tick_modules


def test_api_handler_encrypts_page_tokens_with_packaged_library(invoke_function):
    prelude = ADMIN_PRELUDE + 'create_admin_token(get_runtime(), "second token")'
    event = GATEWAY.build_event("GET", "/v1/audit?pageSize=1", {}, b"")
    [reply], modules = invoke_function("APIHandler", event, prelude=prelude)
    assert json.loads(reply["body"])["nextPageToken"]
    assert "nacl" in modules


def test_data_worker_runs_data_task_with_layer(invoke_function, moto_stack):
    driver_prelude = "import psycopg, pymysql, sqlalchemy; assert psycopg.pq.__impl__ == 'binary'"
    spec = FlowTaskSpec(inputs={}, queries=[FlowQuery(name="q", sql="FROM range(3)")], outputs={"data/q.parquet": "q"})
    with (
        patch.dict("os.environ", moto_stack.stack.get_variables("Worker")),
        patch("chalicelib.aws.clients.get_s3", lambda: moto_stack.create_client("s3")),
        patch("chalicelib.aws.clients.get_sqs", lambda: moto_stack.create_client("sqs")),
    ):
        tasks = create_aws_task_runner(TaskConfig())
        tasks.launch_task(Task("order", None, spec, {}, timedelta(minutes=5)))
        replies, _ = invoke_function(
            "DataWorker",
            build_sqs_event({"only": receive_message_body(moto_stack, "DataQueue")}),
            prelude=driver_prelude,
        )
        task_exit = tasks.poll_exit("order")
    assert replies == [{"batchItemFailures": []}]
    assert (task_exit.end, task_exit.report.failure, task_exit.report.tables["data/q.parquet"].row_count) == (
        ExitReason.EXITED,
        None,
        3,
    )
    assert json.loads(receive_message_body(moto_stack, "WorkQueue")) == ["order"]


def test_every_module_has_hash_based_bytecode(host_platform, package_directory):
    tag = "cpython-" + host_platform.python.version.replace(".", "")
    sources = [*package_directory.glob("code/**/*.py"), *package_directory.glob("layer/**/*.py")]
    assert package_directory / "code/app.py" in sources
    flags = {(source.parent / f"__pycache__/{source.stem}.{tag}.pyc").read_bytes()[4] for source in sources}
    assert flags == {0b01}  # Hash-based, unchecked .pyc files.
