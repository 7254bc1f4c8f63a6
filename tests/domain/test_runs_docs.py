import re
from pathlib import Path

from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.states import RunState

PAGE = (Path(__file__).parents[2] / "docs" / "runs.md").read_text()


def test_documented_reason_codes_match_enum():
    rows = re.findall(r"^\| `([a-z-]+)` \|", PAGE.partition("## Reason codes")[2], re.MULTILINE)
    assert sorted(rows) == sorted(ReasonCode)


def test_state_diagram_matches_run_states():
    assert set(re.findall(r"--> ([A-Z]+)", PAGE)) == set(RunState)
