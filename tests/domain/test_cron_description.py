import pytest

from chalicelib.domain.schedules.cron.description import describe_cron
from chalicelib.domain.schedules.cron.parsing import parse_cron


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("* * * * *", "Every minute"),
        ("*/15 * * * *", "Every 15 minutes"),
        ("0,30 * * * *", "Every 30 minutes"),
        ("*/7 * * * *", "At minutes 0, 7, 14, 21, 28, 35, 42, 49 and 56 of every hour"),
        ("*/45 * * * *", "At minutes 0 and 45 of every hour"),
        ("0-30/10 * * * *", "At minutes 0, 10, 20 and 30 of every hour"),
        ("1-59/2 * * * *", "At minutes 1, 3, 5, ..., 59 of every hour"),
        ("*/60 * * * *", "Every hour"),
        ("@hourly", "Every hour"),
        ("5-5 * * * *", "At minute 5 of every hour"),
        ("@daily", "At 00:00, every day"),
        ("0,30 6,18 * * *", "At 06:00, 06:30, 18:00 and 18:30, every day"),
        ("0 */5 * * *", "At 00:00, 05:00, 10:00, 15:00 and 20:00, every day"),
        ("30 */2 * * *", "Every 2 hours from 00:30 through 22:30"),
        ("0 9-17 * * *", "Every hour from 09:00 through 17:00"),
        ("5 0-5,20-23 * * *", "At minute 5 of hours 0 through 5 and 20 through 23"),
        ("* 9 * * *", "Every minute from 09:00 through 09:59"),
        ("*/15 9-17 * * 1-5", "Every 15 minutes from 09:00 through 17:45, Monday through Friday"),
        ("*/20 9-11,14 * * *", "Every 20 minutes from 09:00 through 11:40 and from 14:00 through 14:40"),
        ("*/10 */8 * * *", "Every 10 minutes during hours 0, 8 and 16"),
        ("0-9 3 * * *", "At minutes 0 through 9 of hour 3"),
        ("30 6 * * 1-5", "At 06:30, Monday through Friday"),
        ("0 0 * * 0,7", "At 00:00, on Sunday"),
        ("0 0 * * 0,6", "At 00:00, on Saturday and Sunday"),
        ("0 0 * * 0-4", "At 00:00, Sunday through Thursday"),
        ("0 0 * * 5-7,1", "At 00:00, Friday through Monday"),
        ("0 0 * * 1-3,5", "At 00:00, on Monday through Wednesday and Friday"),
        ("0 0 * * */2", "At 00:00, on Tuesday, Thursday, Saturday and Sunday"),
        ("0 0 * * fri#2", "At 00:00, on the second Friday of the month"),
        ("0 0 * * 1,1#1,7#5", "At 00:00, on Monday and the fifth Sunday of the month"),
        ("0 0 1,15 * *", "At 00:00, on days 1 and 15 of the month"),
        ("0 0 */5 * *", "At 00:00, on days 1, 6, 11, 16, 21, 26 and 31 of the month"),
        ("0 0 L * *", "At 00:00, on the last day of the month"),
        ("0 0 15,l 2 *", "At 00:00, on day 15 and the last day of February"),
        ("0 0 1 */3 *", "At 00:00, on day 1 of January, April, July and October"),
        ("0 0 * 6-8 *", "At 00:00, every day in June through August"),
        ("0 8 * jan,Mar MON-wed", "At 08:00, Monday through Wednesday, only in January and March"),
        ("0 6 1 * 1", "At 06:00, on day 1 of the month or on Monday"),
        ("0 6 1 2 1", "At 06:00, on day 1 of the month or on Monday, only in February"),
        ("0 0 1-31/2 * 1", "At 00:00, on days 1, 3, 5, ..., 31 of the month or on Monday"),
        ("0 0 */2 * 1", "At 00:00, on days 1, 3, 5, ..., 31 of the month, but only on Monday"),
        ("0 0 29 2 */7", "At 00:00, on day 29 of February, but only on Sunday"),
        ("0 9 1-31 * 1", "At 09:00, every day"),
        ("0 9 1 * 0-6", "At 09:00, every day"),
    ],
)
def test_expression_has_expected_description(text, expected):
    assert describe_cron(parse_cron(text)) == expected
