"""Results are written while a burst is still starting, so that a crash loses few of them."""

import pytest

from chalicelib.engine.execution import attempt_executor, worker

JOB_COUNT = 6


@pytest.fixture
def burst_runner(harness, monkeypatch):
    """A function that runs a burst in start batches of one, and returns the number of stored successes at each call."""

    def run_burst(buffer_seconds):
        def count_succeeded_runs(_):
            counts.append(len(harness.admin.list_all("/runs", state="SUCCEEDED")))
            return 200

        counts = []
        monkeypatch.setattr(worker, "_START_BATCH_SIZE", 1)
        monkeypatch.setattr(attempt_executor, "_MAX_RESULT_BUFFER_SECONDS", buffer_seconds)
        for index in range(JOB_COUNT):
            harness.create_job("56 8 * * *", f"job-{index}")
        harness.target.default_response = count_succeeded_runs
        harness.run_until("08:56:01", ticks=False)
        assert len(harness.admin.list_all("/runs", state="SUCCEEDED")) == JOB_COUNT
        return counts

    return run_burst


@pytest.fixture
def harness(sqlite_harness):
    return sqlite_harness


def test_starts_wait_for_overdue_results(burst_runner):
    counts = burst_runner(buffer_seconds=0)
    assert len(counts) == JOB_COUNT
    assert all(count >= index - 1 for index, count in enumerate(counts))


def test_results_share_a_commit_until_they_are_overdue(burst_runner):
    assert burst_runner(buffer_seconds=1000) == [0] * JOB_COUNT


def test_buffer_time_is_under_half_of_500_ms_durability_bound():
    assert attempt_executor._MAX_RESULT_BUFFER_SECONDS < 0.5 / 2
