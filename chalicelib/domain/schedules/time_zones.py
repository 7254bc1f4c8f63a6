"""Loads time zones from the tzdata wheel, so that every machine calculates the same slots."""

import re
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

# IANA keeps a few of these as legacy names, but its EST and MST have no daylight saving time, which users seldom
# intend.
_ABBREVIATIONS = {
    abbreviation: zone_name
    for zone_name, abbreviations in {
        "America/New_York": "ET EST EDT",
        "America/Chicago": "CT CST CDT",
        "America/Denver": "MT MST MDT",
        "America/Los_Angeles": "PT PST PDT",
        "Pacific/Honolulu": "HST",
        "Europe/London": "BST",
        "Europe/Lisbon": "WET WEST",
        "Europe/Berlin": "CET CEST MET",
        "Europe/Athens": "EET EEST",
        "Europe/Moscow": "MSK",
        "Asia/Kolkata": "IST",
        "Asia/Tokyo": "JST",
        "Australia/Sydney": "AEST AEDT",
    }.items()
    for abbreviation in abbreviations.split()
}
_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT)?(?P<hours>[+-][0-9]{1,2})(?::?(?P<minutes>[0-9]{2}))?")
_MAX_QUOTED_LENGTH = 64  # Twice the length of the longest zone name.


@cache
def load_zone(name: str) -> ZoneInfo:
    if name not in _load_zone_names():
        raise ValueError(_describe_unknown_zone(name[:_MAX_QUOTED_LENGTH]))
    with files("tzdata.zoneinfo").joinpath(name).open("rb") as data:
        return ZoneInfo.from_file(data, key=name)


@cache
def _load_zone_names() -> frozenset[str]:
    names = files("tzdata").joinpath("zones").read_text(encoding="ascii").split()
    return frozenset(names).difference(_ABBREVIATIONS, ["Factory"])


def _describe_unknown_zone(name: str) -> str:
    normalized = name.strip().upper().replace(" ", "_")
    if normalized in _ABBREVIATIONS:
        return f"{name!r} is an abbreviation, not an IANA zone; try {_ABBREVIATIONS[normalized]!r}"
    offset = _OFFSET_PATTERN.fullmatch(normalized.replace("_", ""))
    suggestion = _find_fixed_offset_zone(offset) if offset else _find_closest_zone(normalized)
    if suggestion is None:
        return f"{name!r} is not an IANA zone; use a name such as 'Europe/Berlin' or 'UTC'"
    if offset:
        return (
            f"{name!r} is not an IANA zone; use a name such as 'Europe/Berlin', or {suggestion!r} for that fixed offset"
        )
    return f"{name!r} is not an IANA zone; try {suggestion!r}"


def _find_fixed_offset_zone(offset: re.Match[str]) -> str | None:
    hours = int(offset["hours"])
    name = f"Etc/GMT{-hours:+}" if hours else "UTC"  # These names use the POSIX sign: east is negative.
    return name if name in _load_zone_names() and not int(offset["minutes"] or 0) else None


def _find_closest_zone(normalized: str) -> str | None:
    if exact_match := next((name for name in _load_zone_names() if name.upper() == normalized), None):
        return exact_match
    # Only cities are compared, because the shared prefix "Asia/" would make Mumbai a close match for Dubai.
    cities = {_get_city(name): name for name in sorted(_load_zone_names())}
    close_matches = get_close_matches(_get_city(normalized), cities, n=1, cutoff=0.8)
    return cities[close_matches[0]] if close_matches else None


def _get_city(name: str) -> str:
    return name.rpartition("/")[2].upper()
