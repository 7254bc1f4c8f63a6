"""Three users perform random actions. A reference model of their consent and permissions checks every target call."""

from collections import Counter
from contextlib import ExitStack, nullcontext
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from chalicelib.ports.http import HttpResponse
from tests.permissions.dependency_builders import build_parallel_group, crash_after_update
from tests.permissions.permission_model import Consent, PermissionModel
from tests.support.harness import TARGET_URL, format_time, open_harness

USERS = ["first", "second", "third"]
JOBS = ["top", "middle", "leaf", "twig"]
GROUPS = {"top": ["middle"], "middle": ["leaf"]}
FOLDERS = ["East", "East/Deep", "West"]
GRANTS = [("EDIT", "East"), ("EDIT", "West"), ("CONNECT", "api"), ("RUN", "East/Deep"), ("VIEW", "West")]

users, jobs, grants = st.sampled_from(USERS), st.sampled_from(JOBS), st.sampled_from(GRANTS)
http_jobs = st.sampled_from([name for name in JOBS if name not in GROUPS])
edits = st.one_of(
    st.tuples(st.just("url"), st.sampled_from([f"{TARGET_URL}/a", f"{TARGET_URL}/b"])),
    st.tuples(st.just("attempts"), st.sampled_from([1, 3])),
    st.tuples(st.just("connection"), st.sampled_from([None, "api"])),
    st.tuples(st.just("description"), st.sampled_from(["", "words"])),
    st.tuples(st.just("folder"), st.sampled_from(FOLDERS)),
    st.tuples(st.just("member"), jobs),
)

event_counts = Counter()


class PermissionStateMachine(RuleBasedStateMachine):
    """Users act at second 30 of each minute. Every job has a slot each minute, and every first attempt fails."""

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.harness = harness = self.stack.enter_context(
            open_harness("sqlite", Path(self.stack.enter_context(TemporaryDirectory())))
        )
        harness.set_time("08:55:30")
        harness.target.default_response = lambda request: HttpResponse(
            503 if request.headers["Slotwise-Attempt"] == "1" else 200
        )
        harness.admin.post("/connections", {"name": "api", "kind": "http", "url": TARGET_URL})
        self.model = PermissionModel()
        self.clients = {user: harness.create_user(user) for user in USERS}
        self.grant_ids, self.consents = {}, {}
        for user in USERS:
            for grant in GRANTS[:3]:
                self.toggle_grant(user, grant)
        for user, name, folder in zip([*USERS, "first"], JOBS[::-1], [*FOLDERS, "East"], strict=True):
            members = GROUPS.get(name, [])
            target = build_parallel_group(*members) if members else {"httpTarget": {"url": f"{TARGET_URL}/a"}}
            attempts = 1 if members else 3
            fields = {"retryPolicy": {"maxAttempts": attempts, "startRetryDuration": "55s"}, "onlyOneInstance": False}
            self.clients[user].create_job("* * * * *", name, folder=folder, **target, **fields)
            self.model.create_job(user, name, members, folder=folder, url=f"{TARGET_URL}/a", attempts=attempts)

    def teardown(self):
        self.stack.close()

    def send_request(self, user, method, path, body=None, *, is_allowed):
        response = self.clients[user].send_request(method, path, body)
        assert response.status in ({200, 202} if is_allowed else {400, 401, 403, 404, 409}), response.text
        return response.json

    @rule(user=users, grant=grants)
    def toggle_grant(self, user, grant):
        if grant_id := self.grant_ids.pop((user, *grant), None):
            self.harness.admin.delete(f"/grants/{grant_id}")
        else:
            self.grant_ids[user, *grant] = self.harness.create_grant(user, *grant)["id"]
        self.model.grants = set(self.grant_ids)

    @rule(user=users)
    def toggle_user_active(self, user):
        """Keep at most one user inactive at a time; otherwise most actions would be rejected."""
        user = next(iter(self.model.inactive_users), user)
        self.model.inactive_users ^= {user}
        self.harness.admin.patch(f"/users/{user}", {"active": user not in self.model.inactive_users})

    @rule(user=users, name=jobs, edit=edits, crash=st.booleans())
    def edit_job(self, user, name, edit, crash=False):
        field, value = edit
        job = self.model.jobs[name]
        if field != "member" and job.fields[field] == value:
            return
        if field in ({"url", "connection"} if name in GROUPS else {"member"}):
            return
        patch = {
            "url": {"httpTarget": {"url": value}},
            "connection": {"httpTarget": {"connection": value}},
            "member": build_parallel_group(*sorted(job.members.keys() ^ {value})) if field == "member" else None,
            "attempts": {"retryPolicy": {"maxAttempts": value}},
        }.get(field, {field: value})
        is_allowed = self.model.edit_job(user, name, field, value, crash=crash)
        with crash_after_update(self.harness) if crash and is_allowed else nullcontext():
            self.send_request(user, "PATCH", f"/jobs/{name}", patch, is_allowed=is_allowed)

    @rule(user=users, name=http_jobs, crash=st.booleans())
    def edit_and_revert(self, user, name, crash):
        url = self.model.jobs[name].fields["url"]
        self.edit_job(user, name, ("url", f"{TARGET_URL}/for-a-moment"), crash)
        self.edit_job(user, name, ("url", url), crash)

    @rule(user=users, name=jobs, folder=st.sampled_from(FOLDERS))
    def move_job(self, user, name, folder):
        self.edit_job(user, name, ("folder", folder))

    @rule(user=users, name=jobs)
    def set_schedule(self, user, name):
        is_allowed = self.model.set_schedule(user, name)
        self.send_request(user, "PUT", f"/jobs/{name}/schedule", {"schedule": "* * * * *"}, is_allowed=is_allowed)

    @rule(user=users, name=jobs)
    def toggle_pause(self, user, name):
        action = "resume" if self.model.jobs[name].pause_code else "pause"
        self.send_request(
            user, "POST", f"/jobs/{name}/{action}", is_allowed=getattr(self.model, f"{action}_job")(user, name)
        )

    @rule(user=users, name=jobs)
    def request_run(self, user, name):
        is_allowed = self.model.can_run(user, name)
        run = self.send_request(user, "POST", f"/jobs/{name}/run", is_allowed=is_allowed)
        if is_allowed:
            self.consents[run["id"]] = Consent(user, self.model.next_timestamp())

    @rule(user=users, name=jobs, edit=edits)
    def run_minute_with_concurrent_edit(self, user, name, edit):
        self.run_minute(lambda: self.edit_job(user, name, edit))

    @rule(user=users, grant=grants)
    def run_minute_with_concurrent_revocation(self, user, grant):
        if (user, *grant) in self.grant_ids:
            self.run_minute(lambda: self.toggle_grant(user, grant))

    @rule(name=jobs)
    def run_minute_without_author_grants(self, name):
        user = self.model.jobs[name].consent.user
        author_grants = [grant for grant in GRANTS if (user, *grant) in self.grant_ids]
        for grant in author_grants:
            self.toggle_grant(user, grant)
        self.run_minute()
        for grant in author_grants:
            self.toggle_grant(user, grant)

    @rule()
    def run_minute(self, before_start=None):
        """Advance one minute. Call `before_start` after a worker authorizes the minute's first run and before it starts
        that run.
        """
        harness, pending_hooks = self.harness, [before_start] if before_start else []
        if pending_hooks:
            harness.store.run_before_write('"state":"RUNNING"', lambda: pending_hooks and pending_hooks.pop()())
        harness.target.requests.clear()
        # A retry can advance the clock slightly past second 30.
        minute = harness.clock.now().replace(second=0, microsecond=0) + timedelta(minutes=1)
        harness.run_until(minute + timedelta(seconds=30))
        event_counts["race"] += bool(before_start and not pending_hooks)
        pending_hooks.clear()
        harness.store._hooks.clear()

        paused_before_slot = {name for name, job in self.model.jobs.items() if job.pause_code}
        expected_jobs, slot = self.model.process_slot(), format_time(minute)
        started_runs = [
            run
            for run in harness.admin.get("/runs", pageSize=100)["items"]
            if (run["trigger"], run["scheduledTime"]) == ("schedule", slot) and run["attempts"]
        ]
        assert sorted(run["job"] for run in started_runs) == sorted(expected_jobs)
        self.consents |= {run["id"]: self.model.jobs[run["job"]].consent for run in started_runs}
        for request in harness.target.requests:
            self.check_request(request, paused_before_slot)
        # A cell that waits into a later minute was authorized with its parent's permissions as of this one.
        for run in harness.admin.get("/runs", state="QUEUED", pageSize=100)["items"]:
            if run["parent"]:
                self.get_consent(run)

    def get_consent(self, run):
        """Return the consent for `run`.

        A cell inherits its group's consent, dated no earlier than when the cell was added.
        """
        if run["id"] not in self.consents:
            parent = self.harness.admin.get(f"/runs/{run['parent']}")
            user, time = self.get_consent(parent)
            assert self.model.can_run(user, parent["job"]), "a cell began although another's right was missing"
            assert self.model.is_approved(Consent(user, time), parent["job"]), (
                "a group did what its user had not chosen"
            )
            self.consents[run["id"]] = Consent(user, max(time, self.model.jobs[parent["job"]].members[run["job"]]))
        return self.consents[run["id"]]

    def check_request(self, request, paused_before_slot):
        """Retries are due before the slot, so a switch-off at the slot does not rule them out."""
        run = self.harness.admin.get(f"/runs/{request.headers['Slotwise-Run-Id']}")
        job, consent = self.model.jobs[run["job"]], self.get_consent(run)
        assert run["runAs"] == consent.user
        assert self.model.can_run(consent.user, run["job"]), "it ran without the rights"
        assert self.model.is_approved(consent, run["job"]), "it did what its user had not chosen"
        assert run["trigger"] != "schedule" or run["job"] not in paused_before_slot
        assert request.url == job.fields["url"]
        event_counts[run["trigger"] if request.headers["Slotwise-Attempt"] == "1" else "retry"] += 1

    @invariant()
    def check_schedules_match_model(self):
        for actual_job in self.harness.admin.list_all("/jobs"):
            job, pause_code = (
                self.model.jobs[actual_job["name"]],
                actual_job["pauseReason"] and actual_job["pauseReason"]["code"],
            )
            assert (actual_job["author"], pause_code) == (job.consent.user, job.pause_code), actual_job["name"]
            event_counts[pause_code] += 1
            event_counts["switch-off owed"] += not pause_code and not self.model.is_approved(
                job.consent, actual_job["name"]
            )


def test_no_run_starts_without_user_consent_and_permission():
    test_settings = settings(
        max_examples=16, stateful_step_count=40, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(PermissionStateMachine, settings=test_settings)
    start_events = {"schedule", "manual", "parent", "retry", "race", "switch-off owed"}
    pause_codes = {"author-gone", "right-lost", "widened", "moved", "dependency-widened", "by-user"}
    assert start_events | pause_codes <= set(+event_counts), "the walk was too short to prove much"
