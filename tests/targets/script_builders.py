"""Builders and helpers shared by the script and group tests."""

from datetime import timedelta

from tests.support.polling import wait_until

SECRET = "open-sesame-4711"


def build_shell(code, **fields):
    return {"scriptTarget": {"environment": "local", "language": "shell", "code": code, **fields}}


def build_wait_loop(signal_file):
    """Return shell code that waits up to one minute for `signal_file` to exist."""
    return f"n=0; while [ ! -e {signal_file} ] && [ $n -lt 3000 ]; do sleep 0.02; n=$((n+1)); done"


def start_run(harness, name="job"):
    """Start a run of job `name` and launch its first task without waiting for the exit. Return the run id."""
    run_id = harness.admin.post(f"/jobs/{name}/run")["id"]
    harness.drain_queue()
    return run_id


def run_for(harness, **duration):
    harness.run_until(harness.clock.now() + timedelta(**duration))


def get_outcome(run):
    return run["state"], run["reason"] and run["reason"]["code"]


def fetch_outcome(harness, run_id):
    return get_outcome(harness.admin.get(f"/runs/{run_id}"))


def get_log(harness, run_id, offset=0):
    return harness.admin.get(f"/runs/{run_id}/log", offset=offset)


def wait_for_log(harness, run_id, text):
    """Wait until the live log of run `run_id` contains `text`, and return the log."""
    return wait_until(lambda: text in (log := get_log(harness, run_id))["text"] and log)
