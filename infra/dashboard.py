"""Builds the CloudWatch dashboard.

CloudFormation takes it as one JSON string, in which it substitutes each `${...}`.
"""

import json
from typing import Any

from chalicelib.aws.dynamodb.schema import INDEX_NAME

MetricRow = list[Any]

_FUNCTIONS = {"tick": "Tick", "call worker": "Worker", "data worker": "DataWorker", "API": "APIHandler"}
_QUEUES = {"calls": "WorkQueue", "data": "DataQueue"}
_ERROR_LOG_QUERY = (
    "SOURCE '${FunctionLogs}' | fields @timestamp, job, run, message"
    ' | filter level in ["ERROR", "WARNING"] | sort @timestamp desc | limit 50'
)


def build_body(alarms: list[str]) -> dict[str, Any]:
    graphs = {
        "Runs": [_build_slotwise_metric(name, "Sum") for name in ("Succeeded", "Failed", "Missed", "Skipped")],
        "Lateness (ms)": [
            _build_slotwise_metric("Lateness", statistic, label=statistic) for statistic in ("p50", "p99", "Maximum")
        ],
        "Backlog": [_build_slotwise_metric("Backlog", "Maximum")],
        "Time between ticks (s)": [_build_slotwise_metric("TickAge", "Maximum")],
        "Oldest message (s)": _build_queue_metrics("ApproximateAgeOfOldestMessage", _QUEUES),
        "Dead letters": _build_queue_metrics("ApproximateNumberOfMessagesVisible", {"messages": "DeadLetters"}),
        "Function errors": _build_function_metrics("Errors", "Sum"),
        "Function throttles": _build_function_metrics("Throttles", "Sum"),
        "Functions running": _build_function_metrics("ConcurrentExecutions", "Maximum"),
        "API requests": [_build_api_metric("Count"), _build_api_metric("4XXError"), _build_api_metric("5XXError")],
        "Table throttles": [
            *_build_table_metrics("WriteThrottleEvents", "writes"),
            *_build_table_metrics("ReadThrottleEvents", "reads"),
        ],
        "Failed alert deliveries": [_build_slotwise_metric("FailedDeliveries", "Sum")],
    }
    region = "${AWS::Region}"
    widgets = [
        _build_widget("alarm", 24, 3, title="Alarms", alarms=[f"${{{name}.Arn}}" for name in alarms]),
        *(
            _build_widget("metric", 8, 6, title=title, metrics=rows, period=60, region=region)
            for title, rows in graphs.items()
        ),
        _build_widget("log", 24, 8, title="Errors and warnings", query=_ERROR_LOG_QUERY, view="table", region=region),
    ]
    table = {"Fn::If": ["OwnTable", {"Ref": "Table"}, {"Ref": "ExistingTable"}]}
    return {"Fn::Sub": [json.dumps({"widgets": widgets}), {"TableName": table}]}


def _build_widget(kind: str, width: int, height: int, **properties: Any) -> dict[str, Any]:
    return {"type": kind, "width": width, "height": height, "properties": properties}


def _build_slotwise_metric(name: str, statistic: str, **style: str) -> MetricRow:
    return ["Slotwise", name, "Stack", "${AWS::StackName}", {"stat": statistic, **style}]


def _build_api_metric(name: str) -> MetricRow:
    return ["AWS/ApiGateway", name, "ApiName", "${AWS::StackName}", {"stat": "Sum"}]


def _build_table_metrics(name: str, label: str) -> list[MetricRow]:
    """Return the metric `name` for the table and for its index.

    The table's metric excludes the index, whose shards are throttled first.
    """
    metric = "AWS/DynamoDB", name, "TableName", "${TableName}"
    return [
        [*metric, {"stat": "Sum", "label": label}],
        [*metric, "GlobalSecondaryIndexName", INDEX_NAME, {"stat": "Sum", "label": f"index {label}"}],
    ]


def _build_queue_metrics(name: str, queues: dict[str, str]) -> list[MetricRow]:
    return [
        ["AWS/SQS", name, "QueueName", f"${{{queue}.QueueName}}", {"stat": "Maximum", "label": label}]
        for label, queue in queues.items()
    ]


def _build_function_metrics(name: str, statistic: str) -> list[MetricRow]:
    return [
        ["AWS/Lambda", name, "FunctionName", f"${{{function}}}", {"stat": statistic, "label": label}]
        for label, function in _FUNCTIONS.items()
    ]
