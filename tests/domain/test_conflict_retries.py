from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from chalicelib.engine import conflict_retries
from chalicelib.engine.conflict_retries import CONFLICT, ConcurrentUpdateError, retry_on_conflict


@pytest.mark.parametrize(
    ("results", "expected", "expected_delays"),
    [
        ([None], None, []),
        ([CONFLICT, CONFLICT, "stored"], "stored", [1, 2]),
        ([ConcurrentUpdateError, CONFLICT, "stored"], "stored", [2]),
        ([CONFLICT] * 3, CONFLICT, [1, 2, 4]),
        ([ConcurrentUpdateError] * 3, CONFLICT, []),
    ],
)
def test_operation_is_repeated_until_result_or_attempt_limit(monkeypatch, results, expected, expected_delays):
    operation, delays = Mock(side_effect=results), []
    monkeypatch.setattr(conflict_retries, "time", SimpleNamespace(sleep=delays.append))
    monkeypatch.setattr(conflict_retries, "random", SimpleNamespace(uniform=max))

    assert retry_on_conflict(operation, max_attempts=3, backoff_seconds=1) == expected
    assert (operation.call_count, delays) == (len(results), expected_delays)
