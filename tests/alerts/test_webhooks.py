import json
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from chalicelib.ports.http import HttpResponse
from tests.support.harness import parse_time

WEBHOOK_URL = "https://pager.example/events"


def create_webhook(harness, **fields):
    return harness.admin.post("/webhooks", {"name": "pager", "url": WEBHOOK_URL, **fields})["signingKey"]


def list_webhook_requests(harness):
    return [request for request in harness.target.requests if request.url == WEBHOOK_URL]


def test_signatures_verify_with_reference_library_across_key_rotation(harness):
    harness.set_time(datetime.now(UTC))  # The library rejects a timestamp that is far from the real time.
    old_key = create_webhook(harness)
    harness.create_job("0 0 29 2 *", "Größe")
    harness.create_user("editor", ("EDIT", "")).patch("/jobs/Größe", {"httpTarget": {"method": "PUT"}})
    harness.drain_queue()
    new_key = harness.admin.post("/webhooks/pager/signing-key", {"keepOldFor": "1m"})["key"]
    for _ in range(2):
        harness.admin.post("/webhooks/pager/test")
        harness.drain_queue()
        harness.clock.advance(minutes=1)

    before_rotation, during_rotation, after_rotation = list_webhook_requests(harness)
    event = Webhook(old_key).verify(before_rotation.body, before_rotation.headers)
    assert (event["type"], event["job"], event["reason"]["code"]) == ("job.switched-off", "Größe", "widened")
    for key, request in (old_key, during_rotation), (new_key, during_rotation), (new_key, after_rotation):
        assert Webhook(key).verify(request.body, request.headers)["type"] == "test"
    with pytest.raises(WebhookVerificationError):
        Webhook(old_key).verify(after_rotation.body, after_rotation.headers)
    response_text = str([harness.admin.list_all(path) for path in ("/webhooks", "/audit", "/deliveries")])
    assert "whsec_" not in response_text


@pytest.mark.parametrize(
    ("events", "expected"),
    [([], ["job.failed", "job.recovered", "job.missed"]), (["job.missed"], ["job.missed"])],
)
def test_webhook_receives_only_subscribed_events(sqlite_harness, events, expected):
    create_webhook(sqlite_harness, events=events)
    sqlite_harness.create_job("56,57,59 8 * * *", alert={"onRecovery": False})
    sqlite_harness.target.enqueue_responses(500)
    sqlite_harness.run_until("08:57:10")
    sqlite_harness.set_time("09:30")
    sqlite_harness.run_until("09:31")
    assert [json.loads(request.body)["type"] for request in list_webhook_requests(sqlite_harness)] == expected


def test_retry_keeps_webhook_id_and_honours_retry_after(sqlite_harness):
    create_webhook(sqlite_harness)
    sqlite_harness.target.enqueue_responses(HttpResponse(429, retry_after="60"))
    delivery = sqlite_harness.admin.post("/webhooks/pager/test")
    sqlite_harness.run_until("08:58")
    assert sqlite_harness.target.call_times == [parse_time("08:55:10"), parse_time("08:56:10")]
    assert sqlite_harness.target.get_header_values("webhook-id") == 2 * [delivery["id"]]
    [stored_delivery] = sqlite_harness.admin.list_all("/deliveries", webhook="pager")
    assert (stored_delivery["state"], [attempt["status"] for attempt in stored_delivery["attempts"]]) == (
        "DELIVERED",
        [429, 200],
    )


def test_delivery_to_unavailable_receiver_fails_after_max_attempts(sqlite_harness):
    create_webhook(sqlite_harness)
    sqlite_harness.target.default_response = 503
    delivery = sqlite_harness.admin.post("/webhooks/pager/test")
    for _ in range(34):
        sqlite_harness.drain_queue()
        sqlite_harness.clock.advance(minutes=61)
        sqlite_harness.run_tick()
    assert (sqlite_harness.target.call_count, sqlite_harness.admin.get(f"/deliveries/{delivery['id']}")["state"]) == (
        32,
        "FAILED",
    )


def test_deleted_webhook_is_not_called(sqlite_harness):
    create_webhook(sqlite_harness)
    delivery = sqlite_harness.admin.post("/webhooks/pager/test")
    sqlite_harness.admin.delete("/webhooks/pager")
    sqlite_harness.drain_queue()
    assert (
        list_webhook_requests(sqlite_harness),
        sqlite_harness.admin.get(f"/deliveries/{delivery['id']}")["state"],
    ) == ([], "FAILED")


def test_credential_in_webhook_url_is_masked_in_the_reply(sqlite_harness):
    create_webhook(sqlite_harness, url=f"{WEBHOOK_URL}?api_key=planted-value")
    sqlite_harness.target.enqueue_responses(HttpResponse(403, b"Unknown key planted-value"))
    delivery = sqlite_harness.admin.post("/webhooks/pager/test")
    sqlite_harness.drain_queue()
    [attempt] = sqlite_harness.admin.get(f"/deliveries/{delivery['id']}")["attempts"]
    assert attempt["output"] == "Unknown key ********"
    assert sqlite_harness.target.requests[0].url.endswith("planted-value")
