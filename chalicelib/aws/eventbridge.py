"""Reads the user's own schedules and scheduled rules, with the credentials that the AWS CLI would use."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from chalicelib.aws.errors import format_error
from chalicelib.ports.errors import UnavailableError

_RETRY_CONFIG = Config(retries={"mode": "standard", "total_max_attempts": 8})
"""Allows 8 attempts, because each schedule needs its own call and these APIs have low rate limits."""


def read_schedules(region: str | None, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each schedule and scheduled rule, paired with its section name: `schedules` or `rules`."""
    name_filter = {"NamePrefix": prefix} if prefix else {}
    try:
        session: Any = boto3.Session(region_name=region)
        scheduler, events = (session.client(service, config=_RETRY_CONFIG) for service in ("scheduler", "events"))
        # A listed schedule may no longer exist when it is read, because it can delete itself after its last run.
        for summary in _paginate_items(scheduler, "list_schedules", "Schedules", **name_filter):
            with suppress(scheduler.exceptions.ResourceNotFoundException):
                schedule = scheduler.get_schedule(Name=summary["Name"], GroupName=summary["GroupName"])
                yield "schedules", {name: value for name, value in schedule.items() if name != "ResponseMetadata"}
        for rule in _paginate_items(
            events, "list_rules", "Rules", **name_filter
        ):  # Only the default event bus can have scheduled rules.
            if rule.get("ScheduleExpression"):
                with suppress(events.exceptions.ResourceNotFoundException):
                    targets = list(_paginate_items(events, "list_targets_by_rule", "Targets", Rule=rule["Name"]))
                    yield "rules", rule | {"Targets": targets}
    except (BotoCoreError, ClientError) as error:
        raise UnavailableError(format_error(error)) from error


def _paginate_items(client: Any, action: str, field: str, **parameters: str) -> Iterator[dict[str, Any]]:
    for page in client.get_paginator(action).paginate(**parameters):
        yield from page[field]
