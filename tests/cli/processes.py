"""Runs the installed `slotwise` program in subprocesses."""

import os
import pty
import re
import select
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

PROGRAM = Path(sys.executable).with_name("slotwise")
TIMEOUT_SECONDS = 60


class CommandResult(NamedTuple):
    code: int
    stdout: str
    stderr: str


def build_environment(home_directory, **variables):
    excluded_prefixes = ("XDG_", "COLUMNS", "NO_COLOR")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}
    return inherited | {"HOME": str(home_directory), "TERM": "xterm"} | variables


def run_slotwise(home_directory, *arguments, **variables):
    env = build_environment(home_directory, **variables)
    process = subprocess.run(
        [PROGRAM, *arguments], env=env, cwd=home_directory, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    return CommandResult(process.returncode, process.stdout, process.stderr)


@contextmanager
def start_server_process(home_directory, *arguments):
    command = [PROGRAM, "serve", "--port", "0", *arguments]
    with subprocess.Popen(
        command, env=build_environment(home_directory), cwd=home_directory, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_server_url(process):
    assert select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0], "serve did not get ready"
    return re.search(r"http://\S+", process.stdout.readline())[0]


@contextmanager
def run_server(home_directory, *arguments):
    with start_server_process(home_directory, *arguments) as process:
        yield read_server_url(process)


class Terminal:
    """A `slotwise` command that runs on a pseudo-terminal of 80 columns."""

    def __init__(self, home_directory, *arguments, **variables):
        self._master_fd, slave_fd = pty.openpty()
        termios.tcsetwinsize(slave_fd, (24, 80))
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], slave_fd)
        env = build_environment(home_directory, **variables)
        self._process = subprocess.Popen([PROGRAM, *arguments], env=env, start_new_session=True, **streams)
        os.close(slave_fd)
        self._output = b""

    def wait_for_text(self, text):
        while text.encode() not in self._output:
            self._read_output()
        return self

    def wait_for_exit(self, input_text=""):
        os.write(self._master_fd, input_text.encode())
        with suppress(OSError):
            while True:
                self._read_output()
        os.close(self._master_fd)
        return CommandResult(self._process.wait(TIMEOUT_SECONDS), self._output.decode().replace("\r\n", "\n"), "")

    def _read_output(self):
        assert select.select([self._master_fd], [], [], TIMEOUT_SECONDS)[0], self._output
        if not (chunk := os.read(self._master_fd, 4096)):
            raise OSError("the command has ended")
        self._output += chunk
