import pytest

RANGE_FLAGS = ("--from", "2020-01-01T00:00:00Z", "--to", "2020-01-03T00:00:00Z")


@pytest.fixture
def job_name(cli, name, target):
    cli("jobs", "create", name, "--url", target.url, "--schedule", "0 0 * * *", "--time-zone", "UTC", "--paused")
    return name


def test_calendar_create_update_show_list_and_delete(cli, name):
    windows = ("--window", "Sat,sun", "--window", "fri 22:00-06:00", "--window", "12:00-13:00")
    period = ("--period", "2030-12-20T18:00:00Z/2031-01-06T06:00:00Z")
    calendar = cli.json("calendars", "create", name, "--date", "12-24", "--holidays", "de-by", *windows, *period)
    assert [(len(window["days"]), window["from"], window["to"]) for window in calendar["windows"]] == [
        (2, "00:00", "24:00"),
        (1, "22:00", "06:00"),
        (7, "12:00", "13:00"),
    ]
    assert calendar["periods"] == [{"from": "2030-12-20T18:00:00Z", "to": "2031-01-06T06:00:00Z"}]
    assert "DE-BY" in cli("calendars", "list").stdout
    assert cli.json("calendars", "update", name, "--window", "")["windows"] == []
    assert "12-24" in cli("calendars", "show", name).stdout
    assert "is not a window" in cli("calendars", "update", name, "--window", "fri at 5", exit_code=2).stderr
    cli("calendars", "delete", name)
    cli("calendars", "show", name, exit_code=1)


def test_preview_shows_jitter_and_skipped_slots(cli, name):
    cli("calendars", "create", name, "--date", "01-08")
    arguments = (
        "preview",
        "0 9 * * *",
        "--time-zone",
        "UTC",
        "--after",
        "2030-01-07T12:00:00Z",
        "-n",
        1,
        "--jitter",
        "1m",
    )
    assert "add --name" in cli(*arguments).stderr
    arguments += ("--name", "nightly", "--skip-calendar", name)
    result, [start_time] = cli(*arguments), cli.json(*arguments)["next"]
    assert f"Wed 2030-01-09 {start_time[11:19]} UTC" in result.stdout
    assert "Not Tue 2030-01-08 09:00 UTC" in result.stderr


def test_backfill_dry_run_start_and_progress(cli, job_name, target):
    assert len(cli("backfill", "start", job_name, *RANGE_FLAGS, "--dry-run").stdout.splitlines()) == 4
    future_range = ("--from", "2999-01-01T00:00:00Z", "--to", "2999-01-03T00:00:00Z")
    assert "No slot is left to run" in cli("backfill", "start", job_name, *future_range, "--dry-run").stderr
    assert "--max-runs" in cli("backfill", "start", job_name, *RANGE_FLAGS, "--max-runs", 2, exit_code=1).stderr
    assert target.calls == []
    target.replies.insert(0, (500, {}, b"no"))
    assert (
        "3 of 3 ended (1 failed, 2 succeeded)"
        in cli("backfill", "start", job_name, *RANGE_FLAGS, "--wait", exit_code=1).stdout
    )
    backfill_id = cli.json("backfill", "start", job_name, *RANGE_FLAGS)["id"]
    assert "DONE: 1 of 1 ended" in cli("backfill", "progress", backfill_id, "--wait").stdout
    assert "2020-01-01T00:00:00Z" in cli("backfill", "show", backfill_id).stdout
    assert cli("backfill", "list", job_name).stdout.splitlines()[1].startswith(backfill_id)


def test_backfill_is_cancelled(cli, job_name):
    cli("jobs", "update", job_name, "--async")
    backfill_id = cli.json("backfill", "start", job_name, *RANGE_FLAGS)["id"]
    assert "RUNNING: 0 of 3" in cli("backfill", "progress", backfill_id).stdout
    cli("backfill", "cancel", backfill_id)
    assert "cancelled the backfill" in cli("backfill", "progress", backfill_id, "--wait", exit_code=1).stderr
