import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from chalicelib.domain.schedules.cron.parsing import parse_cron
from chalicelib.domain.schedules.time_zones import load_zone

CASES = json.loads(Path(__file__).with_name("cron_cases.json").read_text())
MIN_TIME, MAX_TIME = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def select_cases(*, is_rejected):
    return [pytest.param(case, id=case["id"]) for case in CASES if (case["expect"] == "reject") == is_rejected]


@pytest.mark.parametrize("case", select_cases(is_rejected=False))
def test_reference_cases_have_expected_slots(case):
    cron, time_zone, after = parse_cron(case["schedule"]), load_zone(case["timeZone"]), parse_utc(case["after"])
    slots = [parse_utc(text) for text in case["expect"]]
    assert [cron.get_next_slot(moment, time_zone) for moment in [after, *slots[:-1]]] == slots, case["why"]
    assert cron.count_slots(after, slots[-1], time_zone) == len(slots)
    assert cron.get_latest_slots(after, slots[-1], time_zone, 100) == slots


@pytest.mark.parametrize("case", select_cases(is_rejected=True))
def test_invalid_reference_cases_are_rejected(case):
    with pytest.raises(ValueError, match="; use "):
        parse_cron(case["schedule"])


def test_bounds_have_microsecond_precision():
    cron, utc, slot = parse_cron("0 9 * * *"), load_zone("UTC"), parse_utc("2027-01-01T09:00")
    assert cron.get_next_slot(slot - MICROSECOND, utc) == slot
    assert cron.get_next_slot(slot + MICROSECOND, utc) == parse_utc("2027-01-02T09:00")
    assert cron.count_slots(slot - MICROSECOND, slot, utc) == 1
    assert cron.count_slots(slot - timedelta(hours=1), slot - MICROSECOND, utc) == 0


def test_slots_are_in_utc():
    assert parse_cron("@daily").get_next_slot(parse_utc("2027-01-01"), load_zone("Asia/Tokyo")).tzinfo is UTC


@pytest.mark.parametrize("through", ["2027-01-02", "2027-01-01T23:00", "2020-01-01"])
def test_empty_or_reversed_interval_has_no_slots(through):
    cron, utc = parse_cron("* * * * *"), load_zone("UTC")
    assert cron.count_slots(parse_utc("2027-01-02"), parse_utc(through), utc) == 0
    assert cron.get_latest_slots(parse_utc("2027-01-02"), parse_utc(through), utc, 5) == []


@pytest.mark.parametrize(
    ("schedule", "expected_count"),
    [
        ("* * * * *", 365 * 1440),
        ("0-59 0-23 * * *", 365 * 1440 - 60),  # The times are fixed, so the repeated hour runs once.
        ("30 2 * * *", 365),
        ("0 0 L * *", 12),
    ],
)
def test_slots_of_one_year_are_counted_exactly(schedule, expected_count):
    assert (
        parse_cron(schedule).count_slots(parse_utc("2027-01-01"), parse_utc("2028-01-01"), load_zone("Europe/Berlin"))
        == expected_count
    )


def test_latest_slots_are_found_without_iterating_whole_range():
    latest = parse_cron("* * * * *").get_latest_slots(MIN_TIME, parse_utc("9000-01-01"), load_zone("Europe/Berlin"), 2)
    assert latest == [parse_utc("8999-12-31T23:59"), parse_utc("9000-01-01T00:00")]


def test_leap_day_on_sunday_is_found_forty_years_ahead():
    assert parse_cron("0 0 29 2 */7").get_next_slot(parse_utc("2088-03-01"), load_zone("UTC")) == parse_utc(
        "2128-02-29"
    )


def test_utc_offset_with_seconds_is_supported():
    assert parse_cron("0 12 * * *").get_next_slot(parse_utc("1970-01-01"), load_zone("Africa/Monrovia")) == parse_utc(
        "1970-01-01T12:44:30"
    )


@pytest.mark.parametrize("zone_name", ["UTC", "Pacific/Kiritimati", "Pacific/Pago_Pago", "America/New_York"])
def test_minimum_and_maximum_datetime_are_handled(zone_name):
    cron, time_zone = parse_cron("* * * * *"), load_zone(zone_name)
    assert cron.get_next_slot(MIN_TIME, time_zone) is not None
    assert cron.get_next_slot(parse_utc("9999-12-31"), time_zone) == parse_utc("9999-12-31T00:01")
    assert cron.get_next_slot(MAX_TIME, time_zone) is None
    assert len(cron.get_latest_slots(MIN_TIME, MAX_TIME, time_zone, 3)) == 3
    assert parse_cron("0 0 29 2 *").get_next_slot(parse_utc("9997-01-01"), time_zone) is None
