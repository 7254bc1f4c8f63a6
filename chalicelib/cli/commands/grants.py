"""The `slotwise grants` commands, and `me` and `folders`, which show the caller's own permissions."""

from typing import Annotated

from typer import Argument, Typer

from chalicelib.cli.client.http_client import build_path, create_client
from chalicelib.cli.options.crud_commands import CrudCommands, Id
from chalicelib.cli.options.flags import Flag, add_flags
from chalicelib.cli.rendering.output import DEFAULT_LIMIT, Json, Limit, print_document, print_list, print_result
from chalicelib.cli.rendering.tables import TableColumn, print_table
from chalicelib.cli.rendering.text import Document

app = Typer()


def _format_scope(grant: Document) -> str:
    scope = next(scope for scope in ("folder", "connection", "environment") if grant[scope] is not None)
    return f"{scope} {grant[scope] or '/'}"


def _format_grant(grant: Document) -> str:
    return f"{grant['user']} holds {grant['right']} on the {_format_scope(grant)} (grant {grant['id']})."


_COLUMNS = [
    TableColumn("ID", "id"),
    TableColumn("USER", "user", wraps=True),
    TableColumn("RIGHT", "right"),
    TableColumn("ON", _format_scope, wraps=True),
]


@app.command("create")
@add_flags(
    Flag("--folder PATH", "folder", "For VIEW, RUN, EDIT and MANAGE; / is the root."),
    Flag("--connection NAME", "connection", "For CONNECT."),
    Flag("--environment NAME", "environment", "For USE."),
)
def create_grant(
    user: Annotated[str, Argument(metavar="USER")],
    right: Annotated[str, Argument(metavar="RIGHT")],
    fields: Document,
    as_json: Json = False,
) -> None:
    """Grant a permission to a user."""
    grant = create_client().call("POST", "/grants", fields | {"user": user, "right": right.upper()})
    print_result(grant, as_json, _format_grant(grant))


CrudCommands(app, "grants", _COLUMNS).add_list(Flag("--user USER", "user", "Only this user's grants."))


@app.command("show")
def show_grant(grant_id: Id, as_json: Json = False) -> None:
    """Show a grant."""
    grant = create_client().get(build_path("grants", grant_id))
    print_result(grant, as_json, _format_grant(grant))


@app.command("delete")
def revoke_grant(grant_id: Id, as_json: Json = False) -> None:
    """Revoke a grant."""
    print_result(create_client().call("DELETE", build_path("grants", grant_id)), as_json, f"Revoked {grant_id}.")


def show_current_user(as_json: Json = False) -> None:
    client = create_client()
    user = client.get("/me")
    print_document(user if as_json else {"server": client.url} | user | {"grants": None}, as_json)
    if user["grants"] and not as_json:
        print()
        print_table(_COLUMNS, user["grants"])


def list_folders(limit: Limit = DEFAULT_LIMIT, as_json: Json = False) -> None:
    columns = [TableColumn("FOLDER", "path", wraps=True), TableColumn("YOUR RIGHT", "right")]
    print_list("/folders", {}, columns, limit, as_json, empty_message="No folders yet. A job's --folder creates one.")
