"""The argparse types of the suites' options."""

from argparse import ArgumentTypeError


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a count; use a whole number from 1")
    return int(text)


def parse_counts(text: str) -> list[int]:
    return [parse_count(item) for item in text.split(",")]
