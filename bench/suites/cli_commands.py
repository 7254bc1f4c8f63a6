"""Lists every CLI command, ordered so that each runs after the commands that create its resources."""

import json
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.harness.server import SLOTWISE_EXECUTABLE, BenchServer

FAST_COMMANDS = ["--help", "jobs list"]

COMMAND_LINES = [
    *FAST_COMMANDS,
    "runs list",
    "grants list",
    "deliveries list",
    "datasources list",
    "datasources show thing",
    "calendars list",
    "calendars show thing",
    "users list",
    "users show thing",
    "connections list",
    "connections show thing",
    "environments list",
    "environments show thing",
    "webhooks list",
    "webhooks show thing",
    "jobs show job-0",
    "runs show {run_id}",
    "runs log {run_id}",
    "datasources rows thing",
    "backfill list thing",
    "users schedules editor-0",
    "settings show",
    "preview @daily",
    "audit",
    "me",
    "folders",
    "health",
    "load",
    "export",
    "datasources download thing -o {scratch}/thing.csv",
    "datasources delete thing -y",
    "calendars create fresh --date 12-25",
    "calendars update fresh --date 12-26",
    "calendars delete fresh -y",
    "environments create fresh",
    "environments update fresh --description Fresh",
    "environments delete fresh -y",
    "connections create fresh --kind http --url {url}",
    "connections update fresh --description Fresh",
    "connections test fresh",
    "connections delete fresh -y",
    "webhooks create fresh --url {url}",
    "webhooks update fresh --description Fresh",
    "webhooks rotate-key fresh",
    "webhooks test fresh > delivery",
    "deliveries show {delivery}",
    "jobs create fresh --url {url} --alert ops@example.com --alert-connection mail",
    "jobs update fresh --description Fresh",
    "jobs schedule fresh -s @daily",
    "jobs pause fresh",
    "jobs resume fresh",
    "jobs signing-key fresh",
    "jobs test-alert fresh",
    "jobs run fresh > run",
    "runs cancel {run}",
    "runs rerun {run}",
    "backfill start fresh --from 2030-01-01T00:00:00Z --to 2030-01-05T00:00:00Z > backfill",
    "backfill show {backfill}",
    "backfill progress {backfill}",
    "backfill cancel {backfill}",
    "jobs unschedule fresh",
    "jobs delete fresh -y",
    "jobs erase fresh -y",
    "webhooks delete fresh -y",
    "users create fresh",
    "users update fresh --email fresh@example.com",
    "users link fresh",
    "users take-over fresh -y",
    "users tokens create fresh > token",
    "users tokens list fresh",
    "users tokens revoke fresh {token}",
    "grants create fresh VIEW --folder Fresh > grant",
    "grants show {grant}",
    "grants delete {grant}",
    "users delete fresh -y",
    "settings update --history-days 400",
    "apply {scratch}/jobs.yaml",
    "import crontab {scratch}/crontab --environment thing",
    "admin-token --data {data}",
    "serve --data {data} --role api --port 0",
    "backup {scratch}/backup --data {data}",
    "restore {scratch}/backup --data {scratch}/restored",
]
"""The command lines to time.

`> NAME` stores the id of the created resource as the placeholder NAME. `import eventbridge` is omitted, because it
calls AWS.
"""


def iter_commands(server: BenchServer, run_id: str) -> Iterator[tuple[str, Callable[[], None]]]:
    """Yield each command line with a function that runs it.

    `server` must hold the data of the API's route samples, and must have no worker.
    """

    def run_line(line: str) -> None:
        command, _, name = line.partition(" > ")
        arguments = [argument.format_map(placeholders) for argument in shlex.split(command)]
        if arguments[0] == "serve":
            _run_until_ready(arguments, home_directory=directory)
        elif name:
            placeholders[name] = json.loads(server.run_command(*arguments, "--json"))["id"]
        else:
            server.run_command(*arguments)

    with TemporaryDirectory(prefix="slotwise-bench-") as directory:
        placeholders = {
            "run_id": run_id,
            "url": f"{server.url}/v1/health",
            "data": server.data_directory,
            "scratch": directory,
        }
        Path(directory, "jobs.yaml").write_text(
            f"jobs: [{{name: applied, httpTarget: {{url: '{placeholders['url']}'}}}}]"
        )
        Path(directory, "crontab").write_text("0 3 * * * true\n")
        for line in COMMAND_LINES:
            yield line, partial(run_line, line)


def _run_until_ready(arguments: list[str], home_directory: str) -> None:
    with subprocess.Popen(
        [SLOTWISE_EXECUTABLE, *arguments], env=os.environ | {"HOME": home_directory}, stdout=subprocess.PIPE
    ) as process:
        try:
            if b"ready" not in process.stdout.readline():
                raise RuntimeError("`slotwise serve` did not get ready")
        finally:
            process.kill()
