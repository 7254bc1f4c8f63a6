import json
import socket
import stat

import pytest

from tests.cli.processes import Terminal, read_server_url, run_server, run_slotwise, start_server_process


def list_cli_token_ids(cli, **variables):
    tokens = cli.json("users", "tokens", "list", "admin", **variables)
    return [token["id"] for token in tokens if "command line" in token["description"]]


def test_concurrent_servers_share_token_and_cli_uses_running_server(cli, tmp_path):
    data_directory = tmp_path / "elsewhere"
    with (
        start_server_process(tmp_path, "--data", "elsewhere") as first,
        start_server_process(tmp_path, "--data", data_directory) as second,
    ):
        processes_by_url = {read_server_url(first): first, read_server_url(second): second}
        assert len(list_cli_token_ids(cli, HOME=tmp_path)) == 1
        kept = [data_directory / "cli-token", *tmp_path.glob(".local/state/slotwise/servers/*.json")]
        assert [stat.S_IMODE(path.stat().st_mode) for path in kept] == [0o600] * 3

        killed_process = processes_by_url.pop(cli("health", HOME=tmp_path).stdout.split()[0])
        killed_process.kill()
        killed_process.wait()
        [(url, remaining_process)] = processes_by_url.items()
        assert url in cli("me", HOME=tmp_path, SLOTWISE_DATA=data_directory).stdout
        assert "no Slotwise server on" in cli("me", HOME=tmp_path, SLOTWISE_DATA=tmp_path, exit_code=1).stderr
        remaining_process.terminate()
        assert remaining_process.wait() == 0

    assert "Start one with `slotwise serve`" in cli("jobs", "list", HOME=tmp_path, exit_code=1).stderr
    with run_server(tmp_path, "--data", data_directory):
        assert len(list_cli_token_ids(cli, HOME=tmp_path)) == 1
        assert len(list(tmp_path.glob(".local/state/slotwise/servers/*.json"))) == 1


def test_restart_replaces_revoked_token_but_does_not_reactivate_admin(cli, tmp_path):
    admin_token = run_slotwise(tmp_path, "admin-token").stdout.removesuffix("\n")
    with run_server(tmp_path):
        [token_id] = list_cli_token_ids(cli, HOME=tmp_path, SLOTWISE_TOKEN=admin_token)
        cli("users", "tokens", "revoke", "admin", token_id, HOME=tmp_path)
        assert "revoked" in cli("me", HOME=tmp_path, exit_code=1).stderr
    with run_server(tmp_path):
        cli("users", "create", "successor", "--admin", HOME=tmp_path)
        cli("users", "update", "admin", "--inactive", HOME=tmp_path)
    with run_server(tmp_path):
        assert "deactivated" in cli("me", HOME=tmp_path, exit_code=1).stderr


def test_wait_for_run_continues_after_restart_on_another_port(cli, tmp_path, target):
    with run_server(tmp_path, "--role", "api"):
        cli("jobs", "create", "job", "--url", target.url, HOME=tmp_path)
        terminal = Terminal(tmp_path, "jobs", "run", "job", "--wait").wait_for_text("Waiting for run")
    terminal.wait_for_text("The server is unreachable")
    with run_server(tmp_path):
        result = terminal.wait_for_exit()
    assert (result.code, "SUCCEEDED" in result.stdout, len(target.calls)) == (0, True, 1)


def test_admin_token_works_while_server_runs(cli, server):
    token = run_slotwise(server.home, "admin-token").stdout.removesuffix("\n")
    assert cli.json("me", SLOTWISE_URL=server.url, SLOTWISE_TOKEN=token, HOME=server.home / "other")["name"] == "admin"


def test_serve_startup_error_is_one_line(tmp_path):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        results = {
            f"port {port}: Address already in use": run_slotwise(tmp_path, "serve", "--port", port),
            "file/data": run_slotwise(tmp_path, "serve", "--port", "0", "--data", "file/data"),
            "SLOTWISE_DEAD_AFTER_SECONDS is 'soon'": run_slotwise(
                tmp_path, "serve", "--port", "0", SLOTWISE_DEAD_AFTER_SECONDS="soon"
            ),
        }
    for expected_error, result in results.items():
        [line] = result.stderr.splitlines()
        assert (result.code, result.stdout) == (1, "")
        assert expected_error in line


def test_stored_token_is_sent_only_to_its_server(cli, server, target):
    assert cli.json("me", SLOTWISE_URL=f"{server.url}/v1/")["name"] == "admin"
    target.replies = [(401, {}, b"")]
    assert "set SLOTWISE_TOKEN" in cli("me", SLOTWISE_URL=target.url, exit_code=1).stderr
    assert [call.headers["Authorization"] for call in target.calls] == [None]


def test_redirect_is_not_followed(cli, target):
    target.replies = [(302, {"Location": f"{target.url}/moved"}, b"")]
    assert "redirects to" in cli("me", SLOTWISE_URL=target.url, SLOTWISE_TOKEN="t", exit_code=1).stderr
    assert [call.path for call in target.calls] == ["/v1/me"]


def test_list_continues_after_empty_pages(cli, target):
    pages = [([], "a"), ([{"path": "one"}], "b"), ([], "c"), ([{"path": "two"}], None)]
    target.replies = [
        (200, {}, json.dumps({"items": items, "nextPageToken": next_token}).encode()) for items, next_token in pages
    ]
    assert cli.json("folders", SLOTWISE_URL=target.url) == [{"path": "one"}, {"path": "two"}]
    assert target.calls[-1].path.endswith("pageToken=c")


def test_export_concatenates_pages_unchanged(cli, target):
    target.replies = [(200, {"Next-Page-Token": "a"}, b"id\r\n1\r\n"), (200, {}, b"2\r\n")]
    assert cli("audit", "--export", "csv", "-n", 1, SLOTWISE_URL=target.url).stdout == "id\r\n1\r\n2\r\n"
    assert target.calls[1].path == "/v1/audit/export?format=csv&pageSize=1000&pageToken=a"


@pytest.mark.parametrize("reply", [(200, {}, b"<html>"), (200, {}, b"{}"), (502, {}, b"Bad gateway")])
def test_non_slotwise_server_is_detected(cli, target, reply):
    target.replies = [reply]
    assert "check SLOTWISE_URL" in cli("jobs", "list", SLOTWISE_URL=target.url, exit_code=1).stderr


def test_error_names_unreachable_server(cli):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        assert f"No answer from {url}" in cli("health", SLOTWISE_URL=url, exit_code=1).stderr


@pytest.mark.parametrize("variable", ["SLOTWISE_URL", "SLOTWISE_TOKEN"])
def test_malformed_variable_error_has_name_but_not_value(cli, variable):
    error = cli("me", exit_code=1, **{variable: "top secret"}).stderr
    assert variable in error
    assert "top secret" not in error


def test_client_commands_import_no_heavy_libraries(server):
    result = run_slotwise(server.home, "jobs", "list", PYTHONPROFILEIMPORTTIME="1")
    loaded_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.code == 0
    assert "chalicelib.cli.client.http_client" in loaded_modules
    assert not loaded_modules & {"aiohttp", "boto3", "chalicelib.domain.common.model", "rich.console"}


def test_aws_413_response_is_explained(cli, target):
    target.replies = [(413, {}, b'{"message": "Request Too Long"}')]
    error = cli("apply", "-", stdin="jobs: []", SLOTWISE_URL=target.url, exit_code=1).stderr
    assert "too large for AWS Lambda (6 MB once escaped)" in error
