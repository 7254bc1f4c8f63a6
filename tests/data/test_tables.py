import io
import json

import pytest

from chalicelib.data.tables import DuckDbTableReader
from chalicelib.ports.blobs import BlobStoreUnavailableError
from chalicelib.ports.table_reader import TableTooLargeError

SERIALIZATION_CASES = [
    ("9007199254740991", 9007199254740991, "9007199254740991"),
    ("-9007199254740993", "-9007199254740993", "-9007199254740993"),
    ("18446744073709551615::UBIGINT", "18446744073709551615", "18446744073709551615"),
    ("-0.0000000001::DECIMAL(38,12)", "-0.000000000100", "-0.000000000100"),
    ("-0.1::FLOAT", -0.1, "-0.1"),
    ("'nan'::DOUBLE", "NaN", "NaN"),
    ("'-inf'::DOUBLE", "-Infinity", "'-Infinity"),
    ("true", True, "true"),
    (r"'\x00\xff'::BLOB", "AP8=", "AP8="),
    ("'infinity'::DATE", "infinity", "infinity"),
    ("TIMESTAMPTZ '2024-01-01 05:45:00.000001+05:45'", "2024-01-01T00:00:00.000001Z", "2024-01-01T00:00:00.000001Z"),
    ("TIMESTAMP_NS '2024-01-01 00:00:00.000000001'", "2024-01-01T00:00:00.000000001", "2024-01-01T00:00:00.000000001"),
    ("TIME '24:00:00'", "24:00:00", "24:00:00"),
    ("'[1.10]'::JSON", "[1.10]", "[1.10]"),
    ("[1.5, NULL]", ["1.5", None], '[""1.5"", null]'),
    ("{'a': [9007199254740993]}", {"a": ["9007199254740993"]}, '{""a"": [""9007199254740993""]}'),
    ("MAP {1: 'é'}", [{"key": 1, "value": "é"}], '[{""key"": 1, ""value"": ""é""}]'),
    ("MAP {[1]: 2}", [{"key": [1], "value": 2}], '[{""key"": [1], ""value"": 2}]'),
    ("' =1'", " =1", "' =1"),
    ("NULL::INTEGER", None, ""),
]


class MeteredBlobs:
    def __init__(self, runner):
        self.runner, self.fetched_bytes, self.stored, self.max_fetched_bytes = runner, 0, {}, float("inf")

    def open(self, key):
        blobs = self

        class MeteredFile(io.FileIO):
            def read(self, size):
                blobs.fetched_bytes += size
                if blobs.fetched_bytes > blobs.max_fetched_bytes:
                    raise BlobStoreUnavailableError("The bucket does not answer")
                return super().read(size)

        return MeteredFile(self.runner.get_path(key))

    def put_file(self, key, file):
        self.stored[key] = file.read_bytes().decode("utf-8-sig")


@pytest.fixture
def blobs(runner):
    return MeteredBlobs(runner)


@pytest.fixture
def large_table_key(runner):
    return runner.create_table("SELECT range AS file_row_number, hash(range) // 4096 AS noise FROM range(2000000)")


def test_values_serialize_losslessly_to_json_and_csv(runner, blobs):
    key = runner.create_table(
        f"SELECT {', '.join(f'{case[0]} AS c{index}' for index, case in enumerate(SERIALIZATION_CASES))}"
    )
    [row] = DuckDbTableReader(blobs).read_rows(key, 0, 10)
    assert json.dumps(row, allow_nan=False) == json.dumps(
        {f"c{index}": case[1] for index, case in enumerate(SERIALIZATION_CASES)}
    )
    DuckDbTableReader(blobs).write_csv(key, "csv")
    assert blobs.stored["csv"].splitlines()[1] == ",".join(f'"{case[2]}"' for case in SERIALIZATION_CASES)


def test_page_fetches_only_required_part_of_file(runner, blobs, large_table_key):
    for offset in (0, 1_000_000, 1_999_998, 2_000_000):
        blobs.fetched_bytes = 0
        page = DuckDbTableReader(blobs).read_rows(large_table_key, offset, 3)
        assert [row["file_row_number"] for row in page] == list(range(offset, min(offset + 3, 2_000_000)))
        assert blobs.fetched_bytes < runner.get_path(large_table_key).stat().st_size / 6


@pytest.mark.parametrize(("length", "expected_row_count"), [(1_500_000, 2), (5_000_000, 1)])
def test_page_is_limited_to_4_mb_but_never_empty(runner, blobs, length, expected_row_count):
    assert (
        len(
            DuckDbTableReader(blobs).read_rows(runner.create_table(f"SELECT repeat('x', {length}) FROM range(4)"), 0, 4)
        )
        == expected_row_count
    )


def test_csv_has_every_row_in_order(runner, blobs):
    DuckDbTableReader(blobs).write_csv(runner.create_table("SELECT range AS n FROM range(130000)"), "csv")
    assert blobs.stored["csv"].split() == ['"n"', *(f'"{index}"' for index in range(130_000))]


def test_csv_conversion_aborts_early_at_size_limit(runner, blobs, large_table_key):
    with pytest.raises(TableTooLargeError, match=r"limit of 0\.5 MB; download it as Parquet"):
        DuckDbTableReader(blobs, max_csv_bytes=500_000).write_csv(large_table_key, "csv")
    assert blobs.stored == {}
    assert blobs.fetched_bytes < runner.get_path(large_table_key).stat().st_size / 2


def test_blob_store_error_is_propagated(runner, blobs):
    blobs.max_fetched_bytes = 0
    with pytest.raises(BlobStoreUnavailableError):
        DuckDbTableReader(blobs).read_rows(runner.create_table("SELECT 1"), 0, 1)
