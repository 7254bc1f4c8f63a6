"""Compares the cron implementation with croniter, an independent oracle, on wall time.

test_cron_clock_changes.py covers UTC offset transitions, where the two differ on purpose.
"""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from croniter import croniter

from chalicelib.domain.schedules.cron.fields import MONTH_NAMES, WEEKDAY_NAMES
from chalicelib.domain.schedules.cron.parsing import parse_cron
from chalicelib.domain.schedules.time_zones import load_zone

EXPRESSION_COUNT = 100
SLOT_COUNT = 5
ZONE_NAMES = ["UTC", "Asia/Kathmandu", "Pacific/Honolulu"]  # Each has a constant UTC offset in the tested years.


def generate_field(rng, low, high, extra_terms=()):
    def generate_term():
        first, last = sorted(rng.sample(range(low, high + 1), 2))
        step = rng.randint(1, last - first)
        return rng.choice([f"{first}", f"{last}", f"{first}-{last}", f"{first}-{last}/{step}", *extra_terms])

    terms = ",".join(generate_term() for _ in range(rng.randint(1, 3)))
    return rng.choice(["*", f"*/{rng.randint(2, high // 2)}", terms, terms])


def generate_expression(rng):
    month = generate_field(rng, 1, 12, [rng.choice(MONTH_NAMES)[:3]])
    date = generate_field(rng, 1, 31, ["L"])
    weekday = generate_field(rng, 0, 7, [rng.choice(WEEKDAY_NAMES)[:3]])
    if rng.random() < 0.1:
        date, weekday = "*", f"{rng.randint(0, 6)}#{rng.randint(1, 5)}"
    return f"{generate_field(rng, 0, 59)} {generate_field(rng, 0, 23)} {date} {month} {weekday}"


@pytest.mark.parametrize("seed", range(5))
def test_slots_equal_those_of_croniter(seed):
    rng = Random(seed)
    for _ in range(EXPRESSION_COUNT):
        expression, zone = generate_expression(rng), load_zone(rng.choice(ZONE_NAMES))
        wall_time = datetime.fromisoformat("2030-01-01") + timedelta(seconds=rng.randrange(4 * 366 * 86_400))
        # `implement_cron_bug` selects Debian's rule: a day must match both day fields if either starts with `*`.
        oracle = croniter(expression, wall_time, implement_cron_bug=True)
        expected = [oracle.get_next(datetime).replace(tzinfo=zone).astimezone(UTC) for _ in range(SLOT_COUNT)]

        cron, after = parse_cron(expression), wall_time.replace(tzinfo=zone)
        case = f"{expression!r} after {after}"
        assert [cron.get_next_slot(time, zone) for time in [after, *expected[:-1]]] == expected, case
        assert cron.count_slots(after, expected[-1], zone) == SLOT_COUNT, case
        assert cron.get_latest_slots(after, expected[-1], zone, 2) == expected[-2:], case
