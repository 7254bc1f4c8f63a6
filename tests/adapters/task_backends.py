"""One test interface over the local and AWS task backends, and builders for the tasks that their tests share."""

import json
import os
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

from chalicelib.aws import clients
from chalicelib.aws.s3 import S3BlobStore
from chalicelib.domain.data.task_specs import FlowQuery, FlowTaskSpec, SqlTaskSpec
from chalicelib.domain.resources.environments import EnvironmentSpec
from chalicelib.local.files.blobs import FileBlobStore
from chalicelib.local.tasks.runner import LocalTaskRunner
from chalicelib.ports.tasks import Script, Task
from chalicelib.wiring.aws_tasks import create_aws_task_runner
from tests.support.ecs_simulator import drain_sqs_queue, simulate_ecs
from tests.support.polling import wait_until

ENVIRONMENT = EnvironmentSpec(name="scripts", image="scripts:1")
SLEEP_SCRIPT = "echo started; sleep 30"
ENDLESS_QUERY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1e9) SELECT count(*) FROM n"


def build_task(work, task_id="t1", *, environment=ENVIRONMENT, timeout=60, **variables):
    work = Script("shell", work) if isinstance(work, str) else work
    return Task(task_id, environment, work, variables, timedelta(seconds=timeout))


def build_import_spec(directory, sql="SELECT name FROM products", output="data/products/1.parquet"):
    with closing(sqlite3.connect(directory / "shop.db")) as connection:
        connection.executescript("CREATE TABLE IF NOT EXISTS products AS SELECT 'tea' AS name UNION SELECT 'jam'")
    return SqlTaskSpec(kind="import", url=f"sqlite:///{directory}/shop.db", sql=sql, output=output)


def build_flow_spec(input_key):
    query = FlowQuery(name="jam", sql="SELECT * FROM products WHERE name = 'jam'")
    return FlowTaskSpec(inputs={"products": input_key}, queries=[query], outputs={"data/jam/1.parquet": "jam"})


def backdate_launch(files, seconds):
    launch = files.read_launch()
    files.update_launch(launch.copy_with(time=launch.time - seconds, deadline=launch.deadline - seconds))


def list_blob_keys(backend):
    return [entry["Key"] for entry in clients.get_s3().list_objects_v2(Bucket=backend.blobs.bucket).get("Contents", [])]


class TaskBackend:
    default_environment = ENVIRONMENT

    def __init__(self, create_runner, blobs, get_message_ids, deliver_messages=lambda: None):
        self.create_runner, self.blobs, self.get_message_ids = create_runner, blobs, get_message_ids
        self.tasks, self._deliver_messages, self.handles = create_runner(), deliver_messages, []

    def launch_task(self, task):
        if task.environment is ENVIRONMENT:
            task = task._replace(environment=self.default_environment)
        self.handles.append(self.tasks.launch_task(task))
        self._deliver_messages()
        return self.handles[-1]

    def wait_for_exit(self, handle):
        """Wait until the task `handle` has ended, and return its exit record with the time set to None."""
        return wait_until(lambda: self.create_runner().poll_exit(handle))._replace(time=None)

    def run_task(self, task):
        handle = self.launch_task(task)
        return self.wait_for_exit(handle), self.create_runner().read_log(handle).decode()

    def wait_for_log(self, handle, text):
        return wait_until(lambda: text in (log := self.create_runner().read_log(handle).decode()) and log)


@contextmanager
def open_local_backend(directory):
    data_directory, message_ids = directory / "data", []
    blobs = FileBlobStore(data_directory / "blobs")
    with patch.dict(os.environ, PATH=os.pathsep.join([str(Path(sys.executable).parent), os.defpath])):
        backend = TaskBackend(
            lambda: LocalTaskRunner(data_directory / "tasks", blobs, message_ids.append, data_directory),
            blobs,
            lambda: message_ids,
        )
        backend.data, backend.default_environment = data_directory, ENVIRONMENT.copy_with(image=None)
        yield backend
    for handle in backend.handles:
        backend.tasks.stop_task(handle)
        backend.wait_for_exit(handle)
        backend.tasks.clean_up_task(handle)


@contextmanager
def open_aws_backend(aws, directory):
    lambda_threads = []

    def deliver_messages():
        lambda_threads.append(threading.Thread(target=ecs.run_data_lambda))
        lambda_threads[-1].start()

    def get_message_ids():
        return [message_id for body in drain_sqs_queue(aws.queue_url) for message_id in json.loads(body)]

    with (
        simulate_ecs(aws, directory / "fargate") as ecs,
        patch("chalicelib.aws.tasks.lambda_runner.HEARTBEAT_INTERVAL", 0.05),
    ):
        backend = TaskBackend(
            lambda: create_aws_task_runner(ecs.config),
            S3BlobStore(ecs.config.bucket),
            get_message_ids,
            deliver_messages,
        )
        backend.ecs = ecs
        yield backend
        for thread in lambda_threads:
            thread.join()
