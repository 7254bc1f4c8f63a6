"""Checks a simulation's journal, calls and requests against the six invariants. Each check yields its violations."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.simulation.event_scheduler import to_simulated_time
from tests.simulation.fault_profiles import FAULT_PROFILES
from tests.simulation.oracle import (
    OPEN_STATES,
    Oracle,
    compute_jitter_delay,
    get_job_id,
    get_reason_code,
    get_record_at,
    is_slot_run,
)
from tests.simulation.simulator import Simulator

_MISFIRE_SECONDS = 180
_CONSENTING_ACTIONS = {"create", "change_schedule", "change_jitter", "resume_job", "run_job", "change_url"}


def run_simulation(profile_name, seed):
    return InvariantChecker(Simulator(FAULT_PROFILES[profile_name], seed).run_to_completion())


class InvariantChecker:
    def __init__(self, simulator):
        self.simulator, self.profile, self.oracle = simulator, simulator.profile, Oracle(simulator.store.journal)
        self.slot_counts = Counter()
        self.call_starts = [(call, self.oracle.find_start_version(call)) for call in simulator.calls]
        checks = {
            "slots": (self._check_slot_accounting, self._check_outage_reconciliation),
            "attempts": (self._check_attempt_uniqueness, self._check_attempt_results, self._check_call_overlap),
            "time": (self._check_start_times,),
            "preconditions": (self._check_start_preconditions,),
            "rights": (self._check_authorization,),
            "reporting": (self._check_end_reasons, self._check_failure_reporting),
            "errors": (lambda: simulator.scheduler.errors,),
        }
        self.violations = [
            (invariant, text)
            for invariant, invariant_checks in checks.items()
            for check in invariant_checks
            for text in check()
        ]

    def _check_slot_accounting(self):
        for job_id in self.oracle.jobs:
            required_slots, allowed_slots = self.oracle.compute_slots(job_id, self.profile.skew_seconds)
            runs = list(filter(is_slot_run, self.oracle.history[job_id]))
            run_counts = Counter(to_simulated_time(run["scheduledTime"]) for run in runs if "missed" not in run)
            yield from (
                f"{job_id} has {occurrence_count} runs at {slot_time}"
                for slot_time, occurrence_count in run_counts.items()
                if occurrence_count > (slot_time in allowed_slots)
            )
            unaccounted_slots = allowed_slots - run_counts.keys()
            missed_ranges = [
                (to_simulated_time(missed["first"]), to_simulated_time(missed["last"]), missed["count"])
                for run in runs
                if (missed := run.get("missed"))
            ]
            for first, last, count in sorted(missed_ranges, key=lambda missed_range: missed_range[1] - missed_range[0]):
                covered_slots = {slot for slot in unaccounted_slots if first <= slot <= last}
                if not len(covered_slots & required_slots) <= count <= len(covered_slots):
                    yield (
                        f"{job_id} counts {count} as missed from {first} to {last}, "
                        f"where it has {sorted(covered_slots)}"
                    )
                unaccounted_slots -= covered_slots
            yield from (f"{job_id} has lost its slot at {slot}" for slot in sorted(unaccounted_slots & required_slots))
            self.slot_counts.update(run=len(run_counts), missed=sum(count for *_, count in missed_ranges))

    def _check_outage_reconciliation(self):
        """Check that a slot which was only late when an outage was reconciled is not later counted as missed."""
        for job_id, runs in self.oracle.history.items() if len(self.oracle.zones) == 1 else ():
            summary_runs = [run for run in runs if "missed" in run]
            for earlier, later in pairwise(sorted(summary_runs, key=lambda run: run["scheduledTime"])):
                age = (
                    to_simulated_time(earlier["endTime"])
                    - to_simulated_time(later["scheduledTime"])
                    - later.get("delay", 0)
                )
                if 0 <= age <= _MISFIRE_SECONDS:
                    yield f"{job_id} missed {later['scheduledTime']}, which was seen at {earlier['endTime']}"

    def _check_attempt_uniqueness(self):
        calls = Counter((call.run_id, call.attempt) for call in self.simulator.calls)
        yield from (
            f"{attempt} was called {occurrence_count} times"
            for attempt, occurrence_count in calls.items()
            if occurrence_count > 1
        )
        for call, start in self.call_starts:
            if not start or len((self.oracle.runs[call.run_id][-1].record or {}).get("attempts", ())) < call.attempt:
                yield f"{call} is not in history"
            elif call.attempt > self._get_job_at_start(start)["definition"]["retryPolicy"]["maxAttempts"]:
                yield f"{call} is beyond the retry policy"
        for run_id, versions in self.oracle.runs.items():
            for (*_, before), (*_, after) in pairwise(versions):
                if before and before["state"] not in OPEN_STATES and (after or {}).get("state") != before["state"]:
                    yield f"{run_id} changed after it was {before['state']}"

    def _check_attempt_results(self):
        calls = {(call.run_id, call.attempt): call for call in self.simulator.calls}
        for run in (run for runs in self.oracle.history.values() for run in runs if run["job"].startswith("job")):
            for number, attempt in enumerate(run["attempts"], 1):
                call = calls.get((run["id"], number))
                if "status" in attempt and not (call and call.status == attempt["status"]):
                    yield f"{run['id']} has the result of another call on attempt {number}"
                if call and attempt.get("outcome") == "lost" and not self._is_loss_explained(call):
                    yield f"{call} was lost, though no fault was injected into its worker"

    def _is_loss_explained(self, call):
        tolerated_seconds = (
            self.profile.lease_seconds / 3 - 2 * self.profile.skew_seconds - 20 * self.profile.latency_seconds
        )
        earliest_time, latest_time = (
            call.start_time - self.profile.lease_seconds,
            call.end_time + self.profile.lease_seconds,
        )
        downtime_seconds = sum(
            end - start for start, end in self.simulator.blackouts if start < latest_time and end > earliest_time
        )
        return (
            call.process.has_fault or downtime_seconds > tolerated_seconds or (call.process.death_time and call.status)
        )

    def _check_call_overlap(self):
        """Check that calls of one run, or of a single-instance job, do not overlap.

        Frozen processes are exempt because they cannot abort a call. Clock skew is tolerated because it expires leases
        early.
        """
        calls_by_scope = defaultdict(list)
        for call, start in self.call_starts:
            if start and not call.process.frozen_until:
                is_single_instance = self._get_job_at_start(start)["definition"]["onlyOneInstance"]
                calls_by_scope[get_job_id(call.run_id) if is_single_instance else call.run_id].append(call)
        for earlier, later in (pair for scope_calls in calls_by_scope.values() for pair in pairwise(scope_calls)):
            if earlier.end_time - later.start_time > 2 * self.profile.skew_seconds + 0.001:
                yield f"{later} overlaps {earlier}"

    def _check_start_times(self):
        for call, start in self.call_starts:
            if start and is_slot_run(run := start.record):
                # A new jitter does not delay a run that was already due and had been postponed.
                delay = (
                    run.get("delay", 0) if "postponedTo" in run else compute_jitter_delay(self._get_job_at_start(start))
                )
                lateness = call.start_time + call.process.skew_seconds - to_simulated_time(run["scheduledTime"]) - delay
                if lateness < -1e-6:
                    yield f"{call} is early"
                has_lateness_bound = self.profile.is_fault_free and call.attempt == 1
                if (
                    has_lateness_bound
                    and lateness > 1
                    and not self._get_job_at_start(start)["definition"]["onlyOneInstance"]
                ):
                    yield f"{call} is {lateness:.1f} s late"
        if self.profile.is_fault_free and self.slot_counts["missed"]:
            yield "slots were missed without a fault"

    def _check_start_preconditions(self):
        for call, start in self.call_starts:
            if start:
                run, job = start.record, self._get_job_at_start(start)
                if job["deleted"] or (is_slot_run(run) and "pause" in job):
                    yield f"{call} began when its job was paused or deleted"
                if call.url != job["definition"]["httpTarget"]["url"]:
                    yield f"{call} began when its job had another URL"
                if (
                    is_slot_run(run)
                    and call.attempt == 1
                    and to_simulated_time(run["scheduledTime"]) <= to_simulated_time(job["since"])
                ):
                    yield f"{call} is for a schedule that had been replaced"

    def _check_authorization(self):
        for call, start in self.call_starts:
            if not start:
                continue
            run = start.record
            user, name = get_record_at(self.oracle.users[run["runAs"]["id"]], start.journal_index), run["runAs"]["name"]
            if not (user["profile"]["active"] and user["grants"]):
                yield f"{call} began when {name} had no right to it"
            if f"/{name}/" not in call.url:
                requested_job = self.oracle.runs[run["parent"]][0].record["job"] if "parent" in run else run["job"]
                url_write_time = next(
                    time for _, time, job in self.oracle.jobs[get_job_id(call.run_id)] if call.url in str(job)
                )
                if not any(
                    (request.user, request.job) == (name, requested_job)
                    and request.action in _CONSENTING_ACTIONS
                    and request.start_time <= call.start_time
                    for request in self.simulator.workload.requests
                    if request.end_time >= url_write_time
                ):
                    yield f"{call} used the rights of {name}, who never chose that URL"

    def _check_end_reasons(self):
        for runs in self.oracle.history.values():
            for run in runs:
                if run["state"] in OPEN_STATES:
                    yield f"{run['id']} is still {run['state']}"
                elif run["state"] != "SUCCEEDED" and not run.get("reason", {}).get("message"):
                    yield f"{run['id']} is {run['state']} without a reason"
                elif get_reason_code(run) == "still-running" and not any(
                    self._is_blocked_by(run, other_run) for other_run in runs
                ):
                    yield f"{run['id']} was skipped for a run that had ended"

    def _is_blocked_by(self, run, other_run):
        slot, versions = (
            to_simulated_time(run["scheduledTime"]) - self.profile.skew_seconds,
            self.oracle.runs[other_run["id"]],
        )
        is_ahead_in_queue = not is_slot_run(other_run) or other_run["scheduledTime"] < run["scheduledTime"]
        skip_index = self.oracle.runs[run["id"]][-1].journal_index
        has_started = any(
            index < skip_index and record and (is_ahead_in_queue or record["attempts"] or "reason" in record)
            for index, _, record in versions
        )
        return other_run is not run and has_started and (versions[-1].time >= slot or "lease" in other_run)

    def _check_failure_reporting(self):
        for job_id, versions in self.oracle.jobs.items():
            audit_counts = Counter(item.get("change") or item["action"] for *_, item in self.oracle.audit[job_id])
            pauses = {job["pause"]["time"]: get_reason_code(job["pause"]) for *_, job in versions if "pause" in job}
            if sum(code != "by-user" for code in pauses.values()) > audit_counts["switched-off"]:
                yield f"{job_id} was switched off without an audit item"
            health = [(0, False), *((time, record["failures"] > 0) for _, time, record in self.oracle.health[job_id])]
            # Deleting a job resets its health, and later results leave it unchanged.
            deletion_time = next((time for _, time, job in versions if job["deleted"]), float("inf"))
            health = [(time, is_failing) for time, is_failing in health if time < deletion_time]
            transitions = [
                (time, is_failing)
                for (_, was_failing), (time, is_failing) in pairwise(health)
                if is_failing != was_failing
            ]
            if len(transitions) != audit_counts["job.broke"] + audit_counts["job.recovered"]:
                yield (
                    f"{job_id} started failing or recovered {len(transitions)} times, "
                    f"and the audit log has {audit_counts}"
                )
            for run in self.oracle.history[job_id]:
                latest_time = self.oracle.runs[run["id"]][-1].time
                if is_slot_run(run) and run["state"] in {"FAILED", "MISSED"} and latest_time < deletion_time:
                    earliest_time = to_simulated_time(run["endTime"]) - self.profile.skew_seconds - 0.001
                    periods = pairwise([*transitions, (float("inf"), False)])
                    if not any(
                        is_failing and since <= latest_time + 60 and earliest_time <= end
                        for (since, is_failing), (end, _) in periods
                    ):
                        yield f"{run['id']} is {run['state']}, and its job never showed as failing"

    def _get_job_at_start(self, start):
        return get_record_at(self.oracle.jobs[get_job_id(start.record["id"])], start.journal_index)
