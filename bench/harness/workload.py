"""Describes the jobs of a burst independently of the system under test."""

import json
from collections.abc import Callable, Collection, Sequence
from datetime import datetime, tzinfo
from typing import Any, NamedTuple
from zoneinfo import available_timezones

from bench.harness.http_sink import BODY, FAIL_SUFFIX, HANG_SUFFIX
from chalicelib.domain.schedules import time_zones

WORKLOAD_FEATURES = {
    "https": "HTTPS",
    "hosts": "200 hosts",
    "bodies": "10 KB bodies",
    "schedules": "distinct expressions and zones",
    "one-at-a-time": "one-at-a-time jobs",
    "sick": "a twentieth of the targets hanging and a twentieth failing",
}

HOST_COUNT = 200

_BODY_BYTES = 10_000
_FAILURE_SUFFIXES = {9: HANG_SUFFIX, 19: FAIL_SUFFIX}


class BenchJob(NamedTuple):
    number: int
    url: str
    body: str
    zone: str | None
    """The job's time zone. A job that has one also gets a distinct cron expression."""
    one_at_a_time: bool

    @property
    def is_healthy(self) -> bool:
        return not self.url.endswith((HANG_SUFFIX, FAIL_SUFFIX))

    def build_cron(self, slot: float, load_zone: Callable[[str], tzinfo]) -> str:
        """Return a five-field cron expression that matches the minute of `slot` and no other within an hour.

        `load_zone` is the time zone lookup of the system under test.
        """
        due_time = datetime.fromtimestamp(slot, load_zone(self.zone or "UTC"))
        if self.zone is None:
            return f"{due_time.minute} {due_time.hour} * * *"
        hour = (due_time.hour + 1 + self.number % 23) % 24
        day = (due_time.day + self.number // 23 % 27) % 28 + 1
        month = (due_time.month + self.number // (23 * 27) % 11) % 12 + 1
        return f"{due_time.minute} {due_time.hour},{hour} {due_time.day},{day} {due_time.month},{month} *"

    def to_api_fields(self, slot: float) -> dict[str, Any]:
        """Return the job's fields in the format of Slotwise's API."""
        return {
            "httpTarget": {"url": self.url, "body": self.body},
            "schedule": self.build_cron(slot, time_zones.load_zone),
            "timeZone": self.zone,
            "onlyOneInstance": self.one_at_a_time,
        }


def build_workload(job_count: int, origins: Sequence[str], features: Collection[str] = ()) -> list[BenchJob]:
    """Return `job_count` jobs with the given `features`.

    The features "https" and "hosts" are determined by `origins` instead.
    """
    zone_names = _list_time_zones() if "schedules" in features else [None]
    failure_suffixes = _FAILURE_SUFFIXES if "sick" in features else {}
    return [
        BenchJob(
            number,
            f"{origins[number % len(origins)]}/{number}{failure_suffixes.get(number % 20, '')}",
            _build_large_body(number) if "bodies" in features else BODY,
            zone_names[number % len(zone_names)],
            "one-at-a-time" in features,
        )
        for number in range(job_count)
    ]


def _list_time_zones() -> list[str]:
    continents = ("Africa/", "America/", "Asia/", "Australia/", "Europe/", "Pacific/")
    return sorted(name for name in available_timezones() if name.startswith(continents))


def _build_large_body(number: int) -> str:
    row = {"id": f"{number:08}", "note": "x" * 68}
    return json.dumps([row] * (_BODY_BYTES // len(f"{json.dumps(row)}, ")))
