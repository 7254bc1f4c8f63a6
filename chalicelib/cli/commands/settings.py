"""The `slotwise settings` commands."""

from typer import Typer

from chalicelib.cli.client.http_client import create_client
from chalicelib.cli.options.crud_commands import Revision, require_changes
from chalicelib.cli.options.flags import Flag, add_flags, add_generic_flags, parse_integer
from chalicelib.cli.rendering.output import Json, print_document
from chalicelib.cli.rendering.text import Document

app = Typer()

_FLAGS = [
    Flag("--time-zone -z ZONE", "timeZone", "The default time zone of jobs."),
    Flag("--public-url URL", "publicUrl", "The base URL of links and callbacks."),
    Flag("--mail-connection NAME", "mailConnection", "The SMTP connection that sends alerts."),
    Flag(
        "--allowed-network CIDR...", "allowedNetworks", "Private networks that any job may call. Give the whole list."
    ),
    Flag(
        "--allowed-mail-domain DOMAIN...", "allowedMailDomains", "Domains that any user may email. Give the whole list."
    ),
    Flag("--history-days N", "historyDays", "The retention period of runs, in days.", parse_integer),
    Flag(
        "--worker-capacity N",
        "workerCapacity",
        "A minute with more starts than this counts as crowded.",
        parse_integer,
    ),
]


@app.command("show")
def show_settings(as_json: Json = False) -> None:
    """Show the settings."""
    _print_settings(create_client().get("/settings"), as_json)


@app.command("update")
@add_flags(*add_generic_flags(_FLAGS))
def update_settings(fields: Document, revision: Revision = None, as_json: Json = False) -> None:
    """Change the given settings."""
    _print_settings(create_client().call("PATCH", "/settings", require_changes(fields), revision=revision), as_json)


def _print_settings(settings: Document, as_json: bool) -> None:
    print_document(
        settings if as_json else {name: "-" if value in (None, []) else value for name, value in settings.items()},
        as_json,
    )
