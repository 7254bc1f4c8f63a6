"""A test harness that runs a complete installation on a fake clock, stepped explicitly by the test."""

import json
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote, urlencode

from chalicelib.services.identity.tokens import create_admin_token
from chalicelib.services.system.settings import register_server_url
from chalicelib.store.repository import Repository
from tests.support.backends import GATEWAY, open_backend_driver, patch_handler_runtime
from tests.support.fakes import (
    CrashInjector,
    FakeClock,
    FakeTarget,
    FaultyQueue,
    FaultyStore,
    FaultyTaskRunner,
    SimulatedCrashError,
)
from tests.support.polling import wait_until

TODAY = "2030-01-07"
"""The default date in tests, a Monday."""

TARGET_URL = "https://target.example/hook"


def parse_time(time):
    """Parse "09:00", "09:00:30.5" or "2030-01-08 09:00" as UTC. The date defaults to `TODAY`."""
    if isinstance(time, datetime):
        return time
    return datetime.fromisoformat(time if "-" in time else f"{TODAY} {time}").replace(tzinfo=UTC)


def format_time(time):
    return parse_time(time).isoformat().replace("+00:00", "Z")


class ApiResponse(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text) if self.text else None


class ApiTestClient:
    """An API client for one user.

    `send_request` returns the whole response; `get`, `post` and the other verbs assert the status and return the JSON
    body. Given `field`, they also assert that the request was rejected for that field and no other.
    """

    def __init__(self, token):
        self.token = token

    def send_request(self, method, path, body=None, *, headers=None, **query):
        raw_body = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        target = "/v1" + quote(path, safe="/%") + ("?" + urlencode(query, doseq=True) if query else "")
        authorization = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        response = GATEWAY(method, target, authorization | (headers or {}), raw_body)
        return ApiResponse(response["statusCode"], response["headers"], response["body"])

    def request_json(self, method, path, body=None, *, status=None, field=None, **options):
        response = self.send_request(method, path, body, **options)
        assert response.status == status if status else response.status < 300, f"{response.status} {response.text}"
        if field is not None:
            assert {error["field"] for error in response.json["errors"]} == {field}, response.text
        return response.json

    def get(self, path, **options):
        return self.request_json("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request_json("POST", path, body, **options)

    def put(self, path, body=None, **options):
        return self.request_json("PUT", path, body, **options)

    def patch(self, path, body=None, **options):
        return self.request_json("PATCH", path, body, **options)

    def delete(self, path, **options):
        return self.request_json("DELETE", path, **options)

    def list_all(self, path, **query):
        page = self.get(path, **query)
        return page["items"] + (
            self.list_all(path, **query | {"pageToken": page_token}) if (page_token := page["nextPageToken"]) else []
        )

    def create_job(self, schedule="", name="job", **fields):
        target = {} if any(field.endswith("Target") for field in fields) else {"httpTarget": {"url": TARGET_URL}}
        return self.post("/jobs", {"name": name, "schedule": schedule, **target, **fields})


class Harness:
    """An installation whose clock starts at 08:55:10.

    Ticks run at second 20 of each minute and every `backend.tick_interval` from there. Messages are delivered when they
    become visible.
    """

    def __init__(self, backend):
        self.backend = backend
        self.clock = FakeClock(parse_time("08:55:10"))
        self.crash_injector = CrashInjector()
        self.store = FaultyStore(backend.store, self.crash_injector)
        self.queue = FaultyQueue(backend.send_messages, self.crash_injector)
        self.target = FakeTarget(self.clock, self.crash_injector)
        self.runtime = replace(
            backend.runtime,
            repository=Repository(self.store),
            queue=self.queue,
            clock=self.clock,
            http_client=self.target,
        )
        self.tasks = FaultyTaskRunner(self.runtime.tasks, self.crash_injector)
        self.replace_ports(tasks=self.tasks)
        self._ended_task_ids = set()
        register_server_url(self.runtime, "https://slotwise.example")
        self.admin = ApiTestClient(create_admin_token(self.runtime, "tests"))
        self.create_job = self.admin.create_job

    def replace_ports(self, **ports):
        self.runtime = replace(self.runtime, **ports)

    def set_limits(self, **limits):
        self.replace_ports(limits=replace(self.runtime.limits, **limits))

    def create_user(self, name, *grants, **profile):
        """Create a user and return their client.

        Each grant is a permission and a resource, such as `("EDIT", "Sales")` or `("CONNECT", "billing")`.
        """
        self.admin.post("/users", {"name": name, **profile})
        for permission, resource in grants:
            self.create_grant(name, permission, resource)
        return ApiTestClient(self.admin.post(f"/users/{name}/tokens")["token"])

    def create_grant(self, name, permission, resource):
        scope = {"CONNECT": "connection", "USE": "environment"}.get(permission, "folder")
        return self.admin.post("/grants", {"user": name, "right": permission, scope: resource})

    def run_tick(self):
        self.backend.run_tick(self.runtime)

    def drain_queue(self):
        """Run workers until no message is visible, including the messages that those workers send."""
        for _ in range(1000):
            if (visible_time := self.backend.get_next_message_time()) is None or visible_time > self.clock.now():
                return
            self.backend.run_worker(self.runtime)
        raise AssertionError("the queue is not empty after 1000 worker runs")

    def run_until_idle(self, *, deliver_events=True):
        """Drain the queue and wait for task processes until no work remains. The clock does not advance."""
        self.drain_queue()
        while pending_ids := self.tasks.launched.keys() - self._ended_task_ids:
            if self.backend.name == "moto":
                self.backend.ecs.run_data_lambda()
            for task_id in sorted(pending_ids):
                wait_until(lambda task_id=task_id: self._poll_task_exit(task_id))
                self._ended_task_ids.add(task_id)
                if deliver_events:
                    self.deliver_messages(task_id)
            if deliver_events:
                self.drain_queue()

    def _poll_task_exit(self, task_id):
        if self.backend.name == "moto":
            self.backend.ecs.wait_for_container(task_id)
        return self.tasks.delegate.poll_exit(self.tasks.launched[task_id][1])

    def run_job(self, name="job", **body):
        """Start a manual run of job `name`, process all resulting work, and return the run."""
        run = self.admin.post(f"/jobs/{name}/run", body)
        self.run_until_idle()
        return self.admin.get(f"/runs/{run['id']}")

    def configure_environment(self, name="local", **fields):
        """Update environment `name`, creating it if necessary: only the SQLite backend has `local` by default."""
        if self.admin.send_request("GET", f"/environments/{name}").status == 404:
            image = "python:3.15" if self.backend.name == "moto" else None
            self.admin.post("/environments", {"name": name, "image": image})
        return self.admin.patch(f"/environments/{name}", fields)

    def deliver_messages(self, *message_ids):
        """Deliver `message_ids` directly to a worker, bypassing the queue. Return the ids that need redelivery."""
        return self.backend.deliver_messages(self.runtime, list(message_ids))

    def run_with_crash(self, action, *, after_calls):
        """Run `action` and inject a crash after `after_calls` port calls. Return False if `action` finished first."""
        self.crash_injector.schedule_crash(after_calls)
        with suppress(SimulatedCrashError):
            action()
        has_crashed = self.crash_injector.has_crashed
        self.crash_injector.reset()
        return has_crashed

    def set_time(self, time):
        """Set the clock to `time` without running ticks or workers."""
        self.clock.time = parse_time(time)

    def run_until(self, time, *, ticks=True, workers=True):
        end_time = parse_time(time)
        now, tick_interval = self.clock.now(), self.backend.tick_interval
        next_tick_time = now + tick_interval - (now - now.replace(second=20, microsecond=0)) % tick_interval
        while True:
            message_time = self.backend.get_next_message_time() if workers else None
            event_time = min(filter(None, [message_time, next_tick_time if ticks else None]), default=None)
            if event_time is None or event_time > end_time:
                break
            self.clock.time = max(self.clock.now(), event_time)
            if event_time == message_time:
                self.backend.run_worker(self.runtime)
            else:
                self.run_tick()
                next_tick_time += tick_interval
        self.clock.time = max(self.clock.now(), end_time)

    def send_callback(self, outcome, *, call_index=-1, status=None, **report):
        """Report `outcome` to the callback URL of the target's request at `call_index`."""
        headers = self.target.requests[call_index].headers
        path = headers["Slotwise-Callback-Url"].partition("/v1")[2]
        return ApiTestClient(headers["Slotwise-Callback-Token"]).post(
            path, {"outcome": outcome, **report}, status=status
        )

    def get_job(self, name="job"):
        return self.admin.get(f"/jobs/{name}")

    def list_runs(self, name="job"):
        """Return the runs of job `name`, oldest first."""
        return self.admin.list_all(f"/jobs/{name}/runs")[::-1]

    def get_history(self, name="job"):
        """Return the runs of job `name` as tuples like `("09:00", "FAILED", "timeout")`.

        A run without a reason has no code.
        """
        return [
            (run["scheduledTime"][11:16], run["state"], *([run["reason"]["code"]] if run["reason"] else []))
            for run in self.list_runs(name)
        ]


@contextmanager
def open_harness(backend_name, directory):
    with open_backend_driver(backend_name, directory) as backend, patch_handler_runtime(lambda: harness.runtime):
        harness = Harness(backend)
        yield harness
