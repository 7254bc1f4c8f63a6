"""The `slotwise connections` commands."""

from typer import Typer

from chalicelib.cli.client.http_client import build_path, create_client
from chalicelib.cli.errors import CommandError
from chalicelib.cli.options import secrets
from chalicelib.cli.options.crud_commands import DESCRIPTION_FLAG, CrudCommands, Name
from chalicelib.cli.options.flags import Flag, parse_integer
from chalicelib.cli.rendering.output import Json, print_result
from chalicelib.cli.rendering.tables import TableColumn
from chalicelib.cli.rendering.terminal import show_progress

app = Typer()


_COLUMNS = [
    TableColumn("NAME", "name", wraps=True),
    TableColumn("KIND", "kind"),
    TableColumn("ADDRESS", lambda connection: connection["url"] or connection["roleArn"], wraps=True),
    TableColumn("SECRET", "hasSecret"),
]

CrudCommands(app, "connections", _COLUMNS).add_all(
    Flag("--kind KIND", "kind", "http, sql, smtp or aws."),
    Flag("--url URL", "url", "The URL, without the password."),
    Flag("--header NAME", "header", "http: send the secret as this header."),
    Flag("--from EMAIL", "from", "smtp: the sender."),
    Flag("--role-arn ARN", "roleArn", "aws: the role to assume."),
    Flag("--max-concurrency N", "maxConcurrency", "The maximum number of concurrent attempts.", parse_integer),
    Flag(
        "--secret-prompt",
        "secret",
        "Prompt for the secret, without echo.",
        lambda _: secrets.prompt_secret("Secret"),
    ),
    Flag("--secret-stdin", "secret", "Read the secret from stdin.", lambda _: secrets.read_stdin_secret()),
    Flag("--secret-env VARIABLE", "secret", "Read the secret from this variable.", secrets.read_env_secret),
    DESCRIPTION_FLAG,
)


@app.command("test")
def check_connection(name: Name, as_json: Json = False) -> None:
    """Test a connection; exit with 1 if the test fails."""
    with show_progress() as update_progress:
        update_progress(f"Trying {name}")
        result = create_client().call("POST", build_path("connections", name, "test"))
    if result["ok"] or as_json:
        print_result(result, as_json, result["message"])
    if not result["ok"]:
        raise CommandError(result["message"])
