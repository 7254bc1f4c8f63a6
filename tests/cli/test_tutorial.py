"""Runs the tutorial's commands in a shell, and checks that their output contains each line that the tutorial shows."""

import json
import re
import shlex
import subprocess
from pathlib import Path

from tests.cli.processes import PROGRAM, TIMEOUT_SECONDS, build_environment, run_server, run_slotwise
from tests.support.polling import wait_until

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
SEPARATOR = "=== next command ==="


def parse_examples():
    text = "".join(re.findall(r"```console\n(.*?)```", TUTORIAL, re.DOTALL)).replace("\\\n", "")
    return [
        (command, expected_lines)
        for part in re.split(r"(?m)^\$ ", text)[1:]
        for command, *expected_lines in [part.splitlines()]
    ]


def build_line_pattern(line):
    return " +".join(".*" if word == "..." else re.escape(word) for word in line.split())


def test_tutorial_commands_produce_documented_output(tmp_path):
    [serve_flags] = re.findall(r"```sh\nslotwise serve (.*)\n```", TUTORIAL)
    script = "".join(f"{command}\necho '{SEPARATOR}'\n" for command, _ in parse_examples())
    env = build_environment(tmp_path)
    env["PATH"] = f"{PROGRAM.parent}:{env['PATH']}"

    with run_server(tmp_path, *shlex.split(serve_flags)):
        wait_until(
            lambda: not run_slotwise(tmp_path, "runs", "list", "--state", "QUEUED", "--state", "RUNNING").stdout,
            TIMEOUT_SECONDS,
        )
        datasources = json.loads(run_slotwise(tmp_path, "datasources", "list", "--json").stdout)
        combined_output = subprocess.check_output(
            ["bash", "-c", script],
            env=env,
            cwd=tmp_path,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3 * TIMEOUT_SECONDS,
        )

    assert [bool(datasource["rows"]) for datasource in datasources] == [True] * 5
    for (command, expected_lines), output in zip(parse_examples(), combined_output.split(SEPARATOR)[:-1], strict=True):
        for line in expected_lines:
            assert re.search(build_line_pattern(line), output), f"{command}\n{output}"
        assert ("Error:" in output) == any(line.startswith("Error:") for line in expected_lines), f"{command}\n{output}"
    assert len((tmp_path / "top.csv").read_text().splitlines()) == 21
