"""An import preserves each source value exactly, or fails with an error that names the column."""

import hashlib
from decimal import Decimal

import pytest

from tests.data.conftest import get_column_types

TIMESTAMPTZ = "TIMESTAMP WITH TIME ZONE"
POSTGRESQL_CASES = [
    ("true", "BOOLEAN", "true"),
    ("(-32768)::int2", "SMALLINT", "-32768"),
    ("9223372036854775807", "BIGINT", "9223372036854775807"),
    ("0.1::float8 + 0.2::float8", "DOUBLE", "0.30000000000000004"),
    ("'NaN'::float8", "DOUBLE", "nan"),
    ("'-Infinity'::float4", "FLOAT", "-inf"),
    ("-12.5::numeric(12,2)", "DECIMAL(38,2)", "-12.50"),
    ("12.5::numeric(12,2)", "DECIMAL(12,2)", "12.50"),
    (f"{'9' * 28}.{'9' * 10}::numeric(38,10)", "DECIMAL(38,10)", f"{'9' * 28}.{'9' * 10}"),
    ("1::numeric / 3", "DECIMAL(38,20)", f"0.{'3' * 20}"),
    ("12345::numeric(3,-2)", "DECIMAL(38,0)", "12300"),
    ("1.5::numeric(60,2)", "DECIMAL(38,2)", "1.50"),
    (f"{'1' * 39}.5", "VARCHAR", f"{'1' * 39}.5"),
    ("'NaN'::numeric", "VARCHAR", "NaN"),
    ("date '02/03/2024'", "DATE", "2024-03-02"),
    ("date 'infinity'", "DATE", "infinity"),
    ("date '0044-03-15 BC'", "DATE", "0044-03-15 (BC)"),
    ("timestamp '0044-03-15 10:00 BC'", "TIMESTAMP", "0044-03-15 (BC) 10:00:00"),
    ("timestamptz '0044-03-15 10:00Z BC'", TIMESTAMPTZ, "0044-03-15 (BC) 10:00:00+00"),
    ("timestamptz '1500-01-01 00:00Z'", TIMESTAMPTZ, "1500-01-01 00:00:00+00"),
    ("timestamptz '2024-03-31 02:30:00.000001+02'", TIMESTAMPTZ, "2024-03-31 00:30:00.000001+00"),
    ("timestamptz '2024-01-01 05:45'", TIMESTAMPTZ, "2024-01-01 00:00:00+00"),
    ("timestamptz '-infinity'", TIMESTAMPTZ, "-infinity"),
    ("time '24:00'", "TIME", "24:00:00"),
    ("timetz '10:00+05:30'", "VARCHAR", "10:00:00+05:30"),
    ("interval '14 months -3 days 4:05:06.000007'", "VARCHAR", "1 year 2 mons -3 days 04:05:06.000007"),
    ("'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid", "UUID", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("""'{"a": [1.10, "é\\n"]}'::jsonb""", "JSON", '{"a": [1.10, "é\\n"]}'),
    ("'null'::json", "JSON", "null"),
    (r"'\x00ff'::bytea", "BLOB", r"\x00\xFF"),
    ("''::bytea", "BLOB", ""),
    ("array[1, null, 3]", "INTEGER[]", "[1, NULL, 3]"),
    ("'{}'::int8[]", "BIGINT[]", "[]"),
    (r"array['\x41'::bytea]", "BLOB[]", "[A]"),
    ("array[1.5]::numeric(4,2)[]", "DECIMAL(4,2)[]", "[1.50]"),
    ("array[date '0044-03-15 BC']", "DATE[]", "['0044-03-15 (BC)']"),
    ("array[[1, 2], [3, 4]]", "VARCHAR", "{{1,2},{3,4}}"),
    ("'[0:1]={1,2}'::int[]", "VARCHAR", "[0:1]={1,2}"),
    ("'10.0.0.0/8'::cidr", "VARCHAR", "10.0.0.0/8"),
    ("row(1, 'a b')", "VARCHAR", '(1,"a b")'),
]
MARIADB_CASES = [
    ("tinyint(1)", "-128", "TINYINT", "-128"),
    ("int(5) zerofill", "10", "UINTEGER", "10"),
    ("bigint", "-9223372036854775808", "BIGINT", "-9223372036854775808"),
    ("bigint unsigned", "18446744073709551615", "UBIGINT", "18446744073709551615"),
    ("decimal(12,2)", "-9999999999.99", "DECIMAL(12,2)", "-9999999999.99"),
    ("decimal(5,0) unsigned", "99999", "DECIMAL(5,0)", "99999"),
    ("decimal(65,2)", "1.5", "DECIMAL(38,2)", "1.50"),
    ("decimal(65,0)", "9" * 65, "VARCHAR", "9" * 65),
    ("double", "0.1e0 + 0.2e0", "DOUBLE", "0.30000000000000004"),
    ("bit(64)", "x'ff00000000000001'", "UBIGINT", "18374686479671623681"),
    ("date", "'2024-02-29'", "DATE", "2024-02-29"),
    ("datetime(6)", "'2024-01-01 05:45:00.000001'", "TIMESTAMP", "2024-01-01 05:45:00.000001"),
    ("timestamp(6)", "'2024-01-01 05:45:00.000001'", TIMESTAMPTZ, "2024-01-01 00:00:00.000001+00"),
    ("time", "'10:00:00'", "TIME", "10:00:00"),
    ("time", "'-838:59:59'", "VARCHAR", "-838:59:59"),
    ("year", "2024", "USMALLINT", "2024"),
    ("json", """'{"a": 1.10}'""", "VARCHAR", '{"a": 1.10}'),
    ("blob", "x'00ff'", "BLOB", r"\x00\xFF"),
    ("varbinary(4)", "''", "BLOB", ""),
    ("varchar(9) collate utf8mb4_bin", "'東京😀'", "VARCHAR", "東京😀"),
    ("varchar(9) charset latin1", "'é'", "VARCHAR", "é"),
    ("text", r"'a\0b'", "VARCHAR", "a\0b"),
    ("enum('a', 'b')", "'b'", "VARCHAR", "b"),
    ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "VARCHAR", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
]
EDGE_CASE_TEXTS = [
    None,
    "",
    " ",
    r"\N",
    "NULL",
    "\\.",
    '"',
    'a,"b"\n',
    "\r\n",
    "\r",
    "\ufeffx",
    "#",
    "Привет 東京 😀",
    "{a}\\",
]


def test_postgresql_values_keep_type_and_value(runner, postgresql):
    values = ", ".join(f"{sql} AS c{len(POSTGRESQL_CASES) - n}" for n, (sql, *_) in enumerate(POSTGRESQL_CASES))
    report = runner.run_import(
        postgresql, f"SELECT v.* FROM generate_series(1, 2) n LEFT JOIN (SELECT {values}) v ON n = 1"
    )
    column_types = get_column_types(report)
    value_row, null_row = runner.read_text_rows()
    assert list(zip(column_types, value_row, strict=True)) == [case[1:] for case in POSTGRESQL_CASES]
    assert set(null_row) == {None}
    assert sum("is stored as text" in line for line in runner.log) == 4


def test_mariadb_values_keep_type_and_value(runner, mariadb):
    mariadb.execute_sql(
        f"CREATE TABLE t ({', '.join(f'c{n} {case[0]} NULL' for n, case in enumerate(MARIADB_CASES))})",
        f"INSERT INTO t VALUES ({', '.join(case[1] for case in MARIADB_CASES)}), "
        f"({', '.join(['NULL'] * len(MARIADB_CASES))})",
    )
    column_types = get_column_types(runner.run_import(mariadb, "SELECT * FROM t"))
    value_row, null_row = runner.read_text_rows()
    assert list(zip(column_types, value_row, strict=True)) == [case[2:] for case in MARIADB_CASES]
    assert set(null_row) == {None}


@pytest.mark.parametrize(
    ("values", "expected_type", "expected_values"),
    [
        ("(1), (9223372036854775807)", "BIGINT", [1, 2**63 - 1]),
        ("(1), (0.1), (9e999)", "DOUBLE", [1.0, 0.1, float("inf")]),
        ("(9007199254740993), (0.5)", "VARCHAR", ["9007199254740993", "0.5"]),
        ("(1), ('007'), (NULL)", "VARCHAR", ["1", "007", None]),
        ("(x'00ff'), (x'')", "BLOB", [b"\0\xff", b""]),
    ],
)
def test_sqlite_column_gets_type_that_fits_all_values(runner, sqlite, values, expected_type, expected_values):
    assert get_column_types(runner.run_import(sqlite, f"VALUES {values}")) == [expected_type]
    assert runner.read_rows() == [(value,) for value in expected_values]


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("postgresql", "'NaN'::numeric(10,2)"),
        ("postgresql", "timestamp '294276-12-31 23:59:59'"),
        ("mariadb", "CAST('0000-00-00' AS date)"),
        ("mariadb", "CAST('2024-00-10 10:00:00' AS datetime)"),
        ("sqlite", "column1"),
        ("sqlite", "CAST(x'ff' AS text)"),
    ],
)
def test_unrepresentable_value_error_names_column(runner, request, source, value):
    from_clause = " FROM (VALUES ('a'), (x'00'))" if source == "sqlite" else ""
    report = runner.run_import(request.getfixturevalue(source), f"SELECT 1 AS fine, {value} AS odd{from_clause}")
    assert "'odd'" in report.failure
    assert report.tables == {}


def test_edge_case_text_is_preserved_in_single_column(runner, database):
    query = " UNION ALL ".join(f"SELECT {n} AS n, \0{n}\0 AS t" for n in range(len(EDGE_CASE_TEXTS)))
    assert get_column_types(
        runner.run_import(database, f"SELECT t FROM ({query}) texts ORDER BY n", *EDGE_CASE_TEXTS)
    ) == ["VARCHAR"]
    assert runner.read_rows() == [(text,) for text in EDGE_CASE_TEXTS]


def test_edge_case_text_is_preserved_in_array(runner, postgresql):
    items = ", ".join(f"\0{n}\0" for n in range(len(EDGE_CASE_TEXTS)))
    assert get_column_types(runner.run_import(postgresql, f"SELECT array[{items}]", *EDGE_CASE_TEXTS)) == ["VARCHAR[]"]
    assert runner.read_rows() == [(EDGE_CASE_TEXTS,)]


def test_empty_result_keeps_columns(runner, database):
    database.execute_sql("CREATE TABLE t (id bigint, price double precision, name text)")
    report = runner.run_import(database, "SELECT * FROM t")
    assert (get_column_types(report), report.tables["out"].row_count) == (["BIGINT", "DOUBLE", "VARCHAR"], 0)


def test_value_after_100000_null_rows_is_preserved(runner, database):
    database.execute_sql(
        "CREATE TABLE digits (d integer)",
        f"INSERT INTO digits VALUES {str([*zip(range(10))]).replace(',)', ')')[1:-1]}",
    )
    numbers_query = "SELECT a.d + 10 * b.d + 100 * c.d + 1000 * d.d + 10000 * e.d AS n FROM "
    numbers_query += ", ".join(f"digits {name}" for name in "abcde") + " UNION ALL SELECT 100000"
    sparse_column = "CASE WHEN n = 100000 THEN 0.125 END"
    report = runner.run_import(
        database, f"SELECT n, {sparse_column} AS late, '{'x' * 130}' AS pad FROM ({numbers_query}) t ORDER BY n"
    )
    assert report.tables["out"].row_count == 100_001
    assert runner.read_rows("n, late") == [*((n, None) for n in range(100_000)), (100_000, Decimal("0.125"))]
    assert list(runner.scratch_directory.iterdir()) == []


def test_very_long_value_is_preserved(runner, postgresql):
    report = runner.run_import(postgresql, """SELECT repeat(E'é"\\n,', n) AS t FROM unnest(array[1, 5000000, 2]) n""")
    assert report.failure is None
    assert runner.read_rows("md5(t)") == [(hashlib.md5(('é"\n,' * n).encode()).hexdigest(),) for n in (1, 5_000_000, 2)]


def test_long_incompressible_rows_fit_in_memory(runner, postgresql):
    noise_query = "SELECT string_agg(md5(n::text), '') AS noise FROM generate_series(1, 600) n"
    report = runner.run_import(
        postgresql, f"SELECT n, n || noise AS t FROM ({noise_query}) a, generate_series(1, 12000) n"
    )
    assert report.failure is None
    assert runner.read_rows("n") == [(n,) for n in range(1, 12_001)]
    runner.get_path("out").unlink()


@pytest.mark.parametrize("second_name", ["total", "TOTAL"])
def test_duplicate_column_names_are_rejected(runner, database, second_name):
    report = runner.run_import(database, f'SELECT 1 AS total, 2 AS "{second_name}"')
    assert f"'{second_name}'" in report.failure
    assert not report.is_retryable


def test_column_names_may_be_any_text(runner, postgresql):
    report = runner.run_import(postgresql, '''SELECT 1 AS "a ""b"".c", 2 AS "É", 3 AS "é", 4 AS cell, 5 AS "%s :x"''')
    assert [column.name for column in report.tables["out"].columns] == ['a "b".c', "É", "é", "cell", "%s :x"]
    assert runner.read_rows() == [(1, 2, 3, 4, 5)]


def test_bit_expression_keeps_value_or_fails(runner, mariadb):
    mariadb.execute_sql("CREATE TABLE flags (one bit, eight bit(8))", "INSERT INTO flags VALUES (1, 5)")
    assert runner.run_import(mariadb, "SELECT max(one), max(eight) + 0 FROM flags").failure is None
    assert runner.read_rows() == [(1, 5)]
    assert "add + 0" in runner.run_import(mariadb, "SELECT max(eight) FROM flags").failure
