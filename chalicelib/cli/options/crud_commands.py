"""The generic commands that most resource types share: list, show, create, update and delete."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option, Typer

from chalicelib.cli.client.http_client import build_path, create_client
from chalicelib.cli.errors import CommandError
from chalicelib.cli.options.flags import Flag, add_flags, add_generic_flags
from chalicelib.cli.rendering.output import DEFAULT_LIMIT, Json, Limit, print_document, print_list, print_result
from chalicelib.cli.rendering.tables import TableColumn
from chalicelib.cli.rendering.terminal import Yes, can_prompt, require_confirmation
from chalicelib.cli.rendering.text import Document

Name = Annotated[str, Argument(metavar="NAME", show_default=False)]
Id = Annotated[str, Argument(metavar="ID", show_default=False)]
NewName = Annotated[str | None, Argument(metavar="NAME", help="May be in --file instead.", show_default=False)]
Revision = Annotated[int | None, Option(min=0, metavar="N", help="Fail unless this is the current revision.")]

DESCRIPTION_FLAG = Flag("--description TEXT", "description", "A free-text description.")
RENAME_FLAG = Flag("--name NAME", "name", "A new name.")


def add_name(name: str | None, fields: Document) -> Document:
    return fields if name is None else fields | {"name": name}


def require_changes(fields: Document) -> Document:
    if not fields:
        raise CommandError("Nothing to change; --help lists the flags.")
    return fields


@dataclass(frozen=True)
class CrudCommands:
    app: Typer
    path: str
    columns: Sequence[TableColumn]

    def add_all(self, *flags: Flag) -> None:
        self.add_create(*flags)
        self.add_list()
        self.add_show()
        self.add_update(*flags)
        self.add_delete()

    def add_create(self, *flags: Flag) -> None:
        @self.app.command("create", help="Create one.")
        @add_flags(*add_generic_flags(flags))
        def create_resource(fields: Document, name: NewName = None, as_json: Json = False) -> None:
            print_document(create_client().call("POST", build_path(self.path), add_name(name, fields)), as_json)

    def add_list(self, *filters: Flag, empty_message: str | None = None) -> None:
        @self.app.command("list", help=f"List {self.path}.")
        @add_flags(*filters)
        def list_resources(fields: Document, limit: Limit = DEFAULT_LIMIT, as_json: Json = False) -> None:
            print_list(
                build_path(self.path),
                fields,
                self.columns,
                limit,
                as_json,
                empty_message=empty_message or f"No {self.path} yet.",
            )

    def add_show(self) -> None:
        @self.app.command("show", help="Show one.")
        def show_resource(name: Name, as_json: Json = False) -> None:
            print_document(create_client().get(build_path(self.path, name)), as_json)

    def add_update(self, *flags: Flag) -> None:
        @self.app.command("update", help="Change the given fields of one.")
        @add_flags(*add_generic_flags([*flags, RENAME_FLAG]))
        def update_resource(name: Name, fields: Document, revision: Revision = None, as_json: Json = False) -> None:
            print_document(
                create_client().call("PATCH", build_path(self.path, name), require_changes(fields), revision=revision),
                as_json,
            )

    def add_delete(self) -> None:
        @self.app.command("delete", help="Delete one.")
        def delete_resource(name: Name, revision: Revision = None, yes: Yes = False, as_json: Json = False) -> None:
            client, path = create_client(), build_path(self.path, name)
            if not yes and can_prompt():
                # The confirmation covers the resource as it is now, not an edit made while the prompt waits.
                revision = client.get(path).get("revision") if revision is None else revision
                require_confirmation(f"Delete {name} from the {self.path}?")
            print_result(client.call("DELETE", path, revision=revision), as_json, f"Deleted {name}.")
