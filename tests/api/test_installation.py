"""Tests health, previews and settings, and the API's responses when the store fails."""

import pytest

from chalicelib.ports.store import StoreUnavailableError
from tests.support.harness import TARGET_URL, ApiTestClient, format_time

ANONYMOUS_CLIENT = ApiTestClient(None)


def test_health_is_public_and_reports_last_tick_age(harness):
    assert ANONYMOUS_CLIENT.get("/health") == {"status": "ok", "lastTickAgeSeconds": None}
    harness.run_tick()
    harness.clock.advance(seconds=42)
    assert ANONYMOUS_CLIENT.get("/health")["lastTickAgeSeconds"] == 42


def test_preview_defaults_to_installation_time_zone(sqlite_harness):
    admin = sqlite_harness.admin
    admin.patch("/settings", {"timeZone": "Asia/Tokyo"})
    assert admin.post("/preview", {"schedule": "30 6 * * 1-5", "count": 2}) == {
        "description": "At 06:30, Monday through Friday",
        "timeZone": "Asia/Tokyo",
        "next": [format_time("21:30"), format_time("2030-01-08 21:30")],
        "delay": None,
        "skipped": [],
    }
    dst_request = {
        "schedule": "30 2 * * *",
        "timeZone": "Europe/Berlin",
        "after": "2021-03-27T02:30:00+01:00",
        "count": 2,
    }
    assert admin.post("/preview", dst_request)["next"] == ["2021-03-28T01:00:00Z", "2021-03-29T00:30:00Z"]


@pytest.mark.parametrize(
    ("fields", "expected_count"),
    [
        ({}, 6),
        ({"count": 1000}, 1000),
        ({"oneTimeLaunch": True}, 1),
        ({"startNoEarlierTime": format_time("10:00"), "startNoLaterTime": format_time("12:00")}, 3),
        ({"after": "8999-12-31T23:59:59Z", "schedule": "0 0 29 2 *"}, 0),
    ],
)
def test_preview_stops_at_end_of_schedule(sqlite_harness, fields, expected_count):
    assert len(sqlite_harness.admin.post("/preview", {"schedule": "@hourly"} | fields)["next"]) == expected_count


def test_settings_are_normalised_merged_and_reset_by_null(sqlite_harness):
    admin, defaults = sqlite_harness.admin, sqlite_harness.admin.get("/settings")
    assert defaults == {
        "timeZone": "UTC",
        "workerCapacity": 20,
        "allowedNetworks": [],
        "allowedMailDomains": [],
        "mailConnection": None,
        "publicUrl": None,
        "historyDays": 90,
        "revision": 1,
    }
    admin.patch("/settings", {"allowedNetworks": ["10.1.2.3"], "allowedMailDomains": ["Example.COM"]})
    updated_settings = admin.patch("/settings", {"publicUrl": "https://jobs.example/api/"})
    assert updated_settings == defaults | {
        "allowedNetworks": ["10.1.2.3/32"],
        "allowedMailDomains": ["example.com"],
        "publicUrl": "https://jobs.example/api",
        "revision": 3,
    }
    admin.patch("/settings", updated_settings)
    assert len(admin.list_all("/audit", action="settings.update")) == 2
    assert admin.patch("/settings", dict.fromkeys(defaults)) == defaults | {"revision": 4}


def test_installation_time_zone_affects_only_jobs_without_time_zone(harness):
    harness.create_job("0 12 * * *")
    harness.create_job("0 12 * * *", "fixed", timeZone="UTC")
    harness.admin.patch("/settings", {"timeZone": "Europe/Berlin"})
    assert [harness.get_job(name)["nextRunTime"] for name in ("job", "fixed")] == [
        format_time("11:00"),
        format_time("12:00"),
    ]


def test_store_outage_returns_503_until_recovery(harness):
    job = harness.create_job()
    harness.store.is_down = True
    for response in (
        ANONYMOUS_CLIENT.send_request("GET", "/health"),
        harness.admin.send_request("POST", "/jobs/job/pause"),
    ):
        assert (response.status, response.headers["Retry-After"]) == (503, "5")
        assert response.json["detail"].startswith("The store is down")
    harness.store.is_down = False
    assert harness.get_job() == job


def test_store_path_appears_only_in_log(sqlite_harness, tmp_path, caplog):
    sqlite_harness.backend._database.close()
    for client, path in (ANONYMOUS_CLIENT, "/health"), (sqlite_harness.admin, "/jobs"):
        assert str(tmp_path) not in client.get(path, status=503)["detail"]
    assert str(tmp_path) in caplog.text


def test_write_with_lost_store_response_is_applied_once(harness):
    harness.store.drop_response("unlucky")
    assert harness.create_job(name="unlucky")["revision"] == 1
    assert len(harness.admin.list_all("/jobs")) == 1


def test_manual_run_is_accepted_and_executed_despite_queue_outage(sqlite_harness):
    sqlite_harness.create_job()
    sqlite_harness.queue.is_down = True
    sqlite_harness.admin.post("/jobs/job/run", status=202)
    sqlite_harness.queue.is_down = False
    sqlite_harness.run_until("08:57")
    assert sqlite_harness.get_history() == [("08:55", "SUCCEEDED")]


def test_full_disk_returns_503_and_preserves_acknowledged_writes(sqlite_harness):
    def limit_page_count(extra_page_count):
        with sqlite_harness.backend._database.open_transaction(StoreUnavailableError) as connection:
            [(page_count,)] = connection.execute("PRAGMA page_count")
            connection.execute(f"PRAGMA max_page_count = {page_count + extra_page_count}").fetchall()

    def create_job(name):
        return sqlite_harness.admin.send_request(
            "POST", "/jobs", {"name": name, "httpTarget": {"url": TARGET_URL, "body": "x" * 9000}}
        )

    limit_page_count(30)
    responses = {f"job {index:02}": create_job(f"job {index:02}") for index in range(12)}
    assert {response.status for response in responses.values()} == {201, 503}
    assert "out of disk space" in responses["job 11"].json["detail"]
    acknowledged_jobs = [response.json for response in responses.values() if response.status == 201]
    assert sqlite_harness.admin.list_all("/jobs") == acknowledged_jobs
    assert len(sqlite_harness.admin.list_all("/audit", action="http.create")) == len(acknowledged_jobs)
    limit_page_count(1000)
    assert create_job("job 11").status == 201
