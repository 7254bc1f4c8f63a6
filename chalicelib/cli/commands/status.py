"""The `slotwise preview` and `slotwise health` commands."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from typer import Argument

from chalicelib.cli.client.http_client import create_client
from chalicelib.cli.options.flags import Flag, add_flags, parse_integer
from chalicelib.cli.options.job_flags import TIME_ZONE_FLAG
from chalicelib.cli.rendering.output import Json, print_result
from chalicelib.cli.rendering.terminal import print_note
from chalicelib.cli.rendering.text import Document

_TIME_FORMAT = "%a %Y-%m-%d %H:%M %Z"


@add_flags(
    TIME_ZONE_FLAG,
    Flag("--after TIME", "after", "Start from this instant instead of now."),
    Flag("--count -n N", "count", "The number of slots to list.", parse_integer),
    Flag("--jitter DURATION", "jitter", "Start up to this long after each slot."),
    Flag("--name JOB", "name", "The job name from which the --jitter delay is derived."),
    Flag("--skip-calendar NAME...", "skipCalendars", "Omit the slots that this calendar skips."),
)
def preview_schedule(cron: Annotated[str, Argument(metavar="CRON")], fields: Document, as_json: Json = False) -> None:
    response = create_client().call("POST", "/preview", fields | {"schedule": cron})
    print_result(response, as_json, f"{response['description']} ({response['timeZone']})")
    if not as_json:
        for instant in map(datetime.fromisoformat, response["next"]):
            print(_format_in_both_zones(instant, response["timeZone"]))
        if "jitter" in fields:
            delay = response["delay"]
            print_note(
                f"Each is {delay} after its slot." if delay else "These are the slots; add --name to see the delay."
            )
        for skipped in response["skipped"]:
            print_note(
                f"Not {_format_in_both_zones(datetime.fromisoformat(skipped['time']), response['timeZone'])}. "
                f"{skipped['why']}"
            )


def check_health(as_json: Json = False) -> None:
    client = create_client()
    response = client.get("/health")
    tick_age_seconds = response["lastTickAgeSeconds"]
    tick_status = (
        "there has been no tick yet" if tick_age_seconds is None else f"the last tick was {tick_age_seconds:,} s ago"
    )
    print_result(response, as_json, f"{client.url} and its store answer; {tick_status}.")


def _format_in_both_zones(instant: datetime, zone: str) -> str:
    client_time = instant.astimezone()
    try:
        schedule_time = instant.astimezone(ZoneInfo(zone))
    except ZoneInfoNotFoundError:  # The server's time zone database may be newer than the client's.
        schedule_time = client_time
    time_format = _TIME_FORMAT.replace("%M", "%M:%S") if instant.second else _TIME_FORMAT
    return f"{schedule_time:{time_format}}" + (
        f"   here {client_time:{time_format}}" if schedule_time.utcoffset() != client_time.utcoffset() else ""
    )
