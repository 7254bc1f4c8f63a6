import time


def test_backfill_command_prints_the_warning_about_newer_data(cli, name):
    nodes = ("--node", "sql:one=SELECT 1", "--node", f"output:one={name}")
    cli("jobs", "create", name, "--schedule", "0 0 1 1 *", *nodes)
    cli("jobs", "run", name, "--wait")

    result = cli(
        "backfill", "start", name, "--from", "2020-01-01T00:00:00Z", "--to", "2021-06-01T00:00:00Z", "--dry-run"
    )

    assert "Older slots (2 of 2) will run, but will not replace it." in " ".join(result.stderr.split())


def test_waiting_for_a_rerun_prints_that_nothing_was_published(cli, name):
    cli("jobs", "create", name, "--node", "sql:one=SELECT 1", "--node", f"output:one={name}")
    older_run = cli.json("jobs", "run", name, "--wait")
    time.sleep(1)  # A manual run's `scheduledTime` is in whole seconds.
    cli("jobs", "run", name, "--wait")

    assert "superseded" in cli("runs", "rerun", older_run["id"], "--wait").stderr
