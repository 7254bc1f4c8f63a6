import io
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from uuid import uuid4

import pytest

from chalicelib.cli.main import main
from tests.cli.processes import CommandResult, run_server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    home_directory = tmp_path_factory.mktemp("home")
    with run_server(home_directory) as url:
        yield SimpleNamespace(home=home_directory, url=url)


@pytest.fixture
def cli(server, monkeypatch, capsysbinary):
    """Run a command as the user who runs `server`.

    It runs in this process, which is ten times faster than a subprocess.
    """
    for name in [name for name in os.environ if name.startswith("XDG_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(server.home))

    def run_command(*arguments, stdin="", exit_code=0, **variables):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["slotwise", *map(str, arguments)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
            for name, value in variables.items():
                patch.setenv(name, str(value))
            with pytest.raises(SystemExit) as exit_info:
                main()
        stdout, stderr = (stream.decode() for stream in capsysbinary.readouterr())
        code = exit_info.value.code or 0
        result = (
            CommandResult(1, stdout, stderr + code) if isinstance(code, str) else CommandResult(code, stdout, stderr)
        )
        assert result.code == exit_code, result
        return result

    run_command.json = lambda *arguments, **options: json.loads(run_command(*arguments, "--json", **options).stdout)
    return run_command


@pytest.fixture
def name():
    return f"n{uuid4().hex[:8]}"


@pytest.fixture
def editor_token(cli, name):
    """The token of a user who may edit every job and call the `target` server."""
    cli("users", "create", f"editor-{name}")
    cli("grants", "create", f"editor-{name}", "edit", "--folder", "/")
    cli("settings", "update", "--allowed-network", "127.0.0.1/32")
    return cli("users", "tokens", "create", f"editor-{name}").stdout.strip()


@pytest.fixture
def target():
    """An HTTP server that records requests in `calls` and sends `replies` in order, repeating the last reply."""
    recorder = SimpleNamespace(calls=[], replies=[(200, {}, b"done")])

    class Handler(BaseHTTPRequestHandler):
        def send_reply(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            recorder.calls.append(SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body))
            status, headers, content = recorder.replies.pop(0) if recorder.replies[1:] else recorder.replies[0]
            self.send_response(status)
            for header in (headers | {"Content-Length": len(content)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = send_reply

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        recorder.url = f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        yield recorder
        listener.shutdown()
