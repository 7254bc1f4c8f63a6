import pytest

from chalicelib.engine import messages

JOB_ID = "0123456789abcdef"
RUN_ID = f"{JOB_ID}-20300101T090000Z"
CELL_ID = f"{RUN_ID}-000001000000ff-cell"


@pytest.mark.parametrize(
    ("message_id", "expected"),
    [
        (RUN_ID, messages.StartRun(RUN_ID)),
        (CELL_ID, messages.StartRun(CELL_ID)),
        (f"{RUN_ID}_", messages.AdvanceRun(RUN_ID)),
        (f"{CELL_ID}_2_0", messages.AdvanceRun(CELL_ID)),
        (JOB_ID, messages.ClaimSlots(JOB_ID)),
        ("shard-12", messages.DispatchShard(12)),
        (f"backfill-{RUN_ID}", messages.AdvanceBackfill(f"backfill-{RUN_ID}")),
        ("alert-20300101T090000Z", messages.SendDelivery("alert-20300101T090000Z")),
        ("", None),
        (f"{JOB_ID}_", None),
        (f"{RUN_ID}x", None),
        ("shard-x", None),
        ("shard-12345", None),
    ],
)
def test_format_of_id_determines_message(message_id, expected):
    assert messages.parse_message_id(message_id) == expected
