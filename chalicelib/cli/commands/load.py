"""The `slotwise load` command."""

from collections import Counter
from datetime import datetime
from math import ceil
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from typer import Option

from chalicelib.cli.client.http_client import build_path, create_client
from chalicelib.cli.rendering.output import Json, print_json
from chalicelib.cli.rendering.tables import TableColumn, print_table
from chalicelib.cli.rendering.terminal import Yes, print_note, require_confirmation
from chalicelib.cli.rendering.text import Document

_HEATMAP_CHARACTERS = ".:+*#"
_MAX_LISTED_MINUTES = 10
_SUGGESTION_COLUMNS = [
    TableColumn("JOB", "job", wraps=True),
    TableColumn("SCHEDULE", "schedule"),
    TableColumn("SUGGESTED", "suggested"),
]


def show_load_forecast(
    days: Annotated[int, Option(metavar="N", help="The number of days to forecast.")] = 7,
    time_zone: Annotated[
        str | None, Option(metavar="ZONE", help="An IANA name; the installation's by default.")
    ] = None,
    apply: Annotated[bool, Option("--apply", help="Apply the suggested moves.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    client = create_client()
    forecast = client.get("/load", {"days": days, "timeZone": time_zone})
    if as_json:
        print_json(forecast)
    else:
        _print_forecast(forecast)
    if apply and (suggestions := forecast["suggestions"]):
        if not yes:
            require_confirmation(f"Make these {len(suggestions)} moves? The schedules will then run with your rights.")
        for suggestion in suggestions:
            client.call(
                "PATCH",
                build_path("jobs", suggestion["jobId"]),
                {"schedule": suggestion["suggested"]},
                revision=suggestion["revision"],
            )
            print_note(f"Moved {suggestion['job']} to {suggestion['suggested']}.")


def _print_forecast(forecast: Document) -> None:
    try:
        zone = ZoneInfo(forecast["timeZone"])
    except ZoneInfoNotFoundError:  # The server's time zone database may be newer than the client's.
        zone = ZoneInfo("UTC")
    start_counts: Counter[tuple[str, int]] = Counter()
    for hour in forecast["hours"]:
        local_hour = datetime.fromisoformat(hour["time"]).astimezone(zone)
        start_counts[f"{local_hour:%a %m-%d}", local_hour.hour] += hour["starts"]
    max_count = max(start_counts.values())
    print(" " * 9, *(f"{hour:02}" for hour in range(24)))
    for day in dict.fromkeys(day for day, _ in start_counts):
        print(day, *(_format_heatmap_cell(start_counts.get((day, hour)), max_count) for hour in range(24)))
    print(f"Starts an hour in {zone.key}, from none (.) to {max_count:,} (#).")
    print(f"\nMinutes with more than {forecast['workerCapacity']:,} starts: {len(forecast['crowded']):,}")
    for minute in sorted(forecast["crowded"], key=lambda minute: -minute["starts"])[:_MAX_LISTED_MINUTES]:
        print(f"{datetime.fromisoformat(minute['time']).astimezone(zone):%a %m-%d %H:%M}  {minute['starts']:,}")
    if forecast["suggestions"]:
        print("\nMoves that --apply makes:")
        print_table(_SUGGESTION_COLUMNS, forecast["suggestions"])


def _format_heatmap_cell(start_count: int | None, max_count: int) -> str:
    return (
        "  "
        if start_count is None
        else _HEATMAP_CHARACTERS[ceil(start_count * (len(_HEATMAP_CHARACTERS) - 1) / max(max_count, 1))] * 2
    )
