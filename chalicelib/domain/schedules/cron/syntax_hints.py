"""Error hints for expressions that use another scheduler's syntax."""

import math
import re
from collections.abc import Callable

_MINUTES_PER_DAY = 1440
_INTERVAL_ADVICE = (
    "use a step, as in '*/5 * * * *' for every 5 minutes, which differs in that it restarts each hour or day"
)
_LAST_WEEKDAY_PATTERN = re.compile(
    r"(?P<weekday>[0-7]|SUN|MON|TUE|WED|THU|FRI|SAT)#?L|L(?P<number>[0-7])", re.IGNORECASE
)

_EXPRESSION_ADVICE = {
    r"@reboot\b.*": "names no time; use five fields such as '0 6 * * *', or no schedule and run the job on request",
    r"@every\b.*": f"is an interval, not cron; {_INTERVAL_ADVICE}",
    r"rate ?\(.*": f"is an EventBridge rate; {_INTERVAL_ADVICE}",
    r"cron ?\(.*": (
        "is EventBridge syntax; use five bare fields with no year, '*' for '?' and weekdays by name, "
        "as in '0 12 * * MON-FRI'"
    ),
    r"at ?\(.*": "is one instant, not cron; use runAt",
    r"(CRON_)?TZ=.*": "sets a zone; use the five fields alone, and put the zone in timeZone",
    r"['\"].*": "is in quotes; use the five fields without them",
}

_TERM_ADVICE = {
    r"\?": "is Quartz syntax; use '*', and name any weekdays (MON-FRI), since Quartz numbers them differently",
    r"H([(/].*)?": "is Jenkins syntax; use a fixed value, and jitter to spread the load",
    r"R([(/].*)?|\d*~\d*(/\d+)?": "asks for a random value; use a fixed one, and jitter to spread the load",
    r"LW": "(the last working day) is not supported; use 'L', which differs in that it can fall on a weekend",
    r"\d*W": "(the nearest working day) is not supported; use a plain date, which differs when that is on a weekend",
    r"L-\d+": "(days before the last) is not supported; use a plain date, which differs in months of other lengths",
    r"L|L[-/].*|.*-L": (
        "misplaces 'L'; use it as a whole item of the day of month, as in '0 0 15,L * *', "
        "or 'SAT' for Quartz's last day of week"
    ),
    r".*#.*": "misplaces '#'; use it after one day of week, as in '0 0 * * 5#2' for the second Friday",
    r"/\d+": "has a step but no range; use '*' before the slash",
}


def _build_advice_lookup(advice_by_pattern: dict[str, str]) -> Callable[[str], str | None]:
    """Return a function that gives the advice of the first pattern to match a text.

    It runs for every expression, so it uses one regex.
    """
    pattern = re.compile(
        "|".join(f"(?P<form{index}>{regex})" for index, regex in enumerate(advice_by_pattern)), re.IGNORECASE
    )
    advice = {f"form{index}": message for index, message in enumerate(advice_by_pattern.values())}
    return lambda text: advice[str(match.lastgroup)] if (match := pattern.fullmatch(text)) else None


get_expression_advice = _build_advice_lookup(_EXPRESSION_ADVICE)
get_term_advice = _build_advice_lookup(_TERM_ADVICE)


def get_last_weekday_advice(term: str, weekday_names: tuple[str, ...]) -> str | None:
    """Return the advice for a `term` such as `TUE#L` or `6L`, or else None. `weekday_names` start at Sunday."""
    if not (parts := _LAST_WEEKDAY_PATTERN.fullmatch(term)):
        return None
    weekday = (parts["weekday"] or parts["number"]).upper()
    if weekday.isdigit():
        quartz_name, cron_name = (weekday_names[(int(weekday) - first) % 7][:3].upper() for first in (1, 0))
        replacement = f"'{cron_name}#4'"
        if weekday != "0":
            replacement = f"'{quartz_name}#4' if Sunday is 1, as in Quartz and EventBridge, or {replacement} if it is 0"
    else:
        replacement = f"'{weekday}#4'"
    return (
        f"(the last such weekday) is not supported; use {replacement}, "
        "which differs in that it is a week early in months with five such days"
    )


def get_minute_interval_advice(minutes: int) -> str:
    """Return how to run every `minutes` minutes, for an interval longer than an hour."""
    if _MINUTES_PER_DAY % minutes:
        return f"No schedule runs every {minutes} minutes, since that does not divide a day"
    period = math.lcm(minutes, 60)
    fields = [
        f"'{start % 60} {start // 60 or '*'}{'-23' if start else ''}/{period // 60}'"
        for start in range(0, period, minutes)
    ]
    suffix = " in one job each" if len(fields) > 1 else ""
    return f"For every {minutes} minutes, use the minute and hour {' and '.join(fields)}{suffix}"
