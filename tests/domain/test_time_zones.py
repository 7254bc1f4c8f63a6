import zoneinfo
from datetime import datetime, timedelta
from importlib.resources import files

import pytest

from chalicelib.domain.schedules.time_zones import load_zone


@pytest.mark.parametrize("name", ["UTC", "Europe/Berlin", "America/Argentina/Salta", "US/Eastern", "Etc/GMT-2"])
def test_zone_is_cached_and_keeps_name(name):
    assert load_zone(name).key == name
    assert load_zone(name) is load_zone(name)


def test_system_time_zone_database_is_ignored(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia/Thimphu").write_bytes(files("tzdata.zoneinfo").joinpath("UTC").read_bytes())
    zoneinfo.reset_tzpath([tmp_path])
    try:
        thimphu = load_zone.__wrapped__("Asia/Thimphu")
    finally:
        zoneinfo.reset_tzpath()
    assert datetime(2027, 1, 1, tzinfo=thimphu).utcoffset() == timedelta(hours=6)


def get_error_message(name):
    with pytest.raises(ValueError, match="not an IANA zone") as error_info:
        load_zone(name)
    return str(error_info.value)


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("Europe/Berln", "Europe/Berlin"),
        ("europe/berlin", "Europe/Berlin"),
        (" Europe/Berlin", "Europe/Berlin"),
        ("Berlin", "Europe/Berlin"),
        ("new york", "America/New_York"),
        ("Europe/Sydney", "Australia/Sydney"),
        ("utc", "UTC"),
    ],
)
def test_misspelled_name_suggests_closest_zone(name, suggestion):
    assert get_error_message(name) == f"{name!r} is not an IANA zone; try {suggestion!r}"


@pytest.mark.parametrize(
    ("name", "suggestion"), [("pst", "America/Los_Angeles"), ("EST", "America/New_York"), ("CEST", "Europe/Berlin")]
)
def test_abbreviation_suggests_iana_zone(name, suggestion):
    assert get_error_message(name) == f"{name!r} is an abbreviation, not an IANA zone; try {suggestion!r}"


@pytest.mark.parametrize(("name", "suggestion"), [("+02:00", "Etc/GMT-2"), ("GMT-5", "Etc/GMT+5"), ("UTC +0", "UTC")])
def test_offset_suggests_etc_zone_with_opposite_sign(name, suggestion):
    assert get_error_message(name).endswith(f"or {suggestion!r} for that fixed offset")


@pytest.mark.parametrize(
    "name", ["", "Europe", "Asia/Mumbai", "+05:30", "UTC+99", "Factory", "localtime", "../zones", "zone.tab", "\0"]
)
def test_unrecognized_name_suggests_example(name):
    assert get_error_message(name) == f"{name!r} is not an IANA zone; use a name such as 'Europe/Berlin' or 'UTC'"


def test_long_name_is_truncated_in_error():
    assert len(get_error_message("x" * 100_000)) < 200
