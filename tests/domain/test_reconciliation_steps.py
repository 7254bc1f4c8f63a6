"""Tables for the steps that plan the reconciliation of a job's missed slots."""

from datetime import timedelta

import pytest

from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import MissedSlots, Run
from chalicelib.domain.runs.start_rules import DiscardRun, SkipRun
from chalicelib.domain.schedules.calendar_exclusions import CalendarExclusions
from chalicelib.domain.schedules.cursor import Cursor
from chalicelib.domain.schedules.missed_slots import CatchUpPlan
from chalicelib.domain.security.users import SYSTEM_ACTOR
from chalicelib.engine.recovery import missed_slots
from chalicelib.engine.scheduling.schedule_state import ScheduleState
from chalicelib.store.record_mapping import build_delete, build_put
from tests.support.harness import TARGET_URL, parse_time

NOW = parse_time("10:00")
REASON = ReasonCode.PAUSED.create_reason("Paused.")


def build_job(**fields):
    return Job.model_construct(
        id="0" * 16,
        revision=2,
        jitter_seed=f"{600:x}",  # The delay is 10 minutes for any longer `jitter`.
        definition=Definition(name="job", schedule="*/2 * * * *", http_target={"url": TARGET_URL}, **fields),
        author=SYSTEM_ACTOR,
        schedule_effective_time=parse_time("08:00"),
    )


JOB = build_job()


def parse_range(times):
    return times and tuple(map(parse_time, times))


def build_state(cursor_time, missed_range=None, job=JOB):
    cursor = Cursor(job_id=job.id, after=parse_time(cursor_time), missed_range=parse_range(missed_range))
    return ScheduleState(job, job.build_slot_calculator(InstallationSettings()), cursor, has_zone_changed=False)


def build_claim(slot, **changes):
    return Run.from_slot(JOB, parse_time(slot)).copy_with(version=f"claim-{slot}", **changes)


def build_missed_slots(first, last):
    return MissedSlots(count=2, first=parse_time(first), last=parse_time(last))


def format_slots(slots):
    return [f"{slot:%H:%M}" for slot in slots]


@pytest.mark.parametrize(
    ("run", "is_renewed"),
    [
        pytest.param(build_claim("09:02", job_revision=1), True, id="outdated"),
        pytest.param(build_claim("09:02"), False, id="current-revision"),
        pytest.param(build_claim("09:00", job_revision=1), False, id="at-cursor"),
        pytest.param(build_claim("09:03", job_revision=1), False, id="no-longer-a-slot"),
    ],
)
def test_only_outdated_claim_of_valid_slot_after_cursor_is_renewed(run, is_renewed):
    expected = {run.id: run.copy_with(job_revision=2)} if is_renewed else {}
    assert missed_slots._renew_outdated_claims(build_state("09:00"), [run]) == expected


@pytest.mark.parametrize(
    ("run", "missed_range", "is_claimed", "is_counted"),
    [
        pytest.param(build_claim("09:56"), None, True, False, id="missed"),
        pytest.param(build_claim("09:56"), ("09:50", "09:56"), True, True, id="missed-and-counted"),
        pytest.param(build_claim("09:58"), None, False, False, id="late"),
        pytest.param(build_claim("09:58"), ("09:50", "09:58"), True, True, id="late-and-counted"),
        pytest.param(build_claim("10:00"), ("09:50", "10:00"), False, False, id="on-time"),
        pytest.param(build_claim("09:56", last_resend_time=NOW), ("09:50", "09:56"), False, False, id="observed"),
    ],
)
def test_runs_are_grouped_by_lateness_and_latest_outage(run, missed_range, is_claimed, is_counted):
    groups = missed_slots._group_runs([run], build_state("09:00", missed_range).cursor, NOW)
    assert (groups.claimed_runs, groups.other_runs) == (([run], []) if is_claimed else ([], [run]))
    assert groups.counted_ids == ({run.id} if is_counted else set())


def test_summary_run_of_earlier_outage_counts_claim():
    summary_run = build_claim("09:00").record_missed_slots(build_missed_slots("09:00", "09:02"), REASON, NOW)
    runs = [summary_run, build_claim("09:02"), build_claim("09:04")]
    assert missed_slots._group_runs(runs, build_state("09:04").cursor, NOW) == (runs[1:], {runs[1].id}, [summary_run])


# The cursor is at 09:50, so the slots at 09:52, 09:54 and 09:56 are missed and have no claim.
@pytest.mark.parametrize(
    ("fields", "claim_count", "expected"),
    [
        pytest.param({}, 0, (1, "09:56:59", "10:00:00", False), id="no-claims"),
        pytest.param({"jitter": timedelta(hours=1)}, 0, (1, "09:46:59", "09:50:00", False), id="jitter"),
        pytest.param({"max_missed_runs": 10}, 15, (10, "09:56:59", "10:00:00", False), id="claims-fit"),
        pytest.param({"max_missed_runs": 10}, 16, (6, "09:28:00", "09:28:00", True), id="allowance-reduced"),
        pytest.param({"max_missed_runs": 2}, 16, (0, "09:28:00", "09:28:00", True), id="allowance-exhausted"),
    ],
)
def test_scope_is_limited_to_one_transaction(fields, claim_count, expected):
    runs = [build_claim(f"09:{2 * index:02}") for index in range(claim_count)]
    state = build_state("09:50", job=build_job(**fields))
    scope = missed_slots._select_scope(state, runs, CalendarExclusions([], "UTC"), NOW)
    assert scope.claimed_runs == runs[:15]
    bounds = f"{scope.missed_through:%T}", f"{scope.late_through:%T}"
    assert (scope.schedule.max_missed_runs, *bounds, scope.is_partial) == expected


@pytest.mark.parametrize(
    ("blocker", "is_counted", "expected"),
    [
        (None, False, "unobserved"),
        (None, True, "deleted"),
        (DiscardRun(), False, "deleted"),
        (SkipRun(REASON), False, "skipped"),
        (SkipRun(REASON), True, "deleted"),
    ],
)
def test_claimed_run_is_deleted_skipped_or_left_unobserved(blocker, is_counted, expected):
    run = build_claim("09:00")
    result = missed_slots._screen_claimed_runs([(run, blocker)], {run.id} if is_counted else set(), NOW)
    assert result.unit.writes == ([build_delete(run)] if expected == "deleted" else [])
    assert result.ended_runs == ([run.mark_skipped(REASON, NOW)] if expected == "skipped" else [])
    assert result.unobserved_runs == ({run.scheduled_time: run} if expected == "unobserved" else {})


@pytest.mark.parametrize(
    ("catch_ups", "missed", "excluded", "expected_summaries", "expected_remaining"),
    [
        pytest.param(["09:02", "09:04"], None, None, [], ["09:00"], id="catch-ups"),
        pytest.param([], ("09:00", "09:02"), None, [("MISSED", "claim-09:00")], ["09:02"], id="missed"),
        pytest.param([], None, ("09:02", "09:04"), [("SKIPPED", "claim-09:02")], ["09:00"], id="excluded"),
        pytest.param(
            ["09:08"],
            ("09:00", "09:02"),
            ("09:04", "09:06"),
            [("MISSED", "claim-09:00"), ("SKIPPED", None)],
            ["09:02"],
            id="all",
        ),
    ],
)
def test_outage_runs_replace_claims_of_their_slots(catch_ups, missed, excluded, expected_summaries, expected_remaining):
    claims = {parse_time(slot): build_claim(slot) for slot in ("09:00", "09:02")}
    summaries = (slots and build_missed_slots(*slots) for slots in (missed, excluded))
    plan = CatchUpPlan([parse_time(slot) for slot in catch_ups], *summaries)
    result = missed_slots._build_outage_runs(JOB, plan, claims, NOW)
    runs = [claims.get(slot, Run.from_slot(JOB, slot)).to_catch_up(NOW) for slot in plan.catch_ups]
    assert [(write.key, write.expected_version) for write in result.unit.writes] == [
        (build_put(run).key, run.version) for run in runs
    ]
    assert [message.id for message in result.unit.messages] == [run.id for run in runs[:1]]
    assert [(run.state, run.version) for run in result.ended_runs] == expected_summaries
    assert format_slots(result.unobserved_runs) == expected_remaining


@pytest.mark.parametrize(
    ("run", "is_marked"),
    [
        pytest.param(build_claim("09:00").start_attempt(JOB, NOW, lease=parse_time("10:01")), True, id="started"),
        pytest.param(build_claim("09:00"), False, id="queued"),
        pytest.param(build_claim("09:00").mark_skipped(REASON, NOW), False, id="ended"),
    ],
)
def test_only_start_that_can_be_rolled_back_is_marked(run, is_marked):
    assert missed_slots._mark_started_runs([run], NOW) == ([run.copy_with(last_resend_time=NOW)] if is_marked else [])


@pytest.mark.parametrize(
    ("runs", "late_slots", "expected_slots"),
    [
        pytest.param([], ["10:00"], ["10:00"], id="unclaimed-after-cursor"),
        pytest.param([], ["09:58"], [], id="unclaimed-at-cursor"),
        pytest.param([build_claim("09:58")], [], ["09:58"], id="possibly-missed-claim"),
        pytest.param([build_claim("10:00")], [], [], id="claim-on-time"),
        pytest.param([build_claim("10:00").mark_skipped(REASON, NOW)], ["10:00"], [], id="ended"),
    ],
)
def test_late_slots_are_written_and_resent(runs, late_slots, expected_slots):
    unit = missed_slots._mark_late_slots(build_state("09:58"), runs, map(parse_time, late_slots), NOW)
    expected_runs = [build_claim(slot) for slot in expected_slots]
    assert [message.id for message in unit.messages] == [run.id for run in expected_runs]
    assert [write.key for write in unit.writes] == [build_put(run).key for run in expected_runs]


@pytest.mark.parametrize(
    ("through", "missed_range", "expected_times", "expected_range"),
    [
        pytest.param("10:00", ("09:32", "09:56"), ["10:00", "10:02"], ("09:32", "09:56"), id="new-outage"),
        pytest.param("10:00", None, ["10:00", "10:02"], ("08:10", "08:20"), id="no-missed-slots"),
        pytest.param("09:00", None, ["09:30", "09:32"], ("08:10", "08:20"), id="never-backwards"),
    ],
)
def test_cursor_advances_and_records_latest_outage(through, missed_range, expected_times, expected_range):
    state = build_state("09:30", ("08:10", "08:20"))
    cursor = missed_slots._advance_cursor(state, parse_time(through), parse_range(missed_range))
    assert format_slots([cursor.after, cursor.next_slot]) == expected_times
    assert cursor.missed_range == parse_range(expected_range)
