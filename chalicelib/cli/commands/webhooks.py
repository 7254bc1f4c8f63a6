"""The `slotwise webhooks` commands."""

from typer import Typer

from chalicelib.cli.client.http_client import build_path, create_client
from chalicelib.cli.client.polling import Wait
from chalicelib.cli.commands.deliveries import print_test_delivery
from chalicelib.cli.options.crud_commands import DESCRIPTION_FLAG, CrudCommands, Name, Revision
from chalicelib.cli.options.flags import Flag, add_flags
from chalicelib.cli.rendering.output import Json, print_result
from chalicelib.cli.rendering.tables import TableColumn
from chalicelib.cli.rendering.text import Document

app = Typer()

KEEP_OLD_KEY_FLAG = Flag("--keep-old-for DURATION", "keepOldFor", "How long the old key also signs; 1d by default.")

_COLUMNS = [
    TableColumn("NAME", "name", wraps=True),
    TableColumn("URL", "url", wraps=True),
    TableColumn("EVENTS", lambda webhook: webhook["events"] or "all", wraps=True),
]

CrudCommands(app, "webhooks", _COLUMNS).add_all(
    Flag("--url URL", "url", "The URL that receives the events."),
    Flag("--event TYPE...", "events", "Such as job.failed; may be repeated. All by default, or with ''."),
    DESCRIPTION_FLAG,
)


@app.command("rotate-key")
@add_flags(KEEP_OLD_KEY_FLAG)
def rotate_signing_key(name: Name, fields: Document, revision: Revision = None, as_json: Json = False) -> None:
    """Create and print a new signing key. It is shown only once."""
    key = create_client().call("POST", build_path("webhooks", name, "signing-key"), fields, revision=revision)
    print_result(key, as_json, key["key"])


@app.command("test")
def send_test_event(name: Name, wait: Wait = False, as_json: Json = False) -> None:
    """Send a test event to a webhook."""
    client = create_client()
    print_test_delivery(client, client.call("POST", build_path("webhooks", name, "test")), wait, as_json)
