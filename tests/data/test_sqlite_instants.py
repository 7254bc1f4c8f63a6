"""SQLite has no timestamp type, but a comparison with a time placeholder must select the right rows."""

import pytest

from chalicelib.domain.data.task_specs import FlowQuery, FlowTaskSpec, format_marker

INSTANT = format_marker(0)


@pytest.fixture
def orders(sqlite):
    """Orders 1 and 2 are before 08:00 UTC, order 3 is at that instant, and orders 4 and 5 are after it."""
    sqlite.execute_sql(
        "CREATE TABLE orders (id integer, placed timestamp)",
        """INSERT INTO orders VALUES (1, '2030-01-07T07:59:59Z'), (2, '2030-01-07T08:30:00+01:00'),
        (3, '2030-01-07 08:00:00'), (4, '2030-01-07 08:00:00.000001'), (5, '2030-01-07T09:00'), (6, NULL)""",
    )
    return sqlite


@pytest.mark.parametrize("instant", ["2030-01-07T08:00:00Z", "2030-01-07T03:00:00-05:00"])
@pytest.mark.parametrize(
    ("condition", "expected_ids"),
    [
        ("placed >= ?", [3, 4, 5]),
        ("?>o.placed", [1, 2]),
        ('"placed" = ?', [3]),
        ("placed >= CAST(? AS timestamptz)", [3, 4, 5]),
        ("placed > CAST( ? AS timestamp with time zone) AND id < 5 OR id = 1", [1, 4]),
        ("NOT placed <= coalesce(?, '1970-01-01')", [4, 5]),
        ("? IS NULL OR placed > (?)", [4, 5]),
        ("placed BETWEEN '2030-01-07 07:45' AND ? AND id > 0", [1, 3]),
        ("? NOT BETWEEN placed AND '2031-01-01'", [4, 5]),
        ("placed IS NOT DISTINCT FROM ?", [3]),
        ("placed > CASE WHEN ? IS NULL THEN '' ELSE ? END", [4, 5]),
        ("CASE WHEN placed < ? THEN 1 ELSE 0 END = 1", [1, 2]),
        ("id = (SELECT min(id) FROM orders WHERE placed > ?)", [4]),
        ("placed > (SELECT ?)", [4, 5]),
        ("json_object('t', placed) ->> 't' < ?", [1, 2]),
        ("datetime(placed) > datetime(?, '+1 second')", [5]),
        ("unixepoch(?) - unixepoch(placed) > 60", [2]),
        ("id IN (WITH w AS (SELECT ? AS since) SELECT id FROM orders, w WHERE placed > w.since)", [4, 5]),
    ],
)
def test_comparison_selects_rows_by_instant(runner, orders, condition, expected_ids, instant):
    query = f"SELECT id FROM orders o WHERE {condition.replace('?', INSTANT)} ORDER BY id"
    assert runner.run_import(orders, query, instant).failure is None
    assert runner.read_rows() == [(order_id,) for order_id in expected_ids]


def test_assigned_instant_is_stored_as_text(runner, orders):
    script = f"""
        UPDATE orders SET id = 0, placed = {INSTANT} WHERE placed > {INSTANT};
        INSERT INTO orders VALUES (0, CAST({INSTANT} AS timestamptz))"""
    assert runner.run_script(orders, script, "2030-01-07T08:00:00Z").failure is None
    assert orders.execute_sql("SELECT placed FROM orders WHERE id = 0") == [("2030-01-07T08:00:00Z",)] * 3


@pytest.mark.parametrize("expression", ["unixepoch(placed)", "strftime('%s', placed)"])
def test_unix_time_compares_with_numbers_and_text(runner, orders, expression):
    query = f"SELECT id FROM orders WHERE {expression} >= {INSTANT}"
    assert runner.run_script(orders, query, "1894003200", kind="import", output="out", unix_times=[0]).failure is None
    assert runner.read_rows() == [(3,), (4,), (5,)]


@pytest.mark.parametrize(
    ("condition", "value", "remedy"),
    [
        ("unixepoch(placed) >= ?", "2030-01-07T08:00:00Z", "| unix"),
        ("'07/01/2030' >= ?", "2030-01-07T08:00:00Z", "the column's format"),
        ("placed >= ? - 3600", "2030-01-07T08:00:00Z", "- 1h"),
        ("placed IN (?, '')", "2030-01-07T08:00:00Z", "datetime("),
        ("placed >= CAST(? AS date)", "2030-01-07T08:00:00Z", "| date"),
        ("placed >= CAST(? AS date)", "2030-01-07", "Remove the CAST"),
    ],
)
def test_unsupported_comparison_error_suggests_supported_form(runner, orders, condition, value, remedy):
    report = runner.run_import(orders, f"SELECT id FROM orders WHERE {condition.replace('?', INSTANT)}", value)
    assert remedy in report.failure
    assert not report.is_retryable


@pytest.mark.parametrize(
    ("condition", "expected_ids"),
    [
        ("placed >= ?", [3, 4, 5]),
        ("'größe' <> '' AND ? > (o.\"placed\")", [1, 2]),
        ("placed BETWEEN '2030-01-07 07:45:00' AND ?", [1, 3]),
        ("placed > coalesce(?, '1970-01-01') AND id < 5", [4]),
        ("id IN (SELECT id FROM (SELECT id, placed::TIMESTAMPTZ AS t FROM orders) WHERE t = ?)", [3]),
    ],
)
def test_flow_compares_an_imported_text_column_by_instant(runner, orders, condition, expected_ids):
    runner.run_script(orders, "SELECT * FROM orders", kind="import", output="orders")
    sql = f"SELECT id FROM orders o WHERE {condition.replace('?', INSTANT)} ORDER BY id"
    query = FlowQuery(name="ids", sql=sql, parameters=["2030-01-07T08:00:00Z"], instants=[0])

    report = runner.execute_spec(FlowTaskSpec(inputs={"orders": "orders"}, queries=[query], outputs={"out": "ids"}))

    assert report.failure is None
    assert runner.read_rows() == [(order_id,) for order_id in expected_ids]
