"""The `slotwise users` commands."""

from typing import Annotated

from typer import Argument, Typer

from chalicelib.cli.client.http_client import build_path, create_client
from chalicelib.cli.errors import CommandError
from chalicelib.cli.options.crud_commands import CrudCommands, Id, Name
from chalicelib.cli.options.flags import Flag, add_flags
from chalicelib.cli.rendering import job_views
from chalicelib.cli.rendering.output import DEFAULT_LIMIT, Json, Limit, print_list, print_result
from chalicelib.cli.rendering.tables import TableColumn, build_time_formatter
from chalicelib.cli.rendering.terminal import Yes, can_prompt, print_note, require_confirmation, show_progress
from chalicelib.cli.rendering.text import Document

app, tokens_app = Typer(), Typer()
app.add_typer(tokens_app, name="tokens", help="Create, list and revoke a user's tokens.", no_args_is_help=True)

_USER_COLUMNS = [
    TableColumn("NAME", "name", wraps=True),
    TableColumn("EMAIL", "email", wraps=True),
    TableColumn("ADMIN", "admin"),
    TableColumn("ACTIVE", "active"),
    TableColumn("SERVICE ACCOUNT", "serviceAccount"),
]
_TOKEN_COLUMNS = [
    TableColumn("ID", "id"),
    TableColumn("CREATED", build_time_formatter("createTime")),
    TableColumn("EXPIRES", build_time_formatter("expireTime")),
    TableColumn("DESCRIPTION", "description", wraps=True),
]

CrudCommands(app, "users", _USER_COLUMNS).add_all(
    Flag("--email EMAIL", "email", "The address for the user's alerts."),
    Flag("--admin/--no-admin", "admin", "An administrator has every permission."),
    Flag("--active/--inactive", "active", "An inactive user's tokens and schedules stop working."),
    Flag("--service-account/--person", "serviceAccount", "A program rather than a person."),
)


@app.command("schedules")
def list_schedules(name: Name, limit: Limit = DEFAULT_LIMIT, as_json: Json = False) -> None:
    """List the schedules of which a user is the author."""
    empty_message = f"{name} is the author of no schedule."
    print_list(
        build_path("users", name, "schedules"), {}, job_views.COLUMNS, limit, as_json, empty_message=empty_message
    )


@app.command("take-over")
def take_over_schedules(name: Name, yes: Yes = False, as_json: Json = False) -> None:
    """Become the author of all of a user's schedules."""
    if not yes and can_prompt():
        require_confirmation(f"Run all of {name}'s schedules with your rights from now on?")
    client, transferred_jobs = create_client(), list[str]()
    with show_progress() as update_progress:
        while True:
            update_progress(f"Taken over {len(transferred_jobs):,} so far")
            result = client.call("POST", build_path("users", name, "take-over"))
            transferred_jobs += result["taken"]
            if result["complete"] or not result["taken"]:
                break
    print_result(
        result | {"taken": transferred_jobs}, as_json, f"Took over {len(transferred_jobs):,} of {name}'s schedules."
    )
    for skipped_job in result["left"]:
        print_note(f"Left {skipped_job['job']}: {skipped_job['why']}")
    if result["left"] or not result["complete"]:
        raise CommandError(f"Some were not taken over; `slotwise users schedules` lists those that {name} still has.")


@app.command("link")
def print_sign_in_link(
    name: Annotated[str | None, Argument(metavar="NAME", show_default="you")] = None, as_json: Json = False
) -> None:
    """Print a one-time link that signs a user in to the console."""
    client = create_client()
    sign_in_link = client.call(
        "POST", build_path("users", name or client.call("GET", build_path("me"))["name"], "sign-in-link")
    )
    if not sign_in_link["url"]:
        raise CommandError("The installation does not know its address yet; set `publicUrl` with `slotwise settings`.")
    print_result(sign_in_link, as_json, sign_in_link["url"])


@tokens_app.command("create")
@add_flags(
    Flag("--description TEXT", "description", "What the token is used for."),
    Flag("--expires-in DURATION", "expiresIn", "Such as 90d; never by default."),
)
def create_token(name: Name, fields: Document, as_json: Json = False) -> None:
    """Create a token for a user and print it. It is shown only once."""
    token = create_client().call("POST", build_path("users", name, "tokens"), fields)
    print_result(token, as_json, token["token"])


@tokens_app.command("list")
def list_tokens(name: Name, limit: Limit = DEFAULT_LIMIT, as_json: Json = False) -> None:
    """List a user's tokens."""
    print_list(
        build_path("users", name, "tokens"), {}, _TOKEN_COLUMNS, limit, as_json, empty_message=f"{name} has no tokens."
    )


@tokens_app.command("revoke")
def revoke_token(name: Name, token_id: Id, as_json: Json = False) -> None:
    """Revoke one of a user's tokens."""
    print_result(
        create_client().call("DELETE", build_path("users", name, "tokens", token_id)), as_json, f"Revoked {token_id}."
    )
