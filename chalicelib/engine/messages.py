"""The kinds of queue message. A message is only an id, whose format determines its kind.

Messages in flight survive an upgrade, so these formats must not change.
"""

import re
from dataclasses import dataclass

from chalicelib.domain.alerts.deliveries import DELIVERY_ID_PREFIX
from chalicelib.domain.common import ids
from chalicelib.domain.schedules.backfills import BACKFILL_ID_PREFIX

SHARD_ID_PREFIX = "shard-"
_SHARD_ID_PATTERN = re.compile(SHARD_ID_PREFIX + "([0-9]{1,4})")


@dataclass(slots=True)
class StartRun:
    """`<run id>` starts the run's next attempt at its due time."""

    run_id: str


@dataclass(slots=True)
class AdvanceRun:
    """`<run id>_`, or the id of one of the run's tasks, advances the run's steps."""

    run_id: str


@dataclass(slots=True)
class ClaimSlots:
    """`<job id>` claims the slots that a tick had no time to claim."""

    job_id: str


@dataclass(slots=True)
class DispatchShard:
    """`shard-<number>` sends `ClaimSlots` for each due cursor in that shard of the index."""

    shard: int


@dataclass(slots=True)
class AdvanceBackfill:
    """`backfill-...` creates the backfill's next runs."""

    backfill_id: str


@dataclass(slots=True)
class SendDelivery:
    """`alert-...` makes the next attempt to deliver an alert."""

    delivery_id: str


type BackgroundMessage = AdvanceRun | DispatchShard | AdvanceBackfill | SendDelivery
type Message = StartRun | ClaimSlots | BackgroundMessage


def parse_message_id(message_id: str) -> Message | None:
    """Return the message that `message_id` denotes, or None if its format is unknown."""
    run_id, separator, _ = message_id.partition("_")
    if ids.is_run_id(run_id):  # This test is first because a burst consists of run ids.
        return AdvanceRun(run_id) if separator else StartRun(run_id)
    if ids.is_id(message_id):
        return ClaimSlots(message_id)
    if match := _SHARD_ID_PATTERN.fullmatch(message_id):
        return DispatchShard(int(match[1]))
    if message_id.startswith(BACKFILL_ID_PREFIX):
        return AdvanceBackfill(message_id)
    if message_id.startswith(DELIVERY_ID_PREFIX):
        return SendDelivery(message_id)
    return None


def build_shard_message_id(shard: int) -> str:
    return f"{SHARD_ID_PREFIX}{shard}"
