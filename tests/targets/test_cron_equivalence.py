"""Runs the lines of a server's crontab as imported jobs and as Debian's cron starts them, and compares their files.

Each case lists the command, standard input and variables that cron 3.0pl1-162 derives from its crontab text.
"""

import os
import pwd
import shutil
import stat
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.manifests.api_actions import apply_manifest
from tests.targets.script_builders import get_outcome

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the commands are those of a Linux server")


class CronCase(NamedTuple):
    crontab: str
    command: str
    stdin: str = ""
    variables: dict[str, str] | None = None


def build_simple_case(command):
    return CronCase(f"0 3 * * * {command}", command)


CASES = {
    "home": build_simple_case("echo data > ~/backup.sql; pwd > directory; flock -n $HOME/.lock ~/bin/hello > greeting"),
    "defaults": build_simple_case(
        'mkdir logs; (umask; echo "$HOME|$PATH|$SHELL|$LOGNAME|${TMPDIR-unset}") > logs/basics'
    ),
    "background": build_simple_case("nohup sh -c 'sleep 1.5; touch done' &"),
    "variables": CronCase(
        """
        MAILTO=""
        A = "  padded  "
        B='single $HOME'
        C=two  words # not a comment
        D=$HOME/x:~/y
        E="'x'"
        LOGNAME=other
        PATH=/usr/local/bin:/usr/bin:/bin
        @daily printenv MAILTO A B C D E LOGNAME PATH > variables
        """,
        "printenv MAILTO A B C D E LOGNAME PATH > variables",
        variables={
            "MAILTO": "",
            "A": "  padded",
            "B": "single $HOME",
            "C": "two  words # not a comment",
            "D": "$HOME/x:~/y",
            "E": "x",
            "PATH": "/usr/local/bin:/usr/bin:/bin",
        },
    ),
    "escapes": CronCase(
        r"@daily printf '[\%s]' 'a\\b' 'c\d' > escapes; cat > input%a\\b%c\d\%e%f\\%g",
        r"printf '[%s]' 'a\b' 'c\d' > escapes; cat > input",
        stdin="a\\\\b\nc\\d%e\nf\\%g\n",
    ),
    "bash": CronCase(
        "SHELL=/bin/bash\n@daily [[ -d ~/bin ]] && echo {1..3} $SHELL > expanded",
        "[[ -d ~/bin ]] && echo {1..3} $SHELL > expanded",
        variables={"SHELL": "/bin/bash"},
    ),
}


@pytest.fixture
def account(tmp_path, monkeypatch):
    entry = pwd.struct_passwd(("scratch", "x", os.geteuid(), os.getegid(), "", str(tmp_path / "account"), "/bin/zsh"))
    monkeypatch.setattr(pwd, "getpwuid", lambda _: entry)
    previous_umask = os.umask(0o022)
    yield entry
    os.umask(previous_umask)


def reset_home(home_directory):
    shutil.rmtree(home_directory, ignore_errors=True)
    (home_directory / "bin").mkdir(parents=True)
    (home_directory / "bin/hello").write_text("#!/bin/sh\necho hello\n")
    (home_directory / "bin/hello").chmod(0o755)


def read_files(directory):
    return {
        path: (stat.filemode(path.stat().st_mode), path.is_file() and path.read_text()) for path in directory.rglob("*")
    }


def run_as_cron(case, account):
    """Run `case` as cron does, reading the command's output until every process has closed the pipe."""
    env = {"HOME": account.pw_dir, "LOGNAME": account.pw_name, "PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"}
    env |= case.variables or {}
    command = [env["SHELL"], "-c", case.command]
    subprocess.run(command, input=case.stdin.encode(), env=env, cwd=env["HOME"], capture_output=True, check=True)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_imported_line_leaves_the_same_files_as_under_cron(sqlite_harness, account, tmp_path, case):
    home_directory = tmp_path / "account"
    reset_home(home_directory)
    run_as_cron(case, account)
    expected_files = read_files(home_directory)

    reset_home(home_directory)
    assert read_files(home_directory) != expected_files
    [job] = sqlite_harness.admin.post("/import/crontab", {"text": case.crontab})["jobs"]
    apply_manifest(sqlite_harness.admin, [job], createOnly=True)
    assert get_outcome(sqlite_harness.run_job(job["name"])) == ("SUCCEEDED", None)
    assert read_files(home_directory) == expected_files
