import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.polling import wait_until


@pytest.fixture
def connection_name(cli, name, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE t (n)")
    url = f"sqlite:///{tmp_path}/shop.db"
    created = cli.json("connections", "create", name, "--kind", "sql", "--url", url, "--max-concurrency", 2)
    assert created["maxConcurrency"] == 2
    return name


def test_import_from_utf16_file_is_read_and_downloaded(cli, connection_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "q.sql").write_text("SELECT 'чай' AS \"a\x1bb\",\r\n -1 AS n;\r\n", "utf-16")
    cli("jobs", "create", connection_name, "--connection", connection_name, "--query-file", "q.sql")
    assert "no data yet" in cli("datasources", "download", connection_name, exit_code=1).stderr
    cli("jobs", "run", connection_name, "--wait")

    assert cli("datasources", "rows", connection_name).stdout.split() == [r"a\u001bb", "n", "чай", "-1"]
    assert cli("datasources", "download", connection_name, "--format", "csv", "-o", "-").stdout.endswith(
        '"чай","-1"\r\n'
    )
    cli("datasources", "download", connection_name)
    assert (tmp_path / f"{connection_name}.parquet").read_bytes().startswith(b"PAR1")
    assert "exists" in cli("datasources", "download", connection_name, exit_code=1).stderr
    assert "Cannot write" in cli("datasources", "download", connection_name, "-o", "nowhere/file", exit_code=1).stderr

    cli("jobs", "delete", connection_name)
    cli("datasources", "delete", connection_name)
    assert "`slotwise datasources list`" in cli("datasources", "show", connection_name, exit_code=1).stderr


def test_shared_flags_apply_to_existing_target_kind(cli, connection_name):
    created = cli.json(
        "jobs",
        "create",
        connection_name,
        "--connection",
        connection_name,
        "--sql",
        "SELECT 1",
        "--publish",
        f"A/B/{connection_name}",
    )
    assert created["sqlScriptTarget"]["publish"] == {"name": connection_name, "folder": "A/B"}
    assert cli.json("jobs", "update", connection_name, "--engine", "local")["sqlScriptTarget"]["engine"] == "local"
    assert "of the kind sql_script" in cli("jobs", "update", connection_name, "--query", "SELECT 1", exit_code=1).stderr
    assert "one target" in cli("jobs", "create", "x", "--sql", "SELECT 1", "--command", "true", exit_code=1).stderr
    assert "what the job does" in cli("jobs", "create", "x", "--connection", connection_name, exit_code=1).stderr


def test_flags_create_flows_groups_emails_and_schedules(cli, connection_name, tmp_path):
    (tmp_path / "q.sql").write_text("SELECT 1 = 1", "utf-8-sig")
    cli("jobs", "create", f"{connection_name}, too", "--connection", connection_name, "--query", "SELECT 1")
    node_flags = [
        f"--node=refresh:{connection_name}, too",
        f"--node=sql-file:a={tmp_path}/q.sql",
        f"--node=output:a={connection_name}",
    ]
    schedule_flags = ["--scheduled-engine=local", "--jitter=5m", "--on-overlap=queue", "--alert-late-after=2h"]

    flow = cli.json("jobs", "create", connection_name, *node_flags, *schedule_flags, "--skip-calendar=")
    group = cli.json(
        "jobs",
        "create",
        f"{connection_name}-all",
        "--step",
        f'"{connection_name}, too", {connection_name}',
        "--step",
        connection_name,
    )

    assert [{field: value for field, value in node.items() if value} for node in flow["flowTarget"]["nodes"]] == [
        {"refresh": f"{connection_name}, too"},
        {"name": "a", "sql": "SELECT 1 = 1"},
        {"output": "a", "publish": {"name": connection_name, "folder": None}},
    ]
    schedule_options = flow["scheduledEngine"], flow["jitter"], flow["onOverlap"], flow["alert"]["lateAfter"]
    assert schedule_options == ("local", "5m", "queue", "2h")
    steps = [[cell["job"] for cell in step] for step in group["flowGroupTarget"]["steps"]]
    assert steps == [[f"{connection_name}, too", connection_name], [connection_name]]
    assert "is not a node" in cli("jobs", "update", connection_name, "--node", "select:1", exit_code=2).stderr

    cli(
        "connections",
        "create",
        f"{connection_name}-smtp",
        "--kind=smtp",
        "--url=smtp://mail.example",
        "--from=a@example.com",
    )
    mail_flags = (
        "--to=b@example.com",
        "--subject=Hi",
        f"--attach={connection_name}",
        f"--connection={connection_name}-smtp",
    )
    assert cli.json("jobs", "create", f"{connection_name}-mail", *mail_flags)["emailTarget"]["attach"] == [
        connection_name
    ]


def test_script_with_bom_and_crlf_runs_with_secrets_and_log_is_followed(cli, name, tmp_path):
    script_path, release_path = tmp_path / "job.sh", tmp_path / "gate"
    wait_code = f"for _ in $(seq 600); do [ -e {release_path} ] && break; sleep 0.05; done"
    script_path.write_text(f"echo ${{#KEY}} $WHO\r\n{wait_code}\r\necho last\r\nexit 3\r\n", "utf-8-sig")
    assert cli.json("environments", "create", name, "--secret-env", "KEY", KEY="hunter2!")["secretNames"] == ["KEY"]
    assert "arguments" in cli("environments", "update", name, "--set", "secrets.KEY=x", exit_code=2).stderr
    cli("jobs", "create", name, "--environment", name, "--code-file", script_path, "--env", "WHO=me")
    cli("jobs", "create", f"{name}-all", "--step", name)
    group_run_id = cli.json("jobs", "run", f"{name}-all")["id"]
    [[cell]] = wait_until(
        lambda: (steps := cli.json("runs", "show", group_run_id)["steps"]) and steps[0][0]["runId"] and steps
    )
    run_id = cell["runId"]

    assert f"step 1: {name}" in cli("runs", "show", group_run_id).stdout
    threading.Timer(0.5, release_path.touch).start()
    assert cli("runs", "log", run_id, "--follow").stdout == "8 me\nlast\n"
    assert "exit 3" in cli("runs", "show", run_id).stdout


def test_non_unicode_file_is_rejected(cli, tmp_path):
    (tmp_path / "q.sql").write_text("SELECT 'é'", "latin-1")
    assert "save it as UTF-8" in cli("jobs", "create", "x", "--sql-file", tmp_path / "q.sql", exit_code=2).stderr


def test_download_follows_redirect_without_token(cli, target, tmp_path):
    target.replies[:] = [(302, {"Location": f"{target.url}/bucket/key?signature=1"}, b""), (200, {}, b"PAR1")]
    cli("datasources", "download", "x", "-o", tmp_path / "x", SLOTWISE_URL=target.url, SLOTWISE_TOKEN="sw_token")

    assert [call.headers["Authorization"] for call in target.calls] == ["Bearer sw_token", None]
    assert (tmp_path / "x").read_bytes() == b"PAR1"


def test_interrupted_download_keeps_existing_file(cli, tmp_path):
    class TruncatingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nPAR1")

    (tmp_path / "x").write_text("old")
    with HTTPServer(("127.0.0.1", 0), TruncatingHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        result = cli("datasources", "download", "x", "-o", tmp_path / "x", SLOTWISE_URL=url, exit_code=1)

    assert "was interrupted" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
