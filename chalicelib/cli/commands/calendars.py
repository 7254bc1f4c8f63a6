"""The `slotwise calendars` commands."""

import re

from typer import Typer

from chalicelib.cli.options.crud_commands import DESCRIPTION_FLAG, CrudCommands
from chalicelib.cli.options.flags import Flag
from chalicelib.cli.rendering.tables import TableColumn
from chalicelib.cli.rendering.text import Document

app = Typer()

_WINDOW_PATTERN = re.compile(r"(?P<days>[a-z]+(?:,[a-z]+)*)? *(?:(?P<from>[\d:]+)-(?P<to>[\d:]+))?")


def _parse_window(text: str) -> Document:
    if not (match := _WINDOW_PATTERN.fullmatch(text.strip().lower())):
        raise ValueError(f"{text!r} is not a window; write 'sat,sun', '22:00-06:00' or 'fri 16:00-24:00'")
    window = {"days": match["days"] and match["days"].split(","), "from": match["from"], "to": match["to"]}
    return {name: value for name, value in window.items() if value}


def _parse_period(text: str) -> Document:
    start_time, separator, end_time = text.partition("/")
    if text and not separator:
        raise ValueError(f"{text!r} is not a period; write '2030-12-20T18:00:00Z/2031-01-06T06:00:00Z'")
    return {"from": start_time, "to": end_time} if text else {}


_COLUMNS = [
    TableColumn("NAME", "name", wraps=True),
    TableColumn("ZONE", lambda calendar: calendar["timeZone"] or "each job's"),
    TableColumn("DATES", lambda calendar: len(calendar["dates"])),
    TableColumn("WINDOWS", lambda calendar: len(calendar["windows"])),
    TableColumn("PERIODS", lambda calendar: len(calendar["periods"])),
    TableColumn("HOLIDAYS", "holidays", wraps=True),
    TableColumn("DESCRIPTION", "description", wraps=True, optional=True),
]

CrudCommands(app, "calendars", _COLUMNS).add_all(
    Flag("--date DATE...", "dates", "2030-12-24, or 12-24 for every year."),
    Flag("--window WINDOW...", "windows", "Such as 'sat,sun' or 'fri 22:00-06:00'.", _parse_window, is_list=True),
    Flag("--period FROM/TO...", "periods", "Once, between two instants.", _parse_period, is_list=True),
    Flag("--holidays REGION...", "holidays", "A region's public holidays, such as DE or US-CA."),
    Flag("--time-zone ZONE", "timeZone", "An IANA name. By default, the zone of each job."),
    DESCRIPTION_FLAG,
)
