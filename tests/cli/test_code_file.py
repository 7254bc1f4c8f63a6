import pytest


@pytest.mark.parametrize(
    ("filename", "content", "language", "code"),
    [
        ("a.bash", "\ufeff[[ a ]]\r\n", "shell", "#!/usr/bin/env bash\n[[ a ]]\n"),
        ("a.bash", "#!/bin/bash -e\n[[ a ]]\n", "shell", "#!/bin/bash -e\n[[ a ]]\n"),
        ("a.sh", "# comment\rtrue\r", "shell", "# comment\ntrue\n"),
        ("backup", "#!/bin/bash\ntrue\n", "shell", "#!/bin/bash\ntrue\n"),
        ("report", "#!/usr/bin/env python3\npass\n", "python", "#!/usr/bin/env python3\npass\n"),
        ("model", "#!/usr/bin/Rscript --vanilla\n1\n", "r", "#!/usr/bin/Rscript --vanilla\n1\n"),
    ],
)
def test_code_file_determines_language_and_interpreter(cli, name, tmp_path, filename, content, language, code):
    (tmp_path / filename).write_bytes(content.encode())
    target = cli.json("jobs", "create", name, "--environment", "local", "--code-file", tmp_path / filename)[
        "scriptTarget"
    ]
    assert (target["language"], target["code"]) == (language, code)


def test_flags_set_account_home_and_background_options(cli, name):
    cli("jobs", "create", name, "--environment", "local", "--command", "true")
    cli("jobs", "update", name, "--use-account-home", "--wait-for-background")
    target = cli.json("jobs", "show", name)["scriptTarget"]
    assert (target["useAccountHome"], target["waitForBackground"]) == (True, True)
