import re
from collections import Counter
from dataclasses import replace

from bench.aws.pricing import LAMBDA_REQUESTS, PRICES, READ_UNITS, SQS_REQUESTS, WRITE_UNITS
from chalicelib.aws.dynamodb.store import DynamoStore
from chalicelib.store.repository import Repository
from infra.template import ROOT, load_overlay
from tests.infra.resolved_template import ResolvedTemplate
from tests.support.harness import open_harness

STACK = ResolvedTemplate(load_overlay())
MANUAL, RUNBOOK = ((ROOT / "docs" / name).read_text() for name in ("aws.md", "runbook.md"))
ALARMS = STACK.get_resources("AWS::CloudWatch::Alarm").values()


def parse_table(page, heading):
    section = page.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line[:2] == "| "][1:]


def test_every_option_is_documented_with_default():
    documented = {
        name.strip("`"): default
        for names, defaults, _ in parse_table(MANUAL, "Options")
        for name, default in zip(names.split(", "), [*defaults.split(", "), ""], strict=False)
    }
    declared = STACK.template["Parameters"]
    assert documented == {name: str(parameter.get("Default", "made for you")) for name, parameter in declared.items()}


def test_every_alarm_is_in_runbook():
    assert {f"slotwise-{row[0].strip('`')}" for row in parse_table(RUNBOOK, "Alarms")} == {
        alarm["AlarmName"] for alarm in ALARMS
    }


def test_documented_outputs_exist():
    documented_outputs = set(re.findall(r"outputs? `(\w+)`", MANUAL + RUNBOOK))
    assert "AlarmTopic" in documented_outputs
    assert documented_outputs <= STACK.template["Outputs"].keys()


def test_documented_idle_cost_matches_template_and_is_under_five_dollars(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOTWISE_API_URL", "https://slotwise.example")
    with open_harness("moto", tmp_path) as harness:
        aws = harness.backend.aws
        harness.runtime = replace(
            harness.runtime, repository=Repository(DynamoStore(aws.table, int(STACK.resolve_ref("Shards"))))
        )
        aws.requests.clear()
        harness.run_tick()
    request_counts = Counter(request.operation for request in aws.requests)
    assert request_counts.keys() == {"Query", "BatchGetItem", "PutItem"}
    million_minutes = 30 * 24 * 60 / 1e6  # Millions of minutes in a month.
    read_units = request_counts["Query"] / 2 + request_counts["BatchGetItem"]
    costs = {
        "Dashboard": 3.00 * len(STACK.get_resources("AWS::CloudWatch::Dashboard")),
        "Alarms": 0.10 * len([alarm["MetricName"] for alarm in ALARMS]),
        "Metrics": 0.30,
        "SQS": million_minutes * (2 + 5) * 3 * PRICES[SQS_REQUESTS],
        "DynamoDB": million_minutes
        * (read_units * PRICES[READ_UNITS] + request_counts["PutItem"] * PRICES[WRITE_UNITS]),
        "Lambda": million_minutes * (PRICES[LAMBDA_REQUESTS] + 0.2 * STACK["Tick"]["MemorySize"] / 1024 * 13.33),
        "Logs": million_minutes * 600 / 1000 * 0.50,
    }
    costs["Total"] = sum(round(dollars, 2) for dollars in costs.values())
    assert {row[0]: row[2] for row in parse_table(MANUAL, "The idle bill")} == {
        item: f"{dollars:.2f}" for item, dollars in costs.items()
    }
    assert costs["Total"] < 5
