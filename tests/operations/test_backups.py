import gzip
import io
import json
import random
import tracemalloc
from contextlib import closing, contextmanager
from functools import partial
from unittest.mock import patch

import pytest

from chalicelib.aws.dynamodb.store import scan_table
from chalicelib.cli.errors import CommandError
from chalicelib.cli.offline import backups
from chalicelib.cli.options.input_files import STDIN
from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.data.datasources import CleanupRecord
from chalicelib.local.sqlite.database import SqliteDatabase
from chalicelib.local.sqlite.store import scan_file
from chalicelib.ports.store import Delete
from chalicelib.services.backups import archive
from chalicelib.services.backups.backup import create_backup
from chalicelib.services.backups.restore import restore_backup
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put
from chalicelib.wiring import backends
from chalicelib.wiring.aws_backend import StackConfig
from chalicelib.wiring.locations import LocalLocation, StackLocation
from chalicelib.wiring.stack_backend import StackBackend
from tests.cli.processes import run_server, run_slotwise
from tests.support.harness import TARGET_URL, open_harness
from tests.targets import data_job_builders
from tests.targets.script_builders import start_run


@contextmanager
def open_scanner(harness):
    if harness.backend.name == "moto":
        yield partial(scan_table, harness.backend.aws.table)
    else:
        with closing(SqliteDatabase(harness.backend._database.path)) as database:
            yield partial(scan_file, database)


def read_all_items(harness):
    with open_scanner(harness) as scan:
        return {put.key: put for put in scan() if put.key not in {keys.HEARTBEAT.key, keys.INSTALLATION.key}}


def back_up_to_buffer(harness, on_progress=lambda _: None):
    with open_scanner(harness) as scan:
        summary = create_backup(harness.runtime, scan, file := io.BytesIO(), on_progress)
    return file, summary


@contextmanager
def open_empty_installation(name, directory):
    """Yield a harness in the state of a new stack after its first tick."""
    directory.mkdir()
    with open_harness(name, directory) as harness:
        harness.store.write([[Delete(key, put.item.version)] for key, put in read_all_items(harness).items()])
        harness.run_tick()
        yield harness


def restore_from_file(harness, file, source):
    harness.set_time(source.clock.now())
    harness.admin.token = source.admin.token
    with open_scanner(harness) as scan:
        return restore_backup(harness.runtime, scan, file, archive.verify_archive(file), lambda _: None)


def create_job_with_connection(harness, secret="opensesame"):
    harness.admin.post("/connections", {"name": "api", "kind": "http", "url": TARGET_URL, "secret": secret})
    return harness.create_job("*/2 * * * *", httpTarget={"url": TARGET_URL, "connection": "api"})


def test_backup_round_trips_between_sqlite_and_aws_with_history(sqlite_harness, tmp_path, monkeypatch):
    source = sqlite_harness
    create_job_with_connection(source)
    source.admin.post("/connections", {"name": "shop", "kind": "sql", "url": f"sqlite:///{tmp_path}/shop.db"})
    source.admin.patch("/settings", {"publicUrl": "https://old.example", "historyDays": 30})
    source.create_job(name="script", scriptTarget={"environment": "local", "language": "shell", "code": "echo héllo"})
    script = source.run_job("script")
    nodes = [{"name": "one", "sql": "SELECT 1 AS n"}, {"output": "one", "publish": {"name": "table"}}]
    source.create_job(name="flow", flowTarget={"nodes": nodes})
    source.run_job("flow")
    source.run_until("08:56:30")
    items_before, runs = read_all_items(source), source.admin.list_all("/runs")
    backups.save_backup(LocalLocation(tmp_path / "data"), tmp_path / "out.gz")

    with open_empty_installation("moto", tmp_path / "stack") as stack:
        config = StackConfig.model_construct(table=stack.backend.aws.table)
        monkeypatch.setattr(backends, "open_stack_backend", lambda _: StackBackend(stack.runtime, config))
        with (tmp_path / "out.gz").open("rb") as file:
            notes = " ".join(restore_from_file(stack, file, source).notes)
        for expected_text in (
            "Stop the old",
            "'local' has no `image`",
            "'shop' opens a SQLite file",
            "https://old.example",
        ):
            assert expected_text in notes
        assert read_all_items(stack) == items_before
        assert stack.admin.list_all("/runs") == runs
        assert stack.admin.get("/settings")["historyDays"] == 30
        assert "héllo" in str(stack.admin.get(f"/runs/{script['id']}/log"))
        stack.run_until("09:00:10")
        assert stack.target.slots == ["08:58", "09:00"]
        assert stack.target.get_header_values("Authorization") == ["Bearer opensesame"] * 2
        items_before = read_all_items(stack)
        backups.save_backup(StackLocation("prod"), tmp_path / "back.gz")

    backups.load_backup(LocalLocation(tmp_path / "again/data"), tmp_path / "back.gz")
    with open_harness("sqlite", tmp_path / "again") as round_tripped:
        round_tripped.set_time("09:00:10")
        items_after = read_all_items(round_tripped)
        assert [key for key, put in items_before.items() if items_after[key] != put] == [
            keys.ENVIRONMENTS.build_name_key("local").key
        ]
        assert "'slotwise-scripts' is not an account" in round_tripped.run_job("script")["reason"]["message"]
        assert round_tripped.admin.get("/datasources/table/rows")["items"] == [{"n": 1}]
        assert round_tripped.get_history() == [(time, "SUCCEEDED") for time in ("08:56", "08:58", "09:00")]


def test_restore_marks_running_attempts_lost_and_starts_queued_runs(sqlite_harness, tmp_path):
    source, files = sqlite_harness, []
    source.create_job(name="script", scriptTarget={"environment": "local", "language": "shell", "code": "true"})
    source.create_job(name="queued")
    source.create_job(name="call", retryPolicy={"maxAttempts": 2})
    source.admin.post("/jobs/script/run")
    source.store.run_before_write("handle", lambda: files.append(back_up_to_buffer(source)[0]))
    source.run_until_idle()
    source.admin.post("/jobs/call/run")
    source.target.enqueue_responses(
        lambda _: (source.admin.post("/jobs/queued/run"), files.append(back_up_to_buffer(source)[0]), 200)[-1]
    )
    source.drain_queue()

    with open_empty_installation("sqlite", tmp_path / "a") as destination:
        restore_from_file(destination, files[0], source)
        assert destination.get_history("script") == [("08:55", "FAILED", "lost")]
    with open_empty_installation("sqlite", tmp_path / "b") as destination:
        notes = " ".join(restore_from_file(destination, files[1], source).notes)
        assert "waiting: 1." in notes
        assert "in progress: 1." in notes
        destination.run_until("08:58")
        assert [attempt["outcome"] for attempt in destination.list_runs("call")[0]["attempts"]] == ["lost", "succeeded"]
        assert destination.get_history("queued") == [("08:55", "SUCCEEDED")]


def test_backup_is_consistent_snapshot_during_writes(sqlite_harness):
    create_job_with_connection(sqlite_harness)
    items_before = read_all_items(sqlite_harness)

    def create_job_on_progress(summary):
        sqlite_harness.create_job("* * * * *", f"later-{summary.item_count}")

    file, _ = back_up_to_buffer(sqlite_harness, create_job_on_progress)
    rows = {line.key: line.put for line in archive.read_lines(file) if isinstance(line, archive.ItemLine)}
    assert rows.keys() - items_before.keys() == {keys.INSTALLATION.key}
    assert all(rows[key] == put for key, put in items_before.items())


def test_backup_includes_secret_replaced_during_backup(sqlite_harness):
    create_job_with_connection(sqlite_harness)
    changes = [{"secret": "new-secret"}]
    file, summary = back_up_to_buffer(
        sqlite_harness, lambda _: changes and sqlite_harness.admin.patch("/connections/api", changes.pop())
    )
    assert [line.value for line in archive.read_lines(file) if isinstance(line, archive.SecretLine)] == ["new-secret"]
    assert summary.notes == []

    sqlite_harness.runtime.vault.delete(
        sqlite_harness.runtime.repository.get_required(keys.CONNECTIONS.build_name_key("api")).secret_id
    )
    assert back_up_to_buffer(sqlite_harness)[1].notes == ["A secret of 'api' is missing; set it again."]


def test_restore_resumes_after_crash_at_any_step_despite_ticks(sqlite_harness, tmp_path):
    create_job_with_connection(sqlite_harness)
    sqlite_harness.run_until("08:56:30")
    file, _ = back_up_to_buffer(sqlite_harness)
    sqlite_harness.set_time("08:58:40")
    for call_count in range(50):
        with open_empty_installation("sqlite", tmp_path / str(call_count)) as destination:
            has_crashed = destination.run_with_crash(
                partial(restore_from_file, destination, file, sqlite_harness), after_calls=call_count
            )
            destination.run_tick()
            destination.drain_queue()
            if has_crashed and (
                destination.runtime.repository.get(keys.UNFINISHED_RESTORE) or not read_all_items(destination)
            ):
                restore_from_file(destination, file, sqlite_harness)
            destination.run_until("09:00:10")
            assert destination.get_history() == [(time, "SUCCEEDED") for time in ("08:56", "08:58", "09:00")], (
                call_count
            )
            assert destination.target.slots == ["08:58", "09:00"]
        if not has_crashed:
            return
    raise AssertionError("the restore never finished")


def test_restore_rejects_non_empty_destination(harness):
    file, _ = back_up_to_buffer(harness)
    items_before = read_all_items(harness)
    with pytest.raises(ConflictError, match="not empty"):
        restore_from_file(harness, file, harness)
    assert read_all_items(harness) == items_before


def build_line_editor(edit_lines):
    return lambda content: gzip.compress(b"".join(edit_lines(gzip.decompress(content).splitlines(keepends=True))))


PATH_TRAVERSAL_LINE = json.dumps({"type": "file", "key": "../outside", "data": "", "last": True}).encode() + b"\n"
CORRUPTIONS = {
    "empty": (lambda _: b"", "does not begin"),
    "foreign": (lambda _: b"SQLite format 3\0", "does not begin"),
    "other gzip": (lambda _: gzip.compress(b'{"type": "log"}\n'), "does not begin"),
    "unpacked": (gzip.decompress, "has been unpacked"),
    "halved": (lambda content: content[: len(content) * 2 // 3], "truncated"),
    "last byte": (lambda content: content[:-1], "truncated"),
    "checksum": (lambda content: content[:-8] + bytes([content[-8] ^ 1]) + content[-7:], "damaged"),
    "no end": (build_line_editor(lambda lines: lines[:-1]), "truncated"),
    "line missing": (build_line_editor(lambda lines: lines[:1] + lines[2:]), "damaged"),
    "bad key": (build_line_editor(lambda lines: [lines[0], PATH_TRAVERSAL_LINE, *lines[2:]]), "damaged"),
    "later": (
        build_line_editor(lambda lines: [lines[0].replace(b'"version":1', b'"version":2'), *lines[1:]]),
        "later release",
    ),
}


@pytest.mark.parametrize(("corrupt_backup", "message"), CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corrupt_backup_is_rejected_before_any_write(sqlite_harness, tmp_path, corrupt_backup, message):
    (tmp_path / "bad").write_bytes(corrupt_backup(back_up_to_buffer(sqlite_harness)[0].getvalue()))
    with pytest.raises(CommandError, match=message):
        backups.load_backup(LocalLocation(tmp_path / "new"), tmp_path / "bad")
    assert not (tmp_path / "new").exists()


def test_backup_rejects_dash_as_output_path(tmp_path):
    with pytest.raises(CommandError, match="in place of -"):
        backups.save_backup(LocalLocation(tmp_path), STDIN)


def test_large_blob_is_streamed_in_bounded_memory(sqlite_harness, tmp_path):
    content = random.Random(1).randbytes(24 * 1024**2)
    sqlite_harness.runtime.blobs.put("logs/big.log", content)
    sqlite_harness.store.write(
        [[build_put(CleanupRecord(id="big", due_time=sqlite_harness.clock.now(), blob_keys=["logs/big.log"]))]]
    )
    tracemalloc.start()
    try:
        backups.save_backup(LocalLocation(tmp_path / "data"), tmp_path / "out.gz")
        backups.load_backup(LocalLocation(tmp_path / "new"), tmp_path / "out.gz")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(content) / 2
    assert (tmp_path / "new/blobs/logs/big.log").read_bytes() == content


def test_backup_and_restore_commands_work_with_running_server(tmp_path):
    with run_server(tmp_path, "--data", "old"):
        result = run_slotwise(tmp_path, "backup", "out.gz", "--data", "old")
    assert result.code == 0, result.stderr
    assert "every secret unencrypted" in result.stderr
    assert (tmp_path / "out.gz").stat().st_mode & 0o777 == 0o600
    assert not list(tmp_path.glob(".slotwise-*"))
    result = run_slotwise(tmp_path, "restore", "out.gz", "--data", "new")
    assert (result.code, "Stop the old installation" in result.stderr) == (0, True), result.stderr

    with pytest.raises(CommandError, match="exists; give a new name"):
        backups.save_backup(LocalLocation(tmp_path / "old"), tmp_path / "out.gz")
    with pytest.raises(CommandError, match="holds no installation"):
        backups.save_backup(LocalLocation(tmp_path / "typo"), tmp_path / "other.gz")
    with pytest.raises(CommandError, match="No such file"):
        backups.load_backup(LocalLocation(tmp_path / "typo"), tmp_path / "other.gz")


@pytest.mark.parametrize("name", ["load", "nightly"])
def test_restore_does_not_retry_a_sql_script_that_may_have_committed(sqlite_harness, tmp_path, name):
    source, retry_policy = sqlite_harness, {"maxAttempts": 3}
    source.admin.post("/connections", {"name": "shop", "kind": "sql", "url": f"sqlite:///{tmp_path}/shop.db"})
    source.create_job(
        name="load", retryPolicy=retry_policy, **data_job_builders.build_sql_script("CREATE TABLE loaded (n)")
    )
    source.create_job(name="nightly", retryPolicy=retry_policy, **data_job_builders.build_job_group(["load"]))
    with patch.object(source.tasks, "poll_exit", return_value=None):
        run_id = start_run(source, name)
        file, _ = back_up_to_buffer(source)

    with open_empty_installation("sqlite", tmp_path / "new") as target:
        restore_from_file(target, file, source)
        target.run_until("08:56:30")
        run = target.admin.get(f"/runs/{run_id}")
        assert (run["state"], len(run["attempts"]), len(target.list_runs("load"))) == ("FAILED", 1, 1)
        assert "may have been committed" in run["reason"]["message"]
