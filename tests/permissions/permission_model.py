"""A reference model of the permission rules that is independent of the product's code.

The model logs the user and time of every scope expansion and traverses every dependency path, whereas the product
stores only a few revisions.
"""

from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

PERMISSION_ORDER = ["VIEW", "RUN", "EDIT"]
PAUSE_CODES_BY_SEVERITY = [None, "by-user", "author-gone", "right-lost", "moved", "dependency-widened", "widened"]


class Consent(NamedTuple):
    user: str
    time: int


@dataclass
class ModelJob:
    fields: dict
    members: dict
    """Maps each member's name to the logical time at which it was added."""
    consent: Consent
    pause_code: str | None = None
    paused_by: str | None = None
    scope_expansions: list = field(default_factory=list)

    def apply_auto_pause(self, code):
        self.pause_code = max(self.pause_code, code, key=PAUSE_CODES_BY_SEVERITY.index)


class PermissionModel:
    """The reference model. Each user action returns whether it is allowed, and changes the state if so."""

    def __init__(self):
        self.next_timestamp = count(1).__next__
        self.jobs, self.grants, self.inactive_users = {}, set(), set()

    def has_job_permission(self, user, permission, name):
        return self.has_folder_permission(user, permission, self.jobs[name].fields["folder"])

    def has_folder_permission(self, user, permission, folder):
        sufficient_permissions = PERMISSION_ORDER[PERMISSION_ORDER.index(permission) :]
        return user not in self.inactive_users and any(
            (grantee, granted_permission in sufficient_permissions) == (user, True)
            and f"{folder}/".startswith(f"{grant_folder}/")
            for grantee, granted_permission, grant_folder in self.grants
        )

    def can_connect(self, user, connection):
        return connection is None or (user, "CONNECT", connection) in self.grants

    def can_run(self, user, name):
        job = self.jobs[name]
        has_direct_permissions = self.has_job_permission(user, "RUN", name) and self.can_connect(
            user, job.fields["connection"]
        )
        return has_direct_permissions and all(self.can_run(user, member) for member in job.members)

    def is_approved(self, consent, name):
        is_unexpanded = all(
            user == consent.user or time < consent.time for user, time in self.jobs[name].scope_expansions
        )
        return is_unexpanded and self.are_members_approved(consent, name)

    def are_members_approved(self, consent, name):
        members = self.jobs[name].members.items()
        return all(
            self.is_approved(Consent(consent.user, max(consent.time, added_time)), member)
            for member, added_time in members
        )

    def is_reachable(self, name, other_name):
        return name == other_name or any(self.is_reachable(member, other_name) for member in self.jobs[name].members)

    def create_job(self, user, name, members, **fields):
        fields = {"connection": None, "description": ""} | fields
        self.jobs[name] = ModelJob(
            fields, dict.fromkeys(members, self.next_timestamp()), Consent(user, self.next_timestamp())
        )

    def edit_job(self, user, name, field, value, *, crash):
        job = self.jobs[name]
        adds_member = field == "member" and value not in job.members
        expands_scope = (
            adds_member or field in {"url", "connection"} or (field == "attempts" and value > job.fields[field])
        )
        if not self._can_edit(user, name, field, value, expands_scope=expands_scope):
            return False
        self._apply_pending_auto_pause(name)
        if field != "member":
            job.fields[field] = value
        elif adds_member:
            job.members[value] = self.next_timestamp()
        else:
            del job.members[value]
        if expands_scope:
            job.scope_expansions.append((user, self.next_timestamp()))
        if user != job.consent.user and (expands_scope or field == "folder"):
            job.apply_auto_pause("widened" if expands_scope else "moved")
        for other_name in self.jobs if expands_scope and not crash else ():
            if (
                other_name != name
                and self.is_reachable(other_name, name)
                and self.jobs[other_name].consent.user != user
            ):
                self.jobs[other_name].apply_auto_pause("dependency-widened")
        return True

    def _can_edit(self, user, name, field, value, *, expands_scope):
        job = self.jobs[name]
        is_author_expansion = expands_scope and user == job.consent.user
        connection = value if field == "connection" else job.fields["connection"]
        members = [*job.members]
        if field == "member" and members == [value]:
            return False  # A scheduled group requires at least one cell.
        if field == "member" and expands_scope:
            if not self.has_job_permission(user, "VIEW", value) or self.is_reachable(value, name):
                return False
            members.append(value)
        return (
            self.has_job_permission(user, "EDIT", name)
            and (field != "folder" or self.has_folder_permission(user, "EDIT", value))
            and (not (is_author_expansion or field == "connection") or self.can_connect(user, connection))
            and (not is_author_expansion or all(self.can_run(user, member) for member in members))
        )

    def set_schedule(self, user, name):
        job = self.jobs[name]
        if is_allowed := self.can_run(user, name):
            self._apply_pending_auto_pause(name)
            job.consent, job.pause_code = (
                Consent(user, self.next_timestamp()),
                job.pause_code if job.pause_code == "by-user" else None,
            )
        return is_allowed

    def pause_job(self, user, name):
        job = self.jobs[name]
        if not self.has_job_permission(user, "RUN", name):
            return False
        self._apply_pending_auto_pause(name)
        if job.pause_code:
            return False
        job.pause_code, job.paused_by = "by-user", user
        return True

    def resume_job(self, user, name):
        job = self.jobs[name]

        def is_author_retained():
            return job.pause_code == "by-user" and job.paused_by != job.consent.user

        def is_allowed():
            return self.has_job_permission(user, "RUN", name) and self.can_run(
                job.consent.user if is_author_retained() else user, name
            )

        if is_allowed():
            self._apply_pending_auto_pause(name)
        if not is_allowed():
            return False
        job.consent, job.pause_code = (
            job.consent if is_author_retained() else Consent(user, self.next_timestamp()),
            None,
        )
        return True

    def process_slot(self):
        """Apply the auto-pauses that a slot triggers, and return the names of the jobs that must start."""
        for name, job in self.jobs.items():
            if not job.pause_code and job.consent.user in self.inactive_users:
                job.pause_code = "author-gone"
            elif not job.pause_code and not self.has_job_permission(job.consent.user, "RUN", name):
                job.pause_code = "right-lost"
            elif not job.pause_code:
                self._apply_pending_auto_pause(name)
        return [name for name, job in self.jobs.items() if not job.pause_code and self.can_run(job.consent.user, name)]

    def _apply_pending_auto_pause(self, name):
        if not self.are_members_approved(self.jobs[name].consent, name):
            self.jobs[name].apply_auto_pause("dependency-widened")
