import asyncio

from chalicelib.engine.execution.prefetch import prefetch_candidates
from chalicelib.targets.http import prepare_http_call
from tests.support.harness import parse_time


def test_call_is_signed_again_after_clock_moves_backward(sqlite_harness):
    sqlite_harness.create_job("56 8 * * *")
    [candidate] = prefetch_candidates(sqlite_harness.runtime, [sqlite_harness.queue.sent_messages[0].id])
    call = prepare_http_call(candidate.call_context)
    sqlite_harness.set_time("08:55:49")
    asyncio.run(call.execute())
    signature = candidate.job.signing_key.build_headers(candidate.run.id, b"", parse_time("08:55:49"))
    assert signature.items() <= sqlite_harness.target.requests[0].headers.items()
