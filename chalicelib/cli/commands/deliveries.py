"""The `slotwise deliveries` commands."""

from typer import Typer

from chalicelib.cli.client.http_client import CliClient, build_path, create_client
from chalicelib.cli.client.polling import poll_until
from chalicelib.cli.errors import CommandError
from chalicelib.cli.options.crud_commands import CrudCommands, Id
from chalicelib.cli.options.flags import Flag
from chalicelib.cli.rendering.output import Json, print_result
from chalicelib.cli.rendering.run_views import print_with_attempts
from chalicelib.cli.rendering.tables import TableColumn
from chalicelib.cli.rendering.text import Document, format_local_time, format_value

app = Typer()


def _format_recipients(delivery: Document) -> str:
    return format_value(delivery["webhook"] or delivery["to"])


_COLUMNS = [
    TableColumn("ID", "id", unbreakable=True),
    TableColumn("EVENT", lambda delivery: delivery["event"]["type"]),
    TableColumn("TO", _format_recipients, wraps=True),
    TableColumn("STATE", "state"),
    TableColumn("JOB", lambda delivery: delivery["event"]["job"], wraps=True, optional=True),
    TableColumn("TIME", lambda delivery: format_local_time(delivery["event"]["timestamp"])),
]

CrudCommands(app, "deliveries", _COLUMNS).add_list(
    Flag("--job NAME", "job", "Only this job's deliveries."),
    Flag("--webhook NAME", "webhook", "Only this webhook's deliveries."),
    Flag("--state STATE", "state", "PENDING, DELIVERED, FAILED or WITHHELD.", str.upper),
)


@app.command("show")
def show_delivery(delivery_id: Id, as_json: Json = False) -> None:
    """Show a delivery and its attempts."""
    print_with_attempts(create_client().get(build_path("deliveries", delivery_id)), as_json)


def print_test_delivery(client: CliClient, delivery: Document, wait: bool, as_json: bool) -> None:
    """Print the state of a test delivery.

    With `wait`, wait only for the first attempt, because a failed delivery is retried for about a day.
    """
    if wait:
        delivery = poll_until(
            client, build_path("deliveries", delivery["id"]), lambda latest: bool(_get_finished_attempts(latest))
        )
    print_result(
        delivery, as_json, f"The test {delivery['id']} to {_format_recipients(delivery)} is {delivery['state']}."
    )
    if wait and delivery["state"] != "DELIVERED":
        raise CommandError(format_value(_get_finished_attempts(delivery)[-1]["reason"]) or "It was not delivered.")


def _get_finished_attempts(delivery: Document) -> list[Document]:
    return [attempt for attempt in delivery["attempts"] if attempt["outcome"]]
