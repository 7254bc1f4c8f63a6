import pytest
from hypothesis import given
from hypothesis import strategies as st

from chalicelib.domain.common.time_types import MIN_TIMESTAMP
from chalicelib.domain.schedules.calendar_exclusions import CalendarExclusions
from chalicelib.domain.schedules.calendars import CalendarSpec, Window
from chalicelib.domain.schedules.cursor import Cursor
from chalicelib.domain.schedules.missed_slots import find_missed_slots, plan_catch_ups
from chalicelib.domain.schedules.schedule import Schedule
from chalicelib.domain.schedules.slot_calculator import SlotCalculator, TimeZonePeriod
from tests.support.harness import parse_time

UTC_PERIODS = [TimeZonePeriod(start_time=MIN_TIMESTAMP, zone="UTC")]
CHANGED_ZONE_PERIODS = [*UTC_PERIODS, TimeZonePeriod(start_time=parse_time("10:00"), zone="Asia/Kolkata")]


def build_hourly_calculator(periods=UTC_PERIODS, **fields):
    return SlotCalculator.from_timing(Schedule(**{"schedule": "0 * * * *"} | fields), parse_time("08:00"), periods)


@pytest.mark.parametrize(
    ("calculator", "slots"),
    [
        (build_hourly_calculator(), "09:00 10:00 11:00 12:00"),
        (build_hourly_calculator(one_time_launch=True), "09:00"),
        (
            build_hourly_calculator(start_no_earlier_time=parse_time("10:00"), start_no_later_time=parse_time("11:00")),
            "10:00 11:00",
        ),
        (build_hourly_calculator(CHANGED_ZONE_PERIODS), "09:00 10:00 10:30 11:30"),
        (build_hourly_calculator(CHANGED_ZONE_PERIODS, time_zone="UTC"), "09:00 10:00 11:00 12:00"),
        (
            build_hourly_calculator(
                CHANGED_ZONE_PERIODS, one_time_launch=True, start_no_earlier_time=parse_time("10:01")
            ),
            "10:30",
        ),
        (build_hourly_calculator(CHANGED_ZONE_PERIODS, schedule="", run_at=parse_time("11:11")), "11:11"),
        (build_hourly_calculator(schedule="", run_at=parse_time("08:00")), ""),
        (build_hourly_calculator(schedule=""), ""),
    ],
)
def test_iteration_count_latest_and_membership_agree(calculator, slots):
    expected, time_range = [parse_time(slot) for slot in slots.split()], (parse_time("07:00"), parse_time("12:00"))
    assert list(calculator.iterate_slots(*time_range)) == expected
    assert (calculator.count_slots(*time_range), calculator.get_latest_slots(*time_range, 3)) == (
        len(expected),
        expected[-3:],
    )
    assert all(slot in calculator for slot in expected)


@pytest.mark.parametrize(
    ("after", "fields", "expected"),
    [
        ("09:00", {}, ("09:00", "10:00")),
        ("11:00", {}, ("10:00", "10:30")),
        ("11:00", {"missed_range": (parse_time("09:00"), parse_time("10:45"))}, ("10:45", "11:30")),
    ],
    ids=["behind the change", "claimed past it", "never into an outage that was counted"],
)
def test_cursor_applies_time_zone_change_once(after, fields, expected):
    cursor = (
        Cursor(job_id="job", after=MIN_TIMESTAMP, **fields)
        .move_to(parse_time(after), build_hourly_calculator())
        .apply_zone_changes(build_hourly_calculator(CHANGED_ZONE_PERIODS))
    )
    assert (cursor.after, cursor.next_slot) == tuple(map(parse_time, expected))
    assert cursor.apply_zone_changes(build_hourly_calculator(CHANGED_ZONE_PERIODS)) is cursor


@given(
    slot_states=st.lists(st.sampled_from(["unclaimed", "unseen", "taken"]), min_size=8, max_size=8),
    claimed_count=st.integers(0, 8),
    max_missed_runs=st.integers(1, 9),
    catch_up=st.booleans(),
    excluded_hours=st.sets(st.integers(9, 16)),
)
def test_catch_up_plan_matches_enumeration_of_all_slots(
    slot_states, claimed_count, max_missed_runs, catch_up, excluded_hours
):
    hours = [parse_time(f"{hour:02}:00") for hour in range(8, 17)]
    state_by_slot = dict(zip(hours[1:], slot_states, strict=True))
    unstarted_slots = [
        slot
        for slot in state_by_slot
        if state_by_slot[slot] == "unseen" or (state_by_slot[slot] == "unclaimed" and slot > hours[claimed_count])
    ]
    unobserved, observed = (
        [slot for slot in state_by_slot if state_by_slot[slot] == state] for state in ("unseen", "taken")
    )

    schedule = Schedule(run_missed_job=catch_up, max_missed_runs=max_missed_runs)
    windows = [Window(from_=f"{hour:02}:00", to=f"{hour + 1}:00") for hour in excluded_hours]
    exclusions = CalendarExclusions([CalendarSpec(name="closed", windows=windows)], "UTC")
    slots = find_missed_slots(
        build_hourly_calculator(),
        exclusions,
        (hours[claimed_count], hours[-1]),
        unobserved_slots=unobserved,
        claimed_slots=observed,
    )
    plan = plan_catch_ups(schedule, *slots, parse_time("16:30"))
    due, excluded = (
        [slot for slot in unstarted_slots if (slot.hour in excluded_hours) is is_excluded]
        for is_excluded in (False, True)
    )
    missed = due[:-max_missed_runs] if catch_up else due
    assert plan.catch_ups == due[len(missed) :]
    for summary, expected_slots in (plan.missed, missed), (plan.excluded, excluded):
        assert dict(summary or {}) == (
            {"count": len(expected_slots), "first": expected_slots[0], "last": expected_slots[-1]}
            if expected_slots
            else {}
        )
