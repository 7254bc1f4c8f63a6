"""Simulates Fargate on top of `open_aws_mock`, with ECS's documented responses and local processes as containers.

A container runs its definition's command line with its environment file. Its output is served through the CloudWatch
Logs API, and presigned URLs point to a loopback proxy for moto's S3. Fault injection such as `aws.intercept_requests`
still works.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from moto.s3.models import s3_backends
from moto.sqs.models import sqs_backends

from chalicelib.wiring import data_lambda
from chalicelib.wiring.config import TaskConfig
from tests.support.aws_mock import build_error_response, build_json_response
from tests.support.s3_proxy import run_s3_proxy

ACCOUNT_ID, REGION = "123456789012", "us-east-1"
MISSING_IMAGE = "missing:latest"

_ARN_PREFIX = f"arn:aws:ecs:{REGION}:{ACCOUNT_ID}"
_HANDLER_NAMES = {
    "DescribeTaskDefinition": "_describe_definition",
    "RegisterTaskDefinition": "_register_definition",
    "RunTask": "_run_task",
    "DescribeTasks": "_describe_tasks",
    "ListTasks": "_list_tasks",
    "StopTask": "_stop_task",
    "GetLogEvents": "_get_log_events",
}
_EVENTS_PER_PAGE = 5000


class EcsSimulator:
    def __init__(self, config, directory, presigned_urls):
        self.config = config
        self.image_path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        """The PATH variable of every container."""
        self.tasks = {}
        """The tasks by `startedBy`, as DescribeTasks returns them. A test may edit them."""
        self.hidden_task_ids = set()
        """The ids of tasks that ECS does not report yet, or no longer reports."""
        self.presigned_urls = presigned_urls
        """The method and key of each valid presigned URL. Clear the dictionary to expire all URLs."""
        self._directory, self._definitions, self._requests_by_token, self._processes, self._watchers = (
            directory,
            {},
            {},
            {},
            {},
        )

    def wait_for_containers(self):
        """Wait until every container has exited and its message is in the work queue."""
        for watcher in list(self._watchers.values()):
            watcher.join(30)
            assert not watcher.is_alive()

    def wait_for_container(self, task_id):
        """Wait up to 0.2 s for the container of `task_id` to exit.

        Polling moto instead would compete with it for CPU.
        """
        if watcher := self._watchers.get(task_id):
            watcher.join(0.2)

    def kill_task(self, task_id, *, stop_code, reason="", container_reason=None):
        """Kill a task as AWS does when the task is out of memory or its host is retired."""
        task = self.tasks[task_id]
        task.update(desiredStatus="STOPPED", stopCode=stop_code, stoppedReason=reason)
        if container_reason:
            task["containers"][0]["reason"] = container_reason
        self._send_signal(task_id, signal.SIGKILL)

    def run_data_lambda(self, remaining_seconds=900, *, owns_process=False):
        """Invoke the data Lambda with each message in the data queue, and return its responses."""
        queue_url, context = (
            self.config.data_queue_url,
            SimpleNamespace(get_remaining_time_in_millis=lambda: remaining_seconds * 1000),
        )
        return [
            data_lambda.handle(
                {"Records": [{"messageId": str(index), "body": body}]}, context, owns_process=owns_process
            )
            for index, body in enumerate(drain_sqs_queue(queue_url))
        ]

    def close(self):
        for task_id in self._processes:
            self._send_signal(task_id, signal.SIGKILL)
        self.wait_for_containers()

    def _describe_definition(self, request):
        if definition := self._definitions.get(request["taskDefinition"]):
            return build_json_response({"taskDefinition": definition})
        return build_error_response("ClientException")

    def _register_definition(self, request):
        revision = self._definitions.get(request["family"], {}).get("revision", 0) + 1
        arn = f"{_ARN_PREFIX}:task-definition/{request['family']}:{revision}"
        definition = request | {"taskDefinitionArn": arn, "revision": revision}
        self._definitions[arn] = self._definitions[request["family"]] = definition
        return build_json_response({"taskDefinition": definition})

    def _run_task(self, request):
        if len(json.dumps(request["overrides"])) > 8192 or len(request["clientToken"]) > 64:
            return build_error_response("InvalidParameterException")
        if original_request := self._requests_by_token.get(request["clientToken"]):
            task = self.tasks[original_request["startedBy"]]
            if original_request != request:
                return build_error_response("ConflictException", resourceIds=[task["taskArn"]])
            return build_json_response({"tasks": [task], "failures": []})
        self._requests_by_token[request["clientToken"]] = request
        definition = self._definitions[request["taskDefinition"]]
        task = self.tasks[request["startedBy"]] = {
            "taskArn": f"{_ARN_PREFIX}:task/{request['cluster']}/{uuid.uuid4().hex}",
            "taskDefinitionArn": definition["taskDefinitionArn"],
            "startedBy": request["startedBy"],
            "memory": definition["memory"],
            "lastStatus": "PROVISIONING",
            "desiredStatus": "RUNNING",
            "containers": [{"name": definition["containerDefinitions"][0]["name"]}],
        }
        response = build_json_response({"tasks": [task], "failures": []})
        self._start_container(
            task, definition["containerDefinitions"][0], request["overrides"]["containerOverrides"][0]
        )
        return response

    def _start_container(self, task, container, override):
        assert override["name"] == container["name"]
        [file] = override["environmentFiles"]
        bucket, key = file["value"].removeprefix("arn:aws:s3:::").split("/", 1)
        content = _get_s3_backend().get_object(bucket, key).value
        assert key.endswith(".env")
        assert len(content) < 124 * 1024
        assert max(map(len, content.split(b"\n"))) < 64 * 1024
        if container["image"] == MISSING_IMAGE:
            self._mark_stopped(
                task, "TaskFailedToStart", "CannotPullContainerError: pull image manifest has been retried"
            )
            return
        stream_parts = [container["logConfiguration"]["options"]["awslogs-stream-prefix"], container["name"]]
        working_directory = self._directory.joinpath(*stream_parts, task["taskArn"].rpartition("/")[2])
        working_directory.mkdir(parents=True)
        variables = dict(line.strip().split("=", 1) for line in content.decode().split("\n") if line)
        with (working_directory / "log").open("wb") as log:
            process = self._processes[task["startedBy"]] = subprocess.Popen(
                container["entryPoint"] + container["command"],
                env={"PATH": self.image_path, "HOME": str(working_directory), "TMPDIR": str(working_directory)}
                | variables,
                cwd=working_directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        task.update(lastStatus="RUNNING", startedAt=time.time())
        watcher = threading.Thread(target=self._watch_container, args=(task, process))
        watcher.start()
        self._watchers[task["startedBy"]] = watcher

    def _watch_container(self, task, process):
        # WNOWAIT leaves the process unreaped, so its pid still identifies its process group.
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        self._send_signal(task["startedBy"], signal.SIGKILL)
        exit_code = process.wait()
        task["containers"][0]["exitCode"] = exit_code if exit_code >= 0 else 128 - exit_code
        self._mark_stopped(task, "EssentialContainerExited", "Essential container in task exited")

    def _mark_stopped(self, task, stop_code, reason):
        task.update({"stopCode": stop_code, "stoppedReason": reason} | task)
        _get_sqs_backend().send_message(self.config.queue_url.rpartition("/")[2], json.dumps([task["startedBy"]]))
        task.update(lastStatus="STOPPED", desiredStatus="STOPPED")

    def _send_signal(self, task_id, signal_number):
        if (process := self._processes.get(task_id)) and process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal_number)

    def _get_visible_tasks(self):
        return {task["taskArn"]: task for task_id, task in self.tasks.items() if task_id not in self.hidden_task_ids}

    def _describe_tasks(self, request):
        visible_tasks = self._get_visible_tasks()
        missing = [{"arn": arn, "reason": "MISSING"} for arn in request["tasks"] if arn not in visible_tasks]
        return build_json_response(
            {
                "tasks": [dict(visible_tasks[arn]) for arn in request["tasks"] if arn in visible_tasks],
                "failures": missing,
            }
        )

    def _list_tasks(self, request):
        if "startedBy" in request and request.keys() & {"family", "desiredStatus"}:
            return build_error_response("InvalidParameterException")
        arns = [
            arn
            for arn, task in self._get_visible_tasks().items()
            if task["desiredStatus"] == request.get("desiredStatus", "RUNNING")
            and task["startedBy"] == request.get("startedBy", task["startedBy"])
            and request.get("family", "") in task["taskDefinitionArn"]
        ]
        return build_json_response({"taskArns": arns})

    def _stop_task(self, request):
        if not (task := self._get_visible_tasks().get(request["task"])):
            return build_error_response("InvalidParameterException")
        if task["desiredStatus"] == "RUNNING":
            task.update(desiredStatus="STOPPED", stopCode="UserInitiated", stoppedReason=request["reason"])
            if (process := self._processes.get(task["startedBy"])) and process.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGTERM)  # ECS also signals only the container's first process.
        return build_json_response({"task": dict(task)})

    def _get_log_events(self, request):
        if not (log := self._directory / request["logStreamName"] / "log").exists():
            return build_error_response("ResourceNotFoundException")
        *lines, partial_line = log.read_bytes().decode(errors="replace").split("\n")
        if partial_line and any(
            arn.endswith(log.parent.name) and "stopCode" in task for arn, task in self._get_visible_tasks().items()
        ):
            lines.append(partial_line)
        direction, _, offset = request.get("nextToken", "").partition("/")
        if not direction:  # A page may be empty although more follow; here the first page is always empty.
            start = end = 0 if request["startFromHead"] else len(lines)
        elif direction == "f":
            start, end = int(offset), min(int(offset) + _EVENTS_PER_PAGE, len(lines))
        else:
            start, end = max(int(offset) - _EVENTS_PER_PAGE, 0), int(offset)
        events = [{"message": line} for line in lines[start:end]]
        return build_json_response(
            {"events": events, "nextForwardToken": f"f/{end}", "nextBackwardToken": f"b/{start}"}
        )


class _SimulatedFaultQueue(deque):
    """Replaces an operation's fault queue, so that forwarded requests reach the simulator instead of moto."""

    def __init__(self, handler):
        super().__init__()
        self._handler = handler

    def __bool__(self):
        return True

    def popleft(self):
        fault = super().popleft() if len(self) else lambda _, forward: forward()
        return lambda request, _: fault(request, lambda: self._handler(request))


def drain_sqs_queue(queue_url):
    """Delete all messages from the queue at `queue_url` and return their bodies."""
    name, bodies = queue_url.rpartition("/")[2], []
    while messages := _get_sqs_backend().receive_message(name, 10, 0, 60):
        for message in messages:
            bodies.append(message.body)
            _get_sqs_backend().delete_message(name, message.receipt_handle)
    return bodies


@contextmanager
def simulate_ecs(aws, directory):
    """Create the bucket and the data queue, set the `SLOTWISE_` variables of `TaskConfig`, and yield the simulator."""
    _get_s3_backend().create_bucket("slotwise-files", REGION)
    _get_sqs_backend().create_queue("slotwise-data", tags={})
    variables = {
        "SLOTWISE_STACK": "slotwise",
        "SLOTWISE_BUCKET": "slotwise-files",
        "SLOTWISE_QUEUE_URL": aws.queue_url,
        "SLOTWISE_DATA_QUEUE_URL": f"{aws.queue_url.rpartition('/')[0]}/slotwise-data",
        "SLOTWISE_CLUSTER": "slotwise",
        "SLOTWISE_TASK_SUBNETS": "subnet-a,subnet-b",
        "SLOTWISE_TASK_SECURITY_GROUP": "sg-tasks",
        "SLOTWISE_TASK_PUBLIC_IP": "true",
        "SLOTWISE_EXECUTION_ROLE": f"arn:aws:iam::{ACCOUNT_ID}:role/slotwise/Execution",
        "SLOTWISE_TASK_LOG_GROUP": "/slotwise/slotwise/tasks",
    }
    with (
        patch.dict(os.environ, variables),
        run_s3_proxy(_get_s3_backend(), "slotwise-files") as presigned_urls,
        closing(EcsSimulator(TaskConfig(), directory, presigned_urls)) as ecs,
    ):
        aws._faults.update(
            {operation: _SimulatedFaultQueue(getattr(ecs, name)) for operation, name in _HANDLER_NAMES.items()}
        )
        yield ecs


def _get_s3_backend():
    return s3_backends[ACCOUNT_ID]["aws"]


def _get_sqs_backend():
    return sqs_backends[ACCOUNT_ID][REGION]
