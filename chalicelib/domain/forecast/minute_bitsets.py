"""Sets of minutes, represented as the bits of an integer. A week takes 1.3 KB, and a delay is a bit shift."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from chalicelib.domain.common.time_types import MIN_TIMESTAMP

MINUTE = timedelta(minutes=1)


def to_epoch_minute(instant: datetime) -> int:
    return (instant - MIN_TIMESTAMP) // MINUTE


def from_epoch_minute(minute: int) -> datetime:
    return MIN_TIMESTAMP + minute * MINUTE


def build_bitset(minutes: Iterable[int]) -> int:
    return sum(1 << minute for minute in set(minutes))


def list_set_bits(bits: int) -> list[int]:
    return [match.start() for match in re.finditer("1", f"{bits:b}"[::-1])]


def build_range_bitset(first: int, end: int) -> int:
    """Return the bitset of the minutes in [`first`, `end`)."""
    return (1 << end) - (1 << first) if first < end else 0


def condense_bitsets(weighted_bitsets: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return a few weighted bitsets that have the same sum per minute as `weighted_bitsets`.

    This is binary addition over all minutes at once: `digits[4]` holds the minutes whose sum has the bit of value 4.
    """
    digits: defaultdict[int, int] = defaultdict(int)
    for bits, weight in weighted_bitsets:
        while weight:
            carry, bit_value = bits, weight & -weight
            weight -= bit_value
            while carry:
                digit = digits[bit_value]
                digits[bit_value], carry = digit ^ carry, digit & carry
                bit_value *= 2
    return [(digit, bit_value) for bit_value, digit in digits.items()]


def sum_weights(weighted_bitsets: Iterable[tuple[int, int]], length: int) -> list[int]:
    """Return, for each of `length` minutes, the total weight of the bitsets that contain that minute."""
    sums = [0] * length
    for bits, weight in condense_bitsets(weighted_bitsets):
        for minute in list_set_bits(bits):
            sums[minute] += weight
    return sums
