"""An independent reference model that uses no product code.

It parses the store's journal as plain JSON and computes each job's slots minute by minute.
"""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from tests.simulation.event_scheduler import to_simulated_time

OPEN_STATES = {"QUEUED", "RUNNING", "RETRYING"}
_UTC_OFFSET_MINUTES = {"UTC": 0, "Asia/Kolkata": 330, "Asia/Kathmandu": 345}
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class RecordVersion(NamedTuple):
    journal_index: int
    time: float
    record: dict | None


class Oracle:
    def __init__(self, journal):
        self.runs, self.jobs, self.users, self.health, self.audit = (defaultdict(list) for _ in range(5))
        self.zones = [(float("-inf"), float("-inf"), "UTC")]
        """Each time zone change as (effective time, write time, zone name)."""
        versions_by_kind = {"job": self.jobs, "user": self.users, "health": self.health, "audit": self.audit}
        for journal_index, (time, key, body) in enumerate(journal):
            owner_id, (kind, _, timestamp) = key.partition.partition("#")[2], key.sort.partition("#")
            if kind == "run":
                self.runs[f"{owner_id}-{timestamp}"].append(
                    RecordVersion(journal_index, time, body and json.loads(body))
                )
            elif kind in versions_by_kind:
                versions_by_kind[kind][owner_id].append(RecordVersion(journal_index, time, json.loads(body)))
            elif kind == "settings" and (zone_period := json.loads(body)["eras"][-1])["zone"] != self.zones[-1][2]:
                self.zones.append((to_simulated_time(zone_period["since"]), time, zone_period["zone"]))
        self._end_time = journal[-1].time
        self.history = defaultdict(list)
        """The final version of each run, by job id."""
        for run_id, versions in self.runs.items():
            if run := versions[-1].record:
                self.history[get_job_id(run_id)].append(run)

    def compute_slots(self, job_id, skew_seconds):
        """Return the slots that must be accounted for, and the slots that may be.

        A change takes effect by its writer's clock, but the old slots remain valid until the change is stored. A
        schedule and a zone can therefore overlap by their writers' clocks, although one was replaced before the other
        was stored.
        """
        schedules = [
            (to_simulated_time(job["since"]), time, _get_interval_minutes(job)) for _, time, job in self.jobs[job_id]
        ]
        required_slots, optional_slots = set(), set()
        zones = list(_iterate_effective_periods(self.zones, skew_seconds))
        for (since, _, interval), until, latest_end, replace_time in _iterate_effective_periods(
            schedules, skew_seconds
        ):
            for minute in (
                range(int(since // 60) + 1, int(min(latest_end, self._end_time) // 60) + 1) if interval else ()
            ):
                slot = minute * 60
                for (zone_since, zone_write_time, zone), zone_until, zone_latest_end, _ in zones:
                    if (
                        zone_since < slot <= zone_latest_end
                        and (minute + _UTC_OFFSET_MINUTES[zone]) % 60 % interval == 0
                    ):
                        (
                            required_slots
                            if slot <= min(until, zone_until) and zone_write_time < replace_time
                            else optional_slots
                        ).add(slot)
        return required_slots, required_slots | optional_slots

    def find_start_version(self, call):
        """Return the version of the run that started the attempt of `call`, or None."""
        start_version = None
        for version in self.runs[call.run_id]:
            if version.journal_index < call.journal_index:
                run = version.record
                start_version = (start_version or version) if run and len(run["attempts"]) >= call.attempt else None
        return start_version


def get_job_id(run_id):
    return run_id.partition("-")[0]


def get_record_at(versions, journal_index):
    return versions[bisect_left(versions, journal_index, key=attrgetter("journal_index")) - 1].record


def is_slot_run(run):
    return run["trigger"] in {"schedule", "catch-up"}


def get_reason_code(record):
    return record.get("reason", {}).get("code")


def compute_jitter_delay(job):
    """Return the delay, in seconds, that the jitter of `job` adds to each slot."""
    parts = re.findall(r"(\d+)([smhd])", job["definition"]["jitter"])
    jitter = sum(int(number) * _SECONDS_BY_UNIT[unit] for number, unit in parts)
    return jitter and int(job["seed"], 16) % jitter


def _get_interval_minutes(job):
    return None if job["deleted"] or "pause" in job else int(job["definition"]["schedule"].split()[0][2:])


def _iterate_effective_periods(changes, skew_seconds):
    for index, (since, _, value) in enumerate(changes):
        if later_changes := changes[index + 1 :]:
            until = min(
                change[0] if change[0] != since or change[2] == value else change[1] - skew_seconds
                for change in later_changes
            )
            yield (
                changes[index],
                until,
                max(later_changes[0][0], later_changes[0][1] + skew_seconds),
                later_changes[0][1],
            )
        else:
            yield changes[index], *[float("inf")] * 3
