"""For any input, each parser returns a value or raises its own error, in time linear in the length of the input."""

import random
import signal
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from chalicelib.domain.common.errors import ValidationError
from chalicelib.domain.common.json_documents import MAX_REQUEST_BYTES
from chalicelib.domain.common.time_types import format_duration, format_instant, parse_duration, parse_instant
from chalicelib.domain.imports import crontab
from chalicelib.domain.imports.conversion import ConversionError
from chalicelib.domain.jobs import placeholders
from chalicelib.domain.schedules.cron.description import describe_cron
from chalicelib.domain.schedules.cron.parsing import parse_cron

NOW = datetime(2030, 1, 7, tzinfo=UTC)
VALUES = placeholders.PlaceholderValues(
    "id", ZoneInfo("UTC"), dict.fromkeys(["scheduledTime", "previousSlot", "lastSuccess"], NOW)
)
MUTATION_FRAGMENTS = [*"0123456789 \t\n\r\0*,-/#+:.%'\"\\{}|$=@TZLdhms²٣ßİ\ud800\u2028", "", "", "60", "9999", "9" * 30]
REMEDIES = "; use ", "; put ", "; write ", "; let it ", "; remove ", "; only times ", "is not a real time: "


def check_cron(text):
    expression = parse_cron(text)
    assert describe_cron(expression)
    assert expression.get_next_slot(NOW, VALUES.zone) > NOW


def check_duration(value):
    duration = parse_duration(value)
    assert duration >= timedelta()
    assert parse_duration(format_duration(duration)) == duration


def check_instant(value):
    instant = parse_instant(value)
    assert parse_instant(format_instant(instant)) == instant


def check_text(text):
    assert not placeholders.PLACEHOLDER_START_PATTERN.search(
        placeholders.substitute_placeholders(placeholders.validate_placeholders(text), VALUES)
    )


def check_sql(sql):
    assert not placeholders.PLACEHOLDER_START_PATTERN.search(
        placeholders.bind_placeholders(placeholders.validate_sql_placeholders(sql), VALUES)[0]
    )


VALID_INPUTS = {
    check_cron: ["*/5 1-3,7 * JAN-MAR 5#2", "0 0 L * *", "@daily"],
    check_duration: ["1d2h3m4s", "90", "3650d"],
    check_instant: ["2030-01-31T09:00:00.5Z", "1970-01-01 00:00-01:00", "8999-12-31T23:59:59+00:00"],
    check_text: ["a {{slotwise.scheduledTime - 1d + 2mo | %Y%m%d}} b {{ slotwise.runId }}"],
    check_sql: ["SELECT '{{slotwise.lastSuccess|date}}', $a$ x $a$ /* y */ -- {{slotwise.runId}}"],
}


def generate_mutations(texts, mutation_count=2000):
    rng = random.Random(1)
    for _ in range(mutation_count):
        characters = list(rng.choice(texts))
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(characters) + 1)
            characters[index : index + rng.randrange(2)] = [rng.choice(MUTATION_FRAGMENTS)]
        yield "".join(characters)


def is_accepted(check_input, value):
    try:
        check_input(value)
    except ValueError as error:
        rejection = error
    else:
        return True
    assert type(rejection) is ValueError
    assert any(remedy in str(rejection) for remedy in REMEDIES), (value, rejection)
    return False


def count_converted_jobs(text, is_system_crontab=False):
    """Return the number of lines of the crontab `text` that convert to jobs."""
    job_count = 0
    for line in crontab.parse_job_lines(text):
        try:
            job_count += bool(
                crontab.convert_line(
                    line,
                    is_system=is_system_crontab,
                    select_host=lambda _: crontab.ImportHost("local", None, is_container=False),
                    time_zone=None,
                )
            )
        except ConversionError as error:
            assert "; " in str(error)  # noqa: PT017
    return job_count


@pytest.fixture
def cpu_timeout():
    """Fail the test after 20 seconds of CPU time.

    Each case takes well under a second; a quadratic parser would take minutes.
    """
    previous_handler = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("the parser is still at it"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 20)
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous_handler)


@pytest.mark.parametrize("check_input", VALID_INPUTS)
def test_mutated_text_is_usable_or_rejected_with_remedy(check_input):
    assert {is_accepted(check_input, text) for text in generate_mutations(VALID_INPUTS[check_input])} == {True, False}


@pytest.mark.parametrize("check_input", [check_duration, check_instant])
@pytest.mark.parametrize("value", [None, True, -1, 1.5, 1e308, float("inf"), float("nan"), 10**400, [1], {}], ids=type)
def test_other_json_type_is_rejected_with_remedy(check_input, value):
    assert not is_accepted(check_input, value)


@pytest.mark.parametrize("is_system_crontab", [False, True])
def test_mutated_crontab_line_is_converted_or_skipped(is_system_crontab):
    texts = ["SHELL='/bin/bash'\n5 3 * * 1 root cd /a && b \\%F%c", "MAILTO=a@b.example, c\n@daily root A=1 b"]
    # Requests are UTF-8, so they cannot hold half of a surrogate pair.
    assert {0, 1} <= {
        count_converted_jobs(text.replace("\ud800", ""), is_system_crontab) for text in generate_mutations(texts)
    }


@pytest.mark.parametrize("check_input", VALID_INPUTS)
def test_repeated_fragment_of_maximum_request_size_parses_within_timeout(cpu_timeout, check_input):
    for fragment in "9", " ", " \n", "1,", "'", "e'\\", "$a", "$a ", "/*", "{{ ", "{{slotwise.", "{{slotwise.runId}}":
        for text in VALID_INPUTS[check_input][0], "{{":
            is_accepted(check_input, text + fragment * (MAX_REQUEST_BYTES // len(fragment)) + "!")


@pytest.mark.parametrize(
    ("prefix", "fragment"),
    [
        ("A=b", " "),
        ("A={{", " "),
        ("MAILTO=", "a,"),
        *(("@daily ", fragment) for fragment in ("a", "%", "cd a;", "a=", "\\")),
    ],
)
def test_crontab_line_of_maximum_request_size_converts_within_timeout(cpu_timeout, prefix, fragment):
    assert count_converted_jobs(prefix + fragment * (MAX_REQUEST_BYTES // len(fragment)) + "!\n@daily tidy") >= 1


@pytest.mark.parametrize(("variable_count", "split_line"), [(0, 2001), (20_000, 20_008)])
def test_crontab_with_oversized_output_is_rejected_with_line_to_split_at(cpu_timeout, variable_count, split_line):
    with pytest.raises(ValidationError, match=f"from line {split_line} on; split the file there"):
        count_converted_jobs("".join(f"A{index:05}=\n" for index in range(variable_count)) + "@daily a\n" * 10_000)
