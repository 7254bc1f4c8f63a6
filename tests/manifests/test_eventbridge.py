import json

import pytest

from tests.manifests.api_actions import apply_manifest

QUEUE_ARN = "arn:aws:sqs:eu-west-1:123456789012:orders"
ROLE_ARN = "arn:aws:iam::123456789012:role/scheduler"


def convert_schedule(harness, expression="rate(1 minute)", target=None, **fields):
    schedule = {
        "Name": "job",
        "ScheduleExpression": expression,
        "Target": {"Arn": QUEUE_ARN} | (target or {}),
        **fields,
    }
    return harness.admin.post("/import/eventbridge", {"connection": "aws", "schedules": [schedule]})


def test_schedule_expressions_are_translated_to_cron(sqlite_harness):
    for expression, schedule in {
        "cron(0 18 ? * 2-6 *)": "0 18 * * MON-FRI",
        "cron(0 8 ? * 1,7 *)": "0 8 * * SUN,SAT",
        "cron(0 1 ? * FRI-MON *)": "0 1 * * SUN-MON,FRI-SAT",
        "cron(0 9 ? * 3#2 *)": "0 9 * * TUE#2",
        "cron(0/15 * * * ? *)": "*/15 * * * *",
        "cron(1/10 8-17 1/2 JAN,FEB ? *)": "1-59/10 8-17 */2 1-2 *",
        "cron(0/30 20-2 ? * MON-FRI *)": "0,30 0-2,20-23 * * MON-FRI",
        "cron(0 5 L * ? *)": "0 5 L * *",
        "rate(5 minutes)": "2-59/5 * * * *",
        "rate(60 minutes)": "7 * * * *",
        "rate(6 hours)": "7 3-23/6 * * *",
        "rate(1 day)": "7 9 * * *",
        "rate(7 days)": "7 9 * * 2",
    }.items():
        assert (
            convert_schedule(sqlite_harness, expression, StartDate="2030-01-01T10:07:00+01:00")["jobs"][0]["schedule"]
            == schedule
        )


def test_unsupported_schedules_are_skipped_with_reason(sqlite_harness):
    for expression, reason in {
        "cron(15 10 ? * 6L *)": "last such weekday",
        "cron(0 9 3W * ? *)": "nearest working day",
        "cron(0 9 * * ? 2031,2033)": "gaps",
        "cron(0 9 * * ? 2020)": "never run again",
        "cron(0 9 * * *)": "six",
        "cron(0 9 30 2 ? *)": "never comes",
        "rate(7 minutes)": "does not divide",
        "rate(2 days)": "does not divide",
        "at(2020-01-01T00:00:00)": "never run again",
    }.items():
        result = convert_schedule(sqlite_harness, expression)
        assert result["jobs"] == []
        assert reason in result["skipped"][0]["reason"]
    assert (
        "not a call"
        in convert_schedule(sqlite_harness, target={"Arn": "arn:aws:logs:eu-west-1:1:x"})["skipped"][0]["reason"]
    )
    assert convert_schedule(sqlite_harness, target={"Arn": 3, "Input": []}, StartDate=1e99)["skipped"]


def test_years_and_one_time_schedules_use_schedule_time_zone(sqlite_harness):
    zone = {"ScheduleExpressionTimezone": "Europe/Berlin"}
    job = convert_schedule(sqlite_harness, "cron(0 9 * * ? 2031-2032)", StartDate="2030-06-01T00:00:00Z", **zone)[
        "jobs"
    ][0]
    assert (job["startNoEarlierTime"], job["startNoLaterTime"]) == ("2030-12-31T23:00:00Z", "2032-12-31T22:59:59Z")
    assert (
        convert_schedule(sqlite_harness, "at(2030-07-01T09:00:00)", **zone)["jobs"][0]["runAt"]
        == "2030-07-01T07:00:00Z"
    )


def test_rate_starting_mid_minute_keeps_first_run(sqlite_harness):
    job = convert_schedule(sqlite_harness, "rate(1 day)", StartDate="2031-03-01T10:00:30Z")["jobs"][0]
    assert (job["schedule"], job["startNoEarlierTime"]) == ("0 10 * * *", "2031-03-01T10:00:00Z")


def test_skipped_entry_has_derived_job_name(sqlite_harness):
    [skipped] = convert_schedule(sqlite_harness, GroupName="shop", ScheduleExpressionTimezone="CET")["skipped"]
    assert (skipped["name"], "try 'Europe/Berlin' there" in skipped["reason"]) == ("shop.job", True)
    rule = {"Name": "rule", "Targets": [{"Id": "a", "InputPath": "$"}, {"Id": "b", "InputPath": "$"}, 3]}
    result = sqlite_harness.admin.post("/import/eventbridge", {"connection": "aws", "rules": [rule]})
    assert [entry["name"] for entry in result["skipped"]] == ["rule.a", "rule.b", "rule"]


@pytest.mark.parametrize(
    ("retry_count", "max_age_seconds", "expected_attempts"),
    [(0, 86400, 1), (3, 86400, 4), (185, 86400, 32), (9, 60, 3)],
)
def test_attempts_are_limited_by_retry_count_and_event_age(
    sqlite_harness, retry_count, max_age_seconds, expected_attempts
):
    policy = {"MaximumRetryAttempts": retry_count, "MaximumEventAgeInSeconds": max_age_seconds}
    assert convert_schedule(sqlite_harness, target={"RetryPolicy": policy})["jobs"][0]["retryPolicy"] == {
        "maxAttempts": expected_attempts
    }


def test_each_target_type_converts_to_valid_sdk_call(sqlite_harness):
    region_and_account = "eu-west-1:123456789012"
    network = {"awsvpcConfiguration": {"Subnets": ["subnet-1"], "AssignPublicIp": "ENABLED"}}
    for arn, target_fields, action in [
        (f"lambda:{region_and_account}:function:tidy", {}, "Invoke"),
        (f"sns:{region_and_account}:news", {}, "Publish"),
        (f"states:{region_and_account}:stateMachine:load", {}, "StartExecution"),
        (
            f"events:{region_and_account}:event-bus/default",
            {"EventBridgeParameters": {"Source": "a", "DetailType": "b"}},
            "PutEvents",
        ),
        (f"kinesis:{region_and_account}:stream/clicks", {"KinesisParameters": {"PartitionKey": "a"}}, "PutRecord"),
        (f"firehose:{region_and_account}:deliverystream/clicks", {}, "PutRecord"),
        (f"codebuild:{region_and_account}:project/site", {}, "StartBuild"),
        (f"codepipeline:{region_and_account}:site", {}, "StartPipelineExecution"),
        (
            f"ecs:{region_and_account}:cluster/a",
            {"EcsParameters": {"TaskDefinitionArn": "t", "NetworkConfiguration": network}},
            "RunTask",
        ),
        ("scheduler:::aws-sdk:ec2:stopInstances", {"Input": '{"InstanceIds": ["i-1"]}'}, "stopInstances"),
        ("scheduler:::aws-sdk:rds:stopDBInstance", {"Input": '{"DbInstanceIdentifier": "a"}'}, "stopDBInstance"),
        ("scheduler:::aws-sdk:sfn:startExecution", {"Input": '{"StateMachineArn": "arn"}'}, "startExecution"),
    ]:
        result = convert_schedule(sqlite_harness, target={"Arn": f"arn:aws:{arn}", **target_fields})
        assert result["skipped"] == []
        assert result["jobs"][0]["awsTarget"]["action"] == action


def test_schedules_and_rules_are_read_from_aws_and_imported_paused(sqlite_harness):
    import boto3
    from moto import mock_aws

    from chalicelib.wiring.eventbridge import read_schedules

    with mock_aws():
        scheduler, events = (
            boto3.Session().client(service, region_name="eu-west-1") for service in ("scheduler", "events")
        )
        scheduler.create_schedule_group(Name="shop")
        scheduler.create_schedule(
            Name="orders",
            GroupName="shop",
            ScheduleExpression="cron(0 9 ? * 2 *)",
            FlexibleTimeWindow={"Mode": "FLEXIBLE", "MaximumWindowInMinutes": 15},
            Target={"Arn": QUEUE_ARN, "RoleArn": ROLE_ARN, "Input": "at <aws.scheduler.scheduled-time>"},
        )
        events.put_rule(Name="hourly", ScheduleExpression="rate(1 hour)")
        events.put_targets(
            Rule="hourly", Targets=[{"Id": "a", "Arn": QUEUE_ARN}, {"Id": "b", "Arn": QUEUE_ARN, "Input": "1"}]
        )
        events.put_rule(Name="on-event", EventPattern='{"source": ["shop"]}')
        sources = json.loads(json.dumps(list(read_schedules("eu-west-1", "")), default=str))

    sources_by_kind = {
        kind: [source for source_kind, source in sources if source_kind == kind] for kind in ("schedules", "rules")
    }
    result = sqlite_harness.admin.post("/import/eventbridge", {"connection": "aws", **sources_by_kind})
    apply_manifest(
        sqlite_harness.admin,
        {"connections": [{"name": "aws", "kind": "aws", "roleArn": ROLE_ARN}], "jobs": result["jobs"]},
    )

    jobs = {job["name"]: job for job in sqlite_harness.admin.list_all("/jobs", state="PAUSED")}
    assert list(jobs) == ["hourly.a", "hourly.b", "shop.orders"]
    assert (jobs["shop.orders"]["schedule"], jobs["shop.orders"]["jitter"]) == ("0 9 * * MON", "15m")
    assert jobs["shop.orders"]["awsTarget"]["parameters"] == {
        "QueueUrl": "https://sqs.eu-west-1.amazonaws.com/123456789012/orders",
        "MessageBody": "at {{slotwise.scheduledTime}}",
    }
    assert json.loads(jobs["hourly.a"]["awsTarget"]["parameters"]["MessageBody"])["detail-type"] == "Scheduled Event"


def test_one_time_schedule_catches_up_after_an_outage(sqlite_harness):
    sqlite_harness.admin.post("/connections", {"name": "aws", "kind": "aws", "roleArn": ROLE_ARN})
    for expression, expected in {"at(2030-07-01T09:00:00)": True, "rate(1 hour)": False}.items():
        apply_manifest(
            sqlite_harness.admin,
            convert_schedule(sqlite_harness, expression, Name=expression[:2])["jobs"],
            createOnly=True,
        )
        assert sqlite_harness.get_job(expression[:2])["runMissedJob"] is expected
