"""Computes the bill for a month without jobs, from the template's resources and the usage of simulated ticks."""

from collections.abc import Mapping

from bench.aws.pricing import GB_SECONDS, LAMBDA_REQUESTS, LOG_BYTES, PRICES, READ_UNITS, SQS_REQUESTS, WRITE_UNITS
from bench.aws.simulation.quotas import TEMPLATE
from bench.report import Measurements

_MINUTES_PER_MONTH = 30 * 24 * 60
_MONTHLY_RESOURCE_PRICES = {"AWS::CloudWatch::Dashboard": 3.00, "AWS::CloudWatch::Alarm": 0.10}
_MONTHLY_METRIC_PRICE = 0.30
_POLLS_PER_MINUTE = 3  # A long poll lasts 20 s.


def compute_monthly_bill(tick_usage: Mapping[str, float], metric_count: int) -> Measurements:
    resources = TEMPLATE["Resources"].values()
    resource_types = [resource.get("Type") for resource in resources]
    event_sources = [
        event["Properties"]
        for resource in resources
        for event in resource.get("Properties", {}).get("Events", {}).values()
    ]
    # Lambda keeps 5 pollers on an idle queue, or 2 if `MaximumConcurrency` is not set. A setting under `Fn::If` is
    # disabled by default.
    poller_count = sum(5 if "MaximumConcurrency" in source.get("ScalingConfig", {}) else 2 for source in event_sources)

    def compute_tick_cost(*names: str) -> float:
        return sum(tick_usage.get(name, 0) * PRICES[name] for name in names) * _MINUTES_PER_MONTH / 1e6

    line_items = {
        **{
            f"{resource_types.count(resource_type)} x {resource_type}": resource_types.count(resource_type) * price
            for resource_type, price in _MONTHLY_RESOURCE_PRICES.items()
        },
        f"{metric_count} x metric with data": metric_count * _MONTHLY_METRIC_PRICE,
        f"empty polls of {poller_count} pollers": poller_count
        * _POLLS_PER_MINUTE
        * _MINUTES_PER_MONTH
        * PRICES[SQS_REQUESTS]
        / 1e6,
        "ticks: DynamoDB": compute_tick_cost(READ_UNITS, WRITE_UNITS),
        "ticks: Lambda": compute_tick_cost(LAMBDA_REQUESTS, GB_SECONDS),
        "ticks: logs": compute_tick_cost(LOG_BYTES),
    }
    return line_items | {"total": sum(line_items.values())}
