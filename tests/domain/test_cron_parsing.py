import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chalicelib.domain.schedules.cron.description import describe_cron
from chalicelib.domain.schedules.cron.parsing import parse_cron
from chalicelib.domain.schedules.time_zones import load_zone


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("  30\t6   * *\t 1-5 \n", "30 6 * * 1-5"),
        ("@hourly", "0 * * * *"),
        (" @Daily ", "0 0 * * *"),
        ("@midnight", "0 0 * * *"),
        ("@weekly", "0 0 * * 0"),
        ("@monthly", "0 0 1 * *"),
        ("@yearly", "0 0 1 1 *"),
        ("@annually", "0 0 1 1 *"),
    ],
)
def test_whitespace_and_shorthands_parse_to_equal_expressions(text, canonical):
    assert {parse_cron(text)} == {parse_cron(canonical)}


@pytest.mark.parametrize(
    ("text", "problem", "remedy"),
    [
        ("", "'' has 0 fields", "use five (minute, hour, day of month, month, day of week)"),
        ("daily", "'daily' has 1 field;", "'30 6 * * 1-5'"),
        ("0 0 12 * * ?", "'0 0 12 * * ?' has 6 fields", "no seconds, year or command"),
        ("0 0 1 1 * 0 2029", "'0 0 1 1 * 0 2029' has 7 fields", "no seconds, year or command"),
        ("0 9 * * 1, 3", "'0 9 * * 1, 3' has a space after a comma", "use '0 9 * * 1,3'"),
        ("0 ,30 9 * * *", "'0 ,30 9 * * *' has a space before a comma", "use '0,30 9 * * *'"),
        ("0 9 * * * echo a, b", "'0 9 * * * echo a, b' has 8 fields", "no seconds, year or command"),
        ("0\xa09 * * *", "'0\\xa09 * * *' contains U+00A0 (no-break space) at character 2", "a plain space"),
        ("0 9\u3000* * *", "'0 9\\u3000* * *' contains U+3000 (ideographic space) at character 4", "a plain space"),
        ("0," * 200 + "0 * * * *", "the expression has 409 characters", "at most 256"),
        ("@reboot", "'@reboot' names no time", "on request"),
        ("@every 5m", "'@every 5m' is an interval", "'*/5 * * * *'"),
        ("@fortnightly", "'@fortnightly' is not a known shorthand", "@weekly"),
        ("rate(5 minutes)", "'rate(5 minutes)' is an EventBridge rate", "'*/5 * * * *'"),
        ("cron(0 12 * * ? *)", "'cron(0 12 * * ? *)' is EventBridge syntax", "five bare fields"),
        ("at(2027-01-01T00:00:00)", "'at(2027-01-01T00:00:00)' is one instant", "runAt"),
        ("CRON_TZ=UTC 0 0 * * *", "'CRON_TZ=UTC 0 0 * * *' sets a zone", "timeZone"),
        ('"0 0 * * *"', "'\"0 0 * * *\"' is in quotes", "without them"),
        ("60 * * * *", "minute '60' is out of range", "0-59"),
        ("0 9-24 * * *", "hour '9-24' is out of range", "0-23"),
        ("0 0 0 * *", "day of month '0' is out of range", "1-31"),
        ("0 0 * 13 *", "month '13' is out of range", "1-12 or JAN-DEC"),
        ("0 0 * * 8", "day of week '8' is out of range", "0-7 or SUN-SAT"),
        ("0 0 * * monday", "day of week 'monday' has a name longer", "'MON'"),
        ("0 0 * MON *", "month 'MON' is not understood", "JAN-DEC"),
        ("-5 * * * *", "minute '-5' is not understood", "0-59"),
        ("1_0 * * * *", "minute '1_0' is not understood", "0-59"),
        ("1,,2 * * * *", "minute '1,,2' has an empty item", "one comma"),
        ("\u0665 * * * *", "minute '\u0665' has a character that is not ASCII", "0-9"),
        ("0 0 * * 1\u20135", "day of week '1\u20135' has a character that is not ASCII", "plain"),
        ("*/0 * * * *", "minute '*/0' has a step of 0", "1 to 60"),
        ("*/90 * * * *", "minute '*/90' has a step larger than the field", "'0 */3' and '30 1-23/3'"),
        ("0 */36 * * *", "hour '*/36' has a step larger than the field", "1 to 24"),
        ("0 0 * * */14", "day of week '*/14' has a step larger than the field", "'1#1,1#3'"),
        ("5/15 * * * *", "minute '5/15' has a step but no range", "'5-59/15'"),
        ("0 0 * * MON/2", "day of week 'MON/2' has a step but no range", "'1-6/2'"),
        ("/5 * * * *", "minute '/5' has a step but no range", "'*'"),
        ("0 22-2 * * *", "hour '22-2' wraps around", "'22-23,0-2'"),
        ("0 22-4/3 * * *", "hour '22-4/3' wraps around", "'22,1,4'"),
        ("0 0 * DEC-FEB *", "month 'DEC-FEB' wraps around", "'12,1-2'"),
        ("0 8 * * FRI-MON", "day of week 'FRI-MON' wraps around", "'5-7,1'"),
        ("0 8 * * SAT-SUN", "day of week 'SAT-SUN' wraps around", "'6-7'"),
        ("0 0 ? * 1", "day of month '?' is Quartz syntax", "use '*'"),
        ("H/15 * * * *", "minute 'H/15' is Jenkins syntax", "jitter"),
        ("0 R * * *", "hour 'R' asks for a random value", "jitter"),
        ("0~30 * * * *", "minute '0~30' asks for a random value", "jitter"),
        ("0 0 15W * *", "day of month '15W' (the nearest working day)", "a plain date, which differs"),
        ("0 0 LW * *", "day of month 'LW' (the last working day)", "use 'L', which differs"),
        ("0 0 L-3 * *", "day of month 'L-3' (days before the last)", "which differs"),
        ("0 0 * * 6L", "day of week '6L' (the last such weekday)", "'FRI#4' if Sunday is 1"),
        ("0 0 * * 6L", "day of week '6L' (the last such weekday)", "'SAT#4' if it is 0, which differs"),
        ("0 0 * * 0L", "day of week '0L' (the last such weekday)", "use 'SUN#4', which differs"),
        ("0 0 * * tue#L", "day of week 'tue#L' (the last such weekday)", "use 'TUE#4', which differs"),
        ("*/100 * * * *", "minute '*/100' has a step larger than the field", "No schedule runs every 100 minutes"),
        ("0 0 * * L", "day of week 'L' misplaces 'L'", "day of month"),
        ("0 0 5#2 * *", "day of month '5#2' misplaces '#'", "day of week"),
        ("0 0 * * 5#6", "day of week '5#6' names a week that no month has", "#1 to #5"),
        ("0 0 30 2 *", "day of month '30' never comes in month '2'", "'L'"),
        ("0 0 */31 * 5#2", "day of month '*/31' never falls on day of week '5#2'", "use '*'"),
    ],
)
def test_error_names_field_value_and_remedy(text, problem, remedy):
    with pytest.raises(ValueError, match="; ") as error_info:
        parse_cron(text)
    assert str(error_info.value).startswith(problem)
    assert remedy in str(error_info.value).partition("; ")[2]


@pytest.mark.parametrize("step", [step for step in range(61, 1441) if 1440 % step == 0])
def test_hint_for_long_minute_step_has_exactly_that_interval(step):
    with pytest.raises(ValueError, match="For every") as error_info:
        parse_cron(f"*/{step} * * * *")
    hints = re.findall(r"'(\d+ \S+)'", str(error_info.value).partition("For every")[2])
    seconds = sorted(second for hint in hints for second in parse_cron(f"{hint} * * *").times)
    assert seconds == list(range(0, 86_400, step * 60))


FRAGMENTS = st.sampled_from([*"*,-/#?LWH0127@(\n\u00b2\u0665", "31", "60", "9" * 30, "sun", "FEB"])
VALID_FIELD = st.sampled_from(["*", "1", "2", "*/7", "1-5", "2,4"])
FIELDS = st.lists(VALID_FIELD, min_size=5, max_size=5)


@st.composite
def generate_mutated_expression(draw):
    fields = draw(FIELDS)
    fields[draw(st.integers(0, 4))] = "".join(draw(st.lists(FRAGMENTS, min_size=1, max_size=5)))
    return " ".join(fields)


@settings(max_examples=600)
@given(st.one_of(generate_mutated_expression(), FIELDS.map(" ".join), st.text()))
def test_any_text_is_usable_or_rejected_with_remedy(text):
    try:
        cron = parse_cron(text)
    except ValueError as error:
        assert "; use " in str(error) or "; put " in str(error)  # noqa: PT017
    else:
        assert describe_cron(cron)
        assert cron.get_next_slot(datetime(2027, 1, 1, tzinfo=UTC), load_zone("Europe/Berlin"))
