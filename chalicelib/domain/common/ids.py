"""Identifiers. They are never reused, and contain only characters that are safe in URLs, headers and file names."""

import hashlib
import itertools
import re
import secrets
from datetime import UTC, datetime

ID_PATTERN = r"[0-9a-f]{16}"
_RUN_ID_PATTERN = re.compile(rf"{ID_PATTERN}-\d{{8}}T\d{{6}}Z(-\d{{6}}[0-9a-f]{{8}}(-cell)?)?", re.ASCII)

_PROCESS_PREFIX = secrets.token_hex(6)

_sequence = itertools.count(secrets.randbits(31))
"""Orders the ids that one process generates in the same microsecond.

Its random start separates them from other processes' ids.
"""


def generate_id() -> str:
    return secrets.token_hex(8)


def generate_version() -> str:
    """Return a unique but predictable version.

    Every write needs one, and a system call for randomness would release the GIL.
    """
    return f"{_PROCESS_PREFIX}{next(_sequence):x}"


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def format_timestamp(instant: datetime) -> str:
    """Format the UTC time `instant`, truncated to the second, as text that sorts chronologically."""
    return instant.isoformat()[:19].replace("-", "").replace(":", "") + "Z"


def generate_timestamp_id(instant: datetime) -> str:
    return f"{format_timestamp(instant)}-{instant.microsecond:06}{next(_sequence):08x}"


def parse_timestamp(text: str) -> datetime:
    return datetime.fromisoformat(text[:15]).replace(microsecond=int(text[17:23] or 0), tzinfo=UTC)


def build_slot_run_id(job_id: str, slot: datetime) -> str:
    """Return the deterministic id of the run for `slot`.

    Concurrent claims compute the same id, so a slot has one run.
    """
    return f"{job_id}-{format_timestamp(slot)}"


def generate_run_id(job_id: str, now: datetime) -> str:
    return f"{job_id}-{generate_timestamp_id(now)}"


def generate_cell_id(job_id: str, now: datetime) -> str:
    return f"{generate_run_id(job_id, now)}-cell"


def is_cell_id(run_id: str) -> bool:
    return run_id.endswith("-cell")


def build_task_id(run_id: str, attempt: int, step: int) -> str:
    """Return the id of the task for `step` of `attempt`. As a message id, it asks a worker to advance the run."""
    return f"{run_id}_{attempt}_{step}"


def build_advance_message_id(run_id: str) -> str:
    return f"{run_id}_"


def parse_attempt_number(task_id: str) -> int:
    return int(task_id.split("_")[1])


def is_id(text: str) -> bool:
    return re.fullmatch(ID_PATTERN, text) is not None


def is_run_id(text: str) -> bool:
    return _RUN_ID_PATTERN.fullmatch(text) is not None
