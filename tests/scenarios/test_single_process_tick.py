from datetime import timedelta

from chalicelib.domain.common import ids
from chalicelib.engine.scheduling import tick


def test_local_ticks_dispatch_no_jobs_and_continue_previous_claims(sqlite_harness, monkeypatch):
    monkeypatch.setattr(tick, "_BATCH_SIZE", 2)
    harness, sent_counts = sqlite_harness, []
    for index in range(5):
        harness.create_job("0 9 * * *", name=f"job {index}")
    harness.set_time("08:59")
    for _ in range(3):
        tick.execute_tick(harness.runtime, timedelta(), claim_locally=True)
        sent_counts.append(len(harness.queue.sent_messages))
    assert sent_counts == [2, 4, 5]
    assert all(ids.is_run_id(message.id) for message in harness.queue.sent_messages)
