import asyncio
import json
import logging
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from chalicelib.aws.metrics import EmbeddedMetrics
from chalicelib.engine.execution import worker
from chalicelib.wiring.json_logging import JsonLinesFormatter
from infra.template import load_overlay
from tests.support.harness import TARGET_URL, open_harness
from tests.support.polling import wait_until
from tests.targets.group_builders import build_group


def capture_embedded_metrics(harness):
    lines = []
    harness.replace_ports(metrics=EmbeddedMetrics("prod", harness.clock, lambda line: lines.append(json.loads(line))))
    return lines


def sum_metric(lines, name):
    return sum(line.get(name, 0) for line in lines)


def scrape_metrics(harness):
    response = harness.admin.send_request("GET", "/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    families = text_string_to_metric_families(response.text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def run_mixed_outcomes(harness):
    """Produce a success that starts 40 s late, a failure whose alert is rejected, a skipped slot and a missed slot."""
    harness.admin.post("/webhooks", {"name": "pager", "url": TARGET_URL, "events": ["job.failed"]})
    harness.admin.post("/calendars", {"name": "closed", "dates": ["01-07"]})
    harness.create_job("57 8 * * *", "late")
    harness.create_job("59 8 * * *", "broken")
    harness.create_job("59 8 * * *", "skipped", skipCalendars=["closed"])
    harness.create_job("10 9 * * *", "missed")
    harness.target.enqueue_responses(200, 400, 410)
    harness.run_until("08:57:30", workers=False)
    harness.set_time("08:57:40")
    harness.run_tick()
    harness.run_until("09:00")
    harness.set_time("09:20")
    harness.run_until("09:21")


def test_stack_emits_metrics_used_by_dashboard_and_alarms(sqlite_harness):
    lines = capture_embedded_metrics(sqlite_harness)
    run_mixed_outcomes(sqlite_harness)

    counter_names = "Succeeded", "Failed", "Skipped", "Missed", "Backlog", "FailedDeliveries"
    assert {name: sum_metric(lines, name) for name in counter_names} == dict.fromkeys(counter_names, 1)
    assert [line["Lateness"] for line in lines if "Lateness" in line] == [[40_000], [0]]
    assert max(line.get("TickAge", 0) for line in lines) == 21 * 60

    emitted_metrics = set()
    for line in lines:
        [directive] = line["_aws"]["CloudWatchMetrics"]
        [[dimension]] = directive["Dimensions"]
        assert line.keys() == {"_aws", dimension} | {metric["Name"] for metric in directive["Metrics"]}
        assert line[dimension] == "prod"
        emitted_metrics |= {(directive["Namespace"], metric["Name"], dimension) for metric in directive["Metrics"]}
    resources = load_overlay()["Resources"]
    widgets = json.loads(resources["Dashboard"]["Properties"]["DashboardBody"]["Fn::Sub"][0])["widgets"]
    rows = [row for widget in widgets for row in widget["properties"].get("metrics", [])]
    assert {tuple(row[:3]) for row in rows if row[0] == "Slotwise"} == emitted_metrics
    alarms = [
        resource["Properties"]
        for resource in resources.values()
        if "Slotwise" in resource.get("Properties", {}).values()
    ]
    alarm_metrics = {
        ("Slotwise", alarm["MetricName"], *(alarm_dimension["Name"] for alarm_dimension in alarm["Dimensions"]))
        for alarm in alarms
    }
    assert alarm_metrics
    assert alarm_metrics <= emitted_metrics


def test_skipped_cells_of_failed_group_are_counted(sqlite_harness):
    sqlite_harness.create_job("", "broken")
    sqlite_harness.create_job("", "later")
    sqlite_harness.admin.post("/jobs", {"name": "both", **build_group(["broken"], ["later"])})
    sqlite_harness.target.enqueue_responses(400)
    sqlite_harness.run_job("both")
    assert scrape_metrics(sqlite_harness)["slotwise_runs_ended_total", "SKIPPED"] == 1


def test_idle_stack_emits_only_tick_age(tmp_path, capsys):
    with open_harness("moto", tmp_path) as harness:
        harness.run_until("08:57")
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line["_aws"]["CloudWatchMetrics"][0]["Metrics"] for line in lines] == [
        [{"Name": "TickAge", "Unit": "Seconds"}]
    ] * 2
    assert [line["TickAge"] for line in lines] == [0, 60]


def test_metric_line_has_at_most_100_values(sqlite_harness):
    lines = capture_embedded_metrics(sqlite_harness)
    sqlite_harness.runtime.metrics.record_starts([0.25] * 201)
    assert [line["Lateness"] for line in lines] == [[250] * 100, [250] * 100, [250]]
    assert lines[0]["_aws"]["Timestamp"] == sqlite_harness.clock.now().timestamp() * 1000


def test_prometheus_metrics_count_mixed_outcomes(sqlite_harness):
    assert scrape_metrics(sqlite_harness)["slotwise_runs_ended_total", "FAILED"] == 0
    run_mixed_outcomes(sqlite_harness)
    samples = scrape_metrics(sqlite_harness)

    ended_counts = {key[1]: value for key, value in samples.items() if key[0] == "slotwise_runs_ended_total"}
    assert ended_counts == {"SUCCEEDED": 1, "FAILED": 1, "SKIPPED": 1, "MISSED": 1, "CANCELLED": 0}
    assert samples["slotwise_deliveries_total", "failed"] == 1
    assert [
        samples["slotwise_lateness_seconds_bucket", upper_bound] for upper_bound in ("0.01", "15.0", "60.0", "+Inf")
    ] == [1, 1, 2, 2]
    assert (samples[("slotwise_lateness_seconds_sum",)], samples[("slotwise_lateness_seconds_count",)]) == (40, 2)
    assert (samples[("slotwise_tick_age_seconds",)], samples[("slotwise_backlog_runs",)]) == (40, 0)


def test_repeated_messages_failed_writes_and_retries_count_a_run_once(sqlite_harness):
    harness = sqlite_harness
    harness.create_job("57 8 * * *", retryPolicy={"maxAttempts": 2})
    harness.target.enqueue_responses(500)
    harness.store.fail_writes("SUCCEEDED", failure_count=1)
    harness.run_until("08:58")
    harness.deliver_messages(harness.list_runs()[0]["id"])
    samples = scrape_metrics(harness)
    assert (samples["slotwise_runs_ended_total", "SUCCEEDED"], samples["slotwise_runs_ended_total", "FAILED"]) == (1, 0)
    assert samples[("slotwise_lateness_seconds_count",)] == 1


def test_lateness_includes_start_batch_pacing_delay(sqlite_harness, monkeypatch):
    async def wait_three_seconds():
        await asyncio.sleep(0.2)
        sqlite_harness.set_time("08:57:03")

    monkeypatch.setattr(worker, "_START_BATCH_SIZE", 1)
    monkeypatch.setattr(worker, "_BURST_THRESHOLD", 0)
    monkeypatch.setattr(worker, "create_pacing_future", lambda *_: asyncio.ensure_future(wait_three_seconds()))
    for name in "first", "second":
        sqlite_harness.create_job("57 8 * * *", name)
    sqlite_harness.run_until("08:58")
    assert scrape_metrics(sqlite_harness)[("slotwise_lateness_seconds_sum",)] == 3


METRICS_WRITER_SCRIPT = """
import sys, pathlib
from chalicelib.local.files.metrics import FileMetrics
metrics = FileMetrics(pathlib.Path(sys.argv[1]))
for _ in range(100):
    metrics.record_starts([0.5])
    metrics.get_totals()
metrics.record_starts([0.5])
"""


def test_counters_aggregate_across_processes_and_persist(sqlite_harness, tmp_path):
    processes = [
        subprocess.Popen([sys.executable, "-c", METRICS_WRITER_SCRIPT, tmp_path / "data/metrics.json"])
        for _ in range(2)
    ]
    counts = []

    def poll_processes():
        have_exited = all(process.poll() is not None for process in processes)
        counts.append(scrape_metrics(sqlite_harness)[("slotwise_lateness_seconds_count",)])
        return have_exited

    wait_until(poll_processes)
    assert counts == sorted(counts)
    assert counts[-1] == 202


@pytest.mark.parametrize("content", ["", "[]", '{"backlog": null}'])
def test_corrupt_metrics_file_resets_counters(sqlite_harness, tmp_path, content):
    (tmp_path / "data/metrics.json").write_text(content)
    sqlite_harness.create_job()
    sqlite_harness.run_job()
    assert scrape_metrics(sqlite_harness)["slotwise_runs_ended_total", "SUCCEEDED"] == 1


def test_metrics_endpoint_on_aws_refers_to_cloudwatch(sqlite_harness):
    capture_embedded_metrics(sqlite_harness)
    assert "CloudWatch" in sqlite_harness.admin.get("/metrics", status=404)["detail"]


def test_ended_run_is_logged_with_job_and_run_ids(sqlite_harness, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("chalicelib"), "propagate", True)
    caplog.set_level(logging.INFO, "chalicelib")
    jobs = [sqlite_harness.create_job("57 8 * * *", name)["id"] for name in "ab"]
    sqlite_harness.target.enqueue_responses(400, 400)
    sqlite_harness.run_until("08:58")
    lines = [json.loads(line) for record in caplog.records for line in JsonLinesFormatter().format(record).splitlines()]
    assert sorted((line["job"], line["run"], line["state"], line["reason"]) for line in lines) == [
        (job, f"{job}-20300107T085700Z", "FAILED", sqlite_harness.get_history("a")[0][2]) for job in sorted(jobs)
    ]
