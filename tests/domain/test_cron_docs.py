import re
from pathlib import Path

import pytest

from chalicelib.domain.schedules.cron.description import describe_cron
from chalicelib.domain.schedules.cron.parsing import parse_cron

MANUAL, _, REJECTED_FORMS = (Path(__file__).parents[2] / "docs/cron.md").read_text().partition("## Refused forms")


def test_documented_descriptions_match_implementation():
    examples = re.findall(r"^\| `(.+)` \| (.+) \|$", MANUAL, re.MULTILINE)
    assert examples
    assert [(text, describe_cron(parse_cron(text))) for text, _ in examples] == examples


def test_documented_invalid_forms_are_rejected_and_alternatives_accepted():
    rows = re.findall(r"^\| (`.+`) \| .+ \| (.+) \|$", REJECTED_FORMS, re.MULTILINE)
    assert rows
    for rejected_forms, alternatives in rows:
        for text in rejected_forms.split("`")[1::2]:
            with pytest.raises(ValueError, match="; use "):
                parse_cron(text)
        assert all(parse_cron(text) for text in alternatives.split("`")[1::2] if " " in text)
