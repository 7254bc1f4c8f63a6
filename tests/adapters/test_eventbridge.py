from chalicelib.aws.eventbridge import read_schedules
from tests.support.aws_mock import build_json_response


def test_schedule_or_rule_deleted_after_listing_is_skipped(aws):
    names = "gone", "kept"
    schedules = [{"Name": name, "GroupName": "default"} for name in names]
    rules = [{"Name": name, "ScheduleExpression": "rate(1 hour)"} for name in names]
    aws.intercept_requests("GET /schedules", lambda *_: build_json_response({"Schedules": schedules}))
    aws.reject_requests("GET /schedules/gone", "ResourceNotFoundException")
    aws.intercept_requests("GET /schedules/kept", lambda *_: build_json_response(schedules[1]))
    aws.intercept_requests("ListRules", lambda *_: build_json_response({"Rules": rules}))
    aws.reject_requests("ListTargetsByRule", "ResourceNotFoundException")
    aws.intercept_requests("ListTargetsByRule", lambda *_: build_json_response({"Targets": []}))
    assert list(read_schedules(None, "")) == [("schedules", schedules[1]), ("rules", rules[1] | {"Targets": []})]
