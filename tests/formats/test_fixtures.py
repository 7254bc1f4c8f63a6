"""Tests that the current code reads all data stored by earlier versions and continues to run it."""

import re
from contextlib import suppress
from typing import get_args
from zipfile import ZipFile

import pytest

from chalicelib.aws.dynamodb.store import scan_table
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import OPEN_STATES, RunState
from chalicelib.domain.targets.kinds import JobKind
from chalicelib.local.sqlite.store import scan_file as scan_folder
from chalicelib.ports.store import IndexKey
from chalicelib.store.record_mapping import _RECORD_LOCATORS, FORMAT_VERSION, build_put, get_record_key
from chalicelib.store.repository import CorruptRecordError, _decode_item
from tests.formats.expected_responses import fetch_response, find_regressions
from tests.formats.fixture_archive import BACKENDS_BY_KIND, FIXTURE_DIRECTORY, get_fixture_kind, open_fixture
from tests.formats.fixture_builder import SECRET
from tests.support.harness import ApiTestClient

FIXTURE_PATHS = sorted(FIXTURE_DIRECTORY.glob("*.zip"))
parametrize_fixtures = pytest.mark.parametrize("fixture", FIXTURE_PATHS, ids=lambda fixture: fixture.stem)


def scan_stored_items(harness):
    return list(scan_table("slotwise") if harness.backend.name == "moto" else scan_folder(harness.backend._database))


def decode_record(item):
    """Decode `item` as the only record type that would be stored under its key."""
    candidates = []
    for model in _RECORD_LOCATORS:
        with suppress(CorruptRecordError):
            candidates.append(_decode_item(model, item))
    matches = [record for record in candidates if get_record_key(record) == item.key]
    assert len(matches) == 1, f"no record reads {item}"
    return matches[0]


@pytest.mark.parametrize("kind", BACKENDS_BY_KIND)
def test_fixtures_decode_and_cover_every_record_type(kind, tmp_path):
    records, formats = [], set()
    for fixture in (path for path in FIXTURE_PATHS if get_fixture_kind(path) == kind):
        with open_fixture(fixture, tmp_path / fixture.stem) as (harness, _):
            for put in scan_stored_items(harness):
                records.append(record := decode_record(put.item))
                formats.add(put.item.format)
                rebuilt_put = build_put(record)
                assert (rebuilt_put.expire_time, rebuilt_put.search_text) == (put.expire_time, put.search_text)
                assert put.index_key == rebuilt_put.index_key or (
                    rebuilt_put.has_volatile_index_key
                    and put.index_key == IndexKey(rebuilt_put.index_key.partition, "")
                )

    assert set(map(type, records)) == set(_RECORD_LOCATORS), (
        "add it to fixture_builder.py, and see 'Changing the format' in the design"
    )
    assert {job.kind for job in records if isinstance(job, Job)} == set(get_args(JobKind))
    assert {run.state for run in records if isinstance(run, Run)} == set(RunState)
    assert formats == set(range(1, FORMAT_VERSION + 1))


@parametrize_fixtures
def test_api_responses_match_recorded_responses(fixture, tmp_path):
    with open_fixture(fixture, tmp_path) as (harness, recorded):
        responses = recorded["answers"]

        assert find_regressions(responses, {path: fetch_response(harness.admin, path) for path in responses}) == []
        assert responses["/datasources/totals/rows"]["items"] == [{"item": "чай", "price": "1.50"}]
        assert f"{len(SECRET)} чай\n" in [response.get("text") for response in responses.values()]
        assert [job["name"] for job in ApiTestClient(recorded["author"]).list_all("/jobs")] == ["sync"]


@parametrize_fixtures
def test_pending_work_finishes_and_new_slots_run(fixture, tmp_path):
    with open_fixture(fixture, tmp_path) as (harness, recorded):
        open_runs = [run for run in recorded["answers"]["/runs"]["items"] if run["state"] in OPEN_STATES]
        path, token = recorded["callback"]

        ApiTestClient(token).post(path, {"outcome": "succeeded"})
        harness.run_until_idle()
        harness.run_until("09:16:30")

        assert {(run["job"], harness.admin.get(f"/runs/{run['id']}")["state"]) for run in open_runs} == {
            *((name, "SUCCEEDED") for name in ("retrying", "group", "export", "failing")),
            *((name, "FAILED") for name in ("holding", "waiting")),  # These runs never receive a callback.
        }
        assert harness.get_history("sync") == [("09:00", "SUCCEEDED"), ("09:15", "SUCCEEDED")]
        assert harness.admin.get(f"/runs/{harness.list_runs('script')[-1]['id']}/log")["text"] == f"{len(SECRET)} чай\n"
        assert {backfill["state"] for backfill in harness.admin.list_all("/jobs/paused/backfills")} == {"DONE"}
        assert "PENDING" not in {delivery["state"] for delivery in harness.admin.list_all("/deliveries")}
        [call] = [request for request in harness.target.requests if request.headers.get("Slotwise-Job") == "sync"]
        assert call.headers["X-Key"] == SECRET
        assert len(call.headers["webhook-signature"].split()) == 2
        assert len(set(harness.target.attempts) - {(None, None)}) == len(
            [*filter(None, harness.target.get_header_values("Slotwise-Job"))]
        )


@parametrize_fixtures
def test_fixture_is_small_and_has_no_local_path_or_real_key(fixture):
    with ZipFile(fixture) as archive:
        content = b"\n".join(map(archive.read, archive.namelist()))

    assert fixture.stat().st_size < 100_000
    assert not re.findall(
        rb"/(?:tmp|home|root|work|Users|var)/\S*|A[KS]IA\w{16}|whsec_(?!A{40})|sw_\w{16}_(?!0{40})", content
    )


def test_only_changed_or_missing_fields_are_regressions():
    old = {"items": [{"name": "a", "note": None}]}

    assert find_regressions(old, {"items": [{"name": "a", "note": None, "more": 1}]}) == []
    assert find_regressions(old, {"items": [{"name": "b"}]}) == [
        ".items[0].name: 'a' is now 'b'",
        ".items[0].note: None is now gone",
    ]
    assert find_regressions(old, {"items": []})
