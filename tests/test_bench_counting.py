import json
from types import SimpleNamespace

import pytest

from bench.aws import pricing
from bench.aws.pricing import READ_UNITS, WRITE_UNITS
from bench.aws.usage_meter import meter_usage
from bench.harness.datasets import SEED_TIME, SLOT
from bench.harness.http_sink import RecordingProtocol
from bench.harness.statistics import CallArrival, compute_arrival_metrics, summarize_rounds
from bench.harness.workload import build_workload
from bench.report import BenchReport, BenchTarget, Section
from bench.suites import aws_cost
from chalicelib.aws import clients
from chalicelib.aws.dynamodb.store import DynamoStore
from chalicelib.domain.schedules.time_zones import load_zone
from chalicelib.ports.store import Delete, IndexKey, Item, Key, KeyRange, Put, VersionCheck, WriteOutcome
from tests.support.aws_mock import open_aws_mock
from tests.support.harness import format_time


def build_item(size, sort_key=None):
    keys = {"p": {"S": "a"}, "s": {"S": "b"}} | ({"l": {"S": "c"}, "o": {"S": sort_key}} if sort_key else {})
    return keys | {"b": {"S": "x" * (size - 2 * len(keys) - 1)}}


def build_put(name, version, *, expected_version=None, body="{}", sort_key=None):
    index_key = IndexKey("lane", sort_key) if sort_key else None
    return Put(item=Item(Key("shelf", name), version, 1, body), expected_version=expected_version, index_key=index_key)


@pytest.fixture
def metered_store():
    with meter_usage() as meter, open_aws_mock() as aws:
        meter.pop_usage()
        yield SimpleNamespace(take=meter.pop_usage, aws=aws, store=DynamoStore(aws.table, 1))


@pytest.mark.parametrize(("minutes", "expected_units"), [(5, 9), (1, 7)])
def test_plain_run_costs_nine_write_units_or_seven_with_fixed_cursor_index_key(minutes, expected_units):
    run, idle_tick = aws_cost.measure_usage(job_count=1, interval_minutes=minutes)
    assert run[WRITE_UNITS] == aws_cost.MAX_WRITE_UNITS[minutes] == expected_units
    assert "TransactWriteItems" not in run
    assert idle_tick[WRITE_UNITS] == 1


def test_item_size_sums_attribute_name_and_value_bytes():
    assert pricing.get_item_size({"name": {"S": "é"}, "n": {"N": "1234500"}}) == (4 + 2) + (1 + 3 + 1)


@pytest.mark.parametrize(
    ("old", "new", "options", "expected_units"),
    [
        pytest.param({}, build_item(1024), {}, 1, id="a full kilobyte"),
        pytest.param({}, build_item(1025), {}, 2, id="a byte more"),
        pytest.param(build_item(3000), build_item(100), {}, 3, id="the old item is larger"),
        pytest.param({}, build_item(100, "1"), {}, 2, id="enters the index"),
        pytest.param(build_item(100, "1"), build_item(200, "1"), {}, 1, id="stays in the index"),
        pytest.param(build_item(100, "1"), build_item(100, "2"), {}, 3, id="moves in the index"),
        pytest.param(build_item(100, "1"), build_item(100), {}, 2, id="leaves the index"),
        pytest.param(build_item(2000, "1"), {}, {}, 3, id="deleted"),
        pytest.param(build_item(2000, "1"), build_item(100, "2"), {"applied": False}, 2, id="failed condition"),
        pytest.param({}, build_item(1025, "1"), {"transactional": True}, 5, id="in a transaction"),
    ],
)
def test_write_units(old, new, options, expected_units):
    assert pricing.count_write_units(old, new, **options) == expected_units


def test_meter_bills_writes_by_previously_stored_item(metered_store):
    def measure_write_units(*writes, outcome=WriteOutcome.COMMITTED):
        assert metered_store.store.write([writes]) == [outcome]
        return metered_store.take()[WRITE_UNITS]

    assert measure_write_units(build_put("a", "1", body="x" * 1500, sort_key="1")) == 2 + 1
    assert (
        measure_write_units(build_put("a", "2", expected_version="stale", sort_key="2"), outcome=WriteOutcome.CONFLICT)
        == 2
    )
    assert measure_write_units(build_put("a", "2", expected_version="1", sort_key="2")) == 2 + 2
    assert measure_write_units(build_put("b", "1"), VersionCheck(Key("shelf", "a"), "2")) == 2 + 2
    assert measure_write_units(Delete(Key("shelf", "a"), "2")) == 1 + 1


def test_meter_bills_resent_request_but_not_throttled_request(metered_store):
    metered_store.aws.reject_requests("PutItem", "ThrottlingException")
    metered_store.aws.drop_response("PutItem")
    assert metered_store.store.write([[build_put("a", "1", sort_key="1")]]) == [WriteOutcome.COMMITTED]
    assert metered_store.take() == {"PutItem": 2, WRITE_UNITS: 2 + 1}


def test_reads_are_rounded_by_key_and_queries_by_page(metered_store):
    metered_store.store.write(
        [[build_put(name, "1", body="x" * size, sort_key="1")] for name, size in [("a", 4500), ("b", 100)]]
    )
    metered_store.store.read([Key("shelf", name) for name in ("a", "b", "missing")])
    assert metered_store.take()[READ_UNITS] == 2 + 1 + 1
    metered_store.store.query(["shelf", "empty"], KeyRange("", "z"))
    assert metered_store.take()[READ_UNITS] == 2 + 1
    metered_store.store.query_index(["lane"], KeyRange("", "z"))
    assert metered_store.take()[READ_UNITS] == 0.5


def test_meter_raises_for_unpriced_operation(metered_store):
    clients.get_dynamodb().client.scan(TableName=metered_store.aws.table)
    with pytest.raises(ValueError, match="no rule for Scan"):
        metered_store.take()


def test_lost_duplicate_and_early_calls_are_counted_separately():
    arrivals = [
        CallArrival(0, 19, True),
        CallArrival(0, 10.5, True),
        CallArrival(1, 9.75, False),
        CallArrival(2, 12, True),
    ]
    assert compute_arrival_metrics(arrivals, [10] * 4) == {
        "p50 ms": 500,
        "p99 ms": 2000,
        "max ms": 2000,
        "lost": 1,
        "doubled": 1,
        "early": 1,
        "signed": 2,
    }


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_http_sink_counts_each_call_once_for_any_chunk_size(chunk_size):
    calls, responses = [], []
    recorder = RecordingProtocol(calls, [])
    recorder.connection_made(SimpleNamespace(write=responses.append))
    stream = b"POST /1 HTTP/1.1\r\nContent-Length: 4\r\n\r\n\r\n\r\nPOST /2 HTTP/1.1\r\n\r\n"
    for start in range(0, len(stream), chunk_size):
        recorder.data_received(stream[start : start + chunk_size])
    assert [head[:7] for _, head in calls] == [b"POST /1", b"POST /2"]
    assert len(responses) == 2


@pytest.mark.parametrize("is_binding", [True, False])
def test_only_missed_binding_target_fails_report(is_binding, capsys):
    report = BenchReport(sections=[Section("part", {}, [BenchTarget("ratio", 0.51, "at most", 0.5, is_binding)], "")])
    report.print_text()
    assert "MISSED ratio: 0.51" in capsys.readouterr().out
    assert json.loads(report.to_json())["passed"] is not is_binding


def test_failing_job_counts_as_lost_but_not_as_late():
    metrics = compute_arrival_metrics(
        [CallArrival(0, 11, True), CallArrival(1, 50, True)], [10] * 3, failing_jobs={1, 2}
    )
    assert (metrics["max ms"], metrics["lost"]) == (1000, 1)


def test_distinct_schedules_share_their_first_slot(sqlite_harness):
    jobs = build_workload(10_000, ["https://target.example"], ["schedules"])
    schedules = [(job.build_cron(SLOT.timestamp(), load_zone), job.zone) for job in jobs]
    assert len(set(schedules)) == len(jobs)
    for schedule, name in schedules[::97]:
        preview = sqlite_harness.admin.post(
            "/preview", {"schedule": schedule, "timeZone": name, "after": format_time(SEED_TIME)}
        )
        assert preview["next"][0] == format_time(SLOT)


def test_round_summary_reports_median_and_all_errors():
    rounds = [
        {"p99 ms": latency_ms, "lost": lost_count, "signed": 10 - lost_count}
        for latency_ms, lost_count in [(900, 0), (700, 2), (750, 0)]
    ]
    assert summarize_rounds(rounds) == {
        "p99 ms": 750,
        "p99 ms, best round": 700,
        "p99 ms, worst round": 900,
        "lost": 2,
        "signed": 8,
    }
