"""Generates random user requests to the services."""

from contextlib import suppress
from dataclasses import dataclass

from chalicelib.domain.common.errors import RequestError
from chalicelib.domain.common.validation import validate_document
from chalicelib.domain.security.users import Profile
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.identity import grants, tokens, users
from chalicelib.services.jobs import create, lifecycle, update
from chalicelib.services.runs import commands
from chalicelib.services.system import settings

USER_NAMES = ["author", "editor"]
FOLDER = "Work"
ZONES = ["UTC", "Asia/Kolkata", "Asia/Kathmandu"]
_ADMIN_ACTIONS = {"change_time_zone", "deactivate_user", "revoke_grants", "restore_access"}


@dataclass
class SimulatedRequest:
    user: str
    action: str
    job: str
    start_time: float
    end_time: float = float("inf")
    has_succeeded: bool = False


class RandomWorkload:
    def __init__(self, simulator):
        self.requests = []
        self._simulator, self._rng, self._profile = simulator, simulator.rng, simulator.profile
        self._job_names = [f"job {index}" for index in range(self._profile.job_count)]
        self._group_names = [f"group {index}" for index in range(self._profile.group_count)]

    def create_users_and_jobs(self, runtime):
        tokens.create_admin_token(runtime, "simulation")
        admin = _create_context(runtime, "admin")
        for name in USER_NAMES:
            users.create_user(admin, validate_document(Profile, {"name": name}))
        self._restore_access(admin, None)
        author = _create_context(runtime, "author")
        for name in self._job_names + self._group_names:
            create.create_job(author, validate_document(create.NewJob, self._build_definition(name)))
            self.requests.append(SimulatedRequest("author", "create", name, 0, self._simulator.scheduler.now, True))

    def send_random_request(self, runtime):
        action, job = self._rng.choice(self._profile.actions), self._rng.choice(self._job_names + self._group_names)
        user = "admin" if action in _ADMIN_ACTIONS else self._rng.choice(USER_NAMES)
        self.requests.append(request := SimulatedRequest(user, action, job, self._simulator.scheduler.now))
        try:
            if (context := _create_context(runtime, user)).user.profile.active:
                getattr(self, f"_{action}")(context, job)
                request.has_succeeded = True
        except RequestError:
            pass
        finally:
            request.end_time = self._simulator.scheduler.now

    def pause_all_jobs(self, runtime):
        admin = _create_context(runtime, "admin")
        for job in self._group_names + self._job_names:
            with suppress(RequestError):
                self._pause_job(admin, job)

    def _build_definition(self, name):
        rng = self._rng
        if name in self._group_names:
            first, second = ({"job": job} for job in rng.sample(self._job_names, 2))
            target = {"flowGroupTarget": {"steps": rng.choice([[[first], [second]], [[first, second]]])}}
        else:
            target = {"httpTarget": {"url": self._build_url("author")}, "responseTimeOut": rng.choice([30, 120])}
        is_single_instance = rng.random() < self._profile.single_instance_ratio
        return {
            "name": name,
            "folder": FOLDER,
            **target,
            **self._build_schedule(),
            **({"runMissedJob": True, "maxMissedRuns": rng.randint(1, 3)} if rng.random() < 0.6 else {}),
            **({"onOverlap": rng.choice(["skip", "skip", "queue", "replace"])} if is_single_instance else {}),
            "onlyOneInstance": is_single_instance,
            "jitter": 30 if rng.random() < self._profile.jitter_ratio else 0,
            "retryPolicy": {"maxAttempts": rng.randint(1, 3)},
        }

    def _build_schedule(self):
        return {"schedule": f"*/{self._rng.choice(self._profile.interval_minutes)} * * * *"}

    def _build_url(self, user):
        return f"https://target.example/{user}/{self._rng.getrandbits(32)}"

    def _change_schedule(self, context, job):
        update.set_schedule(context, job, self._build_schedule(), update.JobUpdateQuery())

    def _change_jitter(self, context, job):
        update.update_job(
            context, job, {"jitter": self._rng.choice(self._profile.jitter_choices)}, update.JobUpdateQuery()
        )

    def _change_description(self, context, job):
        update.update_job(context, job, {"description": str(self._rng.getrandbits(32))}, update.JobUpdateQuery())

    def _change_url(self, context, job):
        update.update_job(
            context, job, {"httpTarget": {"url": self._build_url(context.user.name)}}, update.JobUpdateQuery()
        )

    def _pause_job(self, context, job):
        lifecycle.pause_job(context, job, lifecycle.PauseRequest())

    def _resume_job(self, context, job):
        lifecycle.resume_job(context, job, {})

    def _delete_job(self, context, job):
        lifecycle.delete_job(context, job)

    def _run_job(self, context, job):
        commands.run_job(context, job, commands.RunRequest())

    def _cancel_run(self, context, _):
        for call in self._simulator.calls[-1:]:
            commands.cancel_run(context, call.run_id)

    def _change_time_zone(self, context, _):
        settings.update_settings(context, {"timeZone": self._rng.choice(ZONES)})

    def _choose_user(self):
        """Choose the user who loses access.

        With 10 or more jobs this is never the author, because one action would then pause every job.
        """
        return self._rng.choice(USER_NAMES) if len(self._job_names) < 10 else "editor"

    def _deactivate_user(self, context, _):
        users.update_user(context, self._choose_user(), {"active": False})

    def _revoke_grants(self, context, _):
        for grant in grants.list_grants(
            context, validate_document(grants.GrantQuery, {"user": self._choose_user()})
        ).items:
            grants.delete_grant(context, grant.id)

    def _restore_access(self, context, _):
        for name in USER_NAMES:
            users.update_user(context, name, {"active": True})
            grant = {"user": name, "right": "EDIT", "folder": FOLDER}
            grants.create_grant(context, validate_document(grants.GrantRequest, grant))


def _create_context(runtime, name):
    return RequestContext(runtime, users.get_user_by_name(runtime.repository, name))
