import os
import subprocess
import sys
from decimal import Decimal

import pytest

from chalicelib.domain.data.task_specs import FlowQuery, FlowTaskSpec, format_marker
from tests.data.conftest import get_column_types

NUMBERS = {"numbers": "SELECT range AS n FROM range(100)"}


def test_nodes_read_sources_and_earlier_nodes_of_any_name(runner):
    report = runner.run_flow(
        {'a "b".csv': "SELECT range AS n FROM range(5)", "É": "SELECT 10 AS m", "é": "SELECT 100 AS k"},
        ("select; --", 'SELECT n * m + k AS v FROM "A ""b"".csv", É, é -- comment'),
        ("結果", 'WITH "É" AS (FROM "select; --") SELECT v FROM "É" ORDER BY v DESC;'),
        outputs={"out": "結果", "copy": "é"},
    )
    assert report.failure is None
    assert runner.read_rows() == [(140,), (130,), (120,), (110,), (100,)]
    assert runner.read_rows(key="copy") == [(100,)]
    assert (report.tables["out"].row_count, report.tables["out"].size_bytes) == (
        5,
        runner.get_path("out").stat().st_size,
    )


@pytest.mark.parametrize(
    ("sql", "expected_rows"),
    [
        ("WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 2) FROM r", [(1,), (2,)]),
        ("WITH numbers AS (SELECT max(n) FROM numbers) FROM numbers", [(99,)]),
        ("SELECT count(*) FROM range(2), unnest([1, 2]), json_each('[1]'), (VALUES (1))", [(4,)]),
        ("PIVOT numbers ON n IN (0, -1) USING count(*)", [(1, 0)]),
        ("SELECT max FROM (SUMMARIZE numbers)", [("99",)]),
        ("SELECT {'type': 'BASE_TABLE'}.type, [1, 2][2:], $$;$$", [("BASE_TABLE", [2], ";")]),
    ],
)
def test_ordinary_queries_pass_validation(runner, sql, expected_rows):
    assert runner.run_flow(NUMBERS, ("q", sql)).failure is None
    assert runner.read_rows() == expected_rows


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_parquet('{own}')",
        "FROM '{own}'",
        "SELECT (SELECT count(*) FROM system.main.READ_BLOB('{own}'))",
        "FROM (WITH \"{raw}\" AS (SELECT 1) SELECT 1), '{own}'",
        'WITH "{raw}" AS (FROM \'{own}\') FROM "{raw}"',
        'WITH RECURSIVE "{raw}" AS (FROM \'{own}\' UNION SELECT 1) FROM "{raw}"',
        "FROM query('FROM numbers')",
        "FROM histogram('{own}', n)",
        "DESCRIBE '{own}'",
        "SUMMARIZE '{own}'",
        "FROM glob('*')",
        "FROM duckdb_settings()",
        "FROM pg_settings",
        "FROM information_schema.views",
        "SHOW ALL TABLES",
        "SELECT 'allowed_paths'.current_setting()",
        "SELECT getenv('HOME')",
        "SELECT json_serialize_plan('FROM numbers')",
        "FROM NUMBERS_IN_PYTHON",
        "FROM later",
        "WITH c AS (COPY numbers TO '{own}') SELECT 1",
        "WITH d AS (DELETE FROM numbers RETURNING n) FROM d",
        "COPY numbers TO '{own}'",
        "SELECT 1; SELECT 2",
        "SELECT 1) SELECT (2",
        "SET threads = 1",
        "LOAD json",
        "ATTACH ':memory:'",
        "PRAGMA version",
        "-- nothing",
    ],
)
def test_flow_sql_can_access_only_its_sources(runner, sql):
    source_path = str(runner.get_path("table-0"))
    sql = sql.format(own=source_path.replace("'", "''"), raw=source_path)
    report = runner.run_flow(NUMBERS, ("prying", sql), ("later", "SELECT 1"))
    assert report.failure.startswith("The node 'prying' was refused: ")
    assert not report.is_retryable


def test_duckdb_denies_file_access_when_validation_is_bypassed(runner, monkeypatch, tmp_path):
    monkeypatch.setattr("chalicelib.data.flows.runner.find_input_tables", lambda *_: [])
    (tmp_path / "secret").write_text("kept")
    assert "Permission Error" in runner.run_flow({}, ("q", f"FROM read_text('{tmp_path}/secret')")).failure


def test_pivot_without_values_error_suggests_supported_form(runner):
    assert "ON year IN (" in runner.run_flow(NUMBERS, ("q", "PIVOT numbers ON n USING count(*)")).failure


def test_too_deeply_nested_query_is_rejected(runner):
    assert "nested too deeply" in runner.run_flow({}, ("q", "SELECT 1" + " + 1" * 900)).failure


def test_names_differing_only_in_case_are_rejected(runner):
    assert "'numbers' and 'Numbers'" in runner.run_flow(NUMBERS, ("Numbers", "SELECT 1")).failure


@pytest.mark.parametrize("sql", ["SELEC 1", "SELECT absent FROM numbers", "SELECT ('x' || n)::int AS n FROM numbers"])
def test_error_names_failing_node_and_omits_paths(runner, sql):
    report = runner.run_flow(NUMBERS, ("first", "SELECT 1"), ("broken", sql), ("last", "FROM first, broken"))
    assert report.failure.startswith("The node 'broken' ")
    assert "parquet" not in report.failure


def test_unreferenced_node_still_runs(runner):
    check_node = ("check", "SELECT error('too large: ' || n) FROM numbers WHERE n = 99")
    assert "too large: 99" in runner.run_flow(NUMBERS, check_node, ("q", "FROM numbers")).failure


def test_all_readers_of_volatile_node_see_same_rows(runner):
    report = runner.run_flow(
        NUMBERS,
        ("dice", "SELECT uuid() AS id FROM numbers"),
        ("picked", "FROM dice USING SAMPLE 10"),
        ("a", "FROM picked ORDER BY id"),
        ("b", "FROM picked ORDER BY id"),
        outputs={"a": "a", "b": "b", "again": "b"},
    )
    assert report.tables["a"].row_count == 10
    assert runner.read_rows(key="a") == runner.read_rows(key="b") == runner.read_rows(key="again")


def test_parameters_are_bound_as_values_in_every_node(runner):
    report = runner.run_flow(
        NUMBERS,
        (
            "a",
            f"FROM numbers WHERE n > {format_marker(0)} AND date '2024-01-02' > {format_marker(1)}",
            "98",
            "2024-01-01",
        ),
        (
            "b",
            f"SELECT n, {format_marker(0)} AS s, {format_marker(1)} AS t, '$1 %s' AS u FROM a",
            "'); --",
            None,
        ),
    )
    assert report.failure is None
    assert runner.read_rows() == [(99, "'); --", None, "$1 %s")]


def test_types_unsupported_by_parquet_are_converted_losslessly(runner):
    inputs = {"big": "SELECT 9223372036854775807 AS n FROM range(3)"}
    sql = "SELECT sum(n), [{'s': sum(n)}], MAP {1: sum(n)}, -INTERVAL '1 day 1 us', TIMETZ '10:00:00+05:30' FROM big"
    assert get_column_types(runner.run_flow(inputs, ("q", sql)))[0] == "DECIMAL(38,0)"
    total = Decimal(3 * (2**63 - 1))
    assert runner.read_rows() == [(total, [{"s": total}], {1: total}, "-1 day -00:00:00.000001", "10:00:00+05:30")]


def test_integer_overflow_error_names_column(runner):
    assert "vast" in runner.run_flow({}, ("q", f"SELECT {2**127 - 1}::HUGEINT AS vast")).failure


def test_development_run_reads_sample_and_logs_rows(runner):
    report = runner.run_flow(NUMBERS, ("q", "SELECT sum(n) AS total FROM numbers"), outputs={}, sample_rows=4)
    assert (report.failure, report.tables) == (None, {})
    assert runner.log == ["Rows of 'q' in the sample: 1", '  {"total": 6}']


def test_flow_spills_to_scratch_directory_when_memory_is_low(runner, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128")
    wide_node = ("wide", "SELECT range AS n, repeat(md5(range::text), 10) AS s FROM range(400000)")
    endless_node = ("q", "SELECT sum(a.n + b.n) FROM wide a, wide b")
    report = runner.run_and_stop(
        lambda: runner.run_flow({}, wide_node, endless_node),
        should_stop=lambda: any(runner.scratch_directory.glob("*/spill/*")),
    )
    assert report.failure == "It was stopped before it finished"
    assert list(runner.scratch_directory.iterdir()) == []


def test_results_do_not_depend_on_system_time_zone(runner):
    sql = "SELECT (TIMESTAMPTZ '2024-01-01 23:00:00Z')::date::text, year(TIMESTAMPTZ '2024-06-01 00:00:00Z')"
    spec = FlowTaskSpec(inputs={}, queries=[FlowQuery(name="q", sql=sql)], outputs={"out": "q"})
    program = """
import pathlib, sys, threading
from chalicelib.data.execute import execute_data_task
from chalicelib.domain.data.task_specs import FlowTaskSpec
out = pathlib.Path(sys.argv[2])
others = dict(scratch_directory=out.parent, stop=threading.Event(), smtp=None, mailer=None)
others |= dict(write_log=len, forbidden_directory=None)
execute_data_task(FlowTaskSpec.model_validate_json(sys.argv[1]), {"out": out}, **others)
"""
    variables = {**os.environ, "TZ": "Asia/Bangkok", "LC_ALL": "th_TH.UTF-8"}
    subprocess.run(
        [sys.executable, "-c", program, spec.model_dump_json(), runner.get_path("out")], env=variables, check=True
    )
    assert runner.read_rows() == [("2024-01-01", 2024)]
