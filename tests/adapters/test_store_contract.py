from concurrent.futures import ThreadPoolExecutor

import pytest

from chalicelib.aws.dynamodb.store import DynamoStore
from chalicelib.local.sqlite.store import SqliteStore
from chalicelib.ports.store import (
    MAX_TRANSACTION_ITEMS,
    Delete,
    IndexEntry,
    IndexKey,
    Key,
    KeyRange,
    VersionCheck,
    WriteOutcome,
)
from tests.adapters.samples import FULL_RANGE, KEY_A, KEY_B, KEY_C, build_put, to_transactions
from tests.simulation.memory_store import MemoryStore

COMMITTED, CONFLICT, UNKNOWN = WriteOutcome.COMMITTED, WriteOutcome.CONFLICT, WriteOutcome.UNKNOWN
EDGE_CASE_KEYS = ["", "\t", " ", '"', "#", "##", "'", "\\", "a", "a\0b", "a\tb", "a\nb", "{rows}", "é", "\uffff", "😀"]


@pytest.fixture(params=["sqlite", "dynamodb", "simulated"])
def store(request):
    if request.param == "simulated":
        return MemoryStore()
    if request.param == "sqlite":
        return SqliteStore(request.getfixturevalue("database"))
    return DynamoStore(request.getfixturevalue("aws").table, shard_count=3)


def insert_items(store, *puts):
    assert store.write(to_transactions(puts)) == [COMMITTED] * len(puts)
    return [write.item for write in puts]


def test_read_keeps_key_order_with_missing_and_repeated_keys(store):
    item_a, item_c = insert_items(store, build_put(KEY_A), build_put(KEY_C))
    assert store.read([KEY_C, KEY_B, KEY_A, KEY_C]) == [item_c, None, item_a, item_c]
    assert store.read_versions([KEY_C, KEY_B, KEY_A, KEY_C]) == [item_c.version, None, item_a.version, item_c.version]


def test_empty_request_returns_empty_result(store):
    assert store.read([]) == store.read_versions([]) == []
    assert store.write([]) == []
    assert store.write([[]]) == [COMMITTED]
    assert store.query([], FULL_RANGE) == []
    assert list(store.query_index([], FULL_RANGE)) == []


@pytest.mark.parametrize("body", ["", '{"a":"\\n\\"é😀\u2028"}', "x" * 300_000], ids=["empty", "escapes", "large"])
def test_body_round_trips(store, body):
    [item_a] = insert_items(store, build_put(KEY_A, body=body))
    assert store.read([KEY_A]) == list(store.query(["p"], FULL_RANGE)[0]) == [item_a]


def test_any_text_is_valid_sort_key_and_sorts_by_code_point(store):
    items = insert_items(
        store, *[build_put(Key("p", text), index_key=IndexKey("due", text)) for text in EDGE_CASE_KEYS]
    )
    assert store.read([item.key for item in items]) == items
    assert list(store.query(["p"], FULL_RANGE._replace(page_size=1))[0]) == items
    assert [entry.sort_key for entry in store.query_index(["due"], FULL_RANGE._replace(page_size=1))] == EDGE_CASE_KEYS


def test_batch_may_exceed_one_request(store):
    items = insert_items(store, *[build_put(Key("p", str(index))) for index in range(120)])
    assert store.read([item.key for item in items]) == items


@pytest.mark.parametrize(
    ("build_write", "exists", "expected_version", "outcome"),
    [
        (build_put, False, None, COMMITTED),
        (build_put, False, "stale", CONFLICT),
        (build_put, True, None, CONFLICT),
        (build_put, True, "stale", CONFLICT),
        (build_put, True, "current", COMMITTED),
        (VersionCheck, False, None, COMMITTED),
        (VersionCheck, False, "stale", CONFLICT),
        (VersionCheck, True, None, CONFLICT),
        (VersionCheck, True, "stale", CONFLICT),
        (VersionCheck, True, "current", COMMITTED),
        (Delete, False, "stale", COMMITTED),
        (Delete, True, "stale", CONFLICT),
        (Delete, True, "current", COMMITTED),
    ],
)
@pytest.mark.parametrize("other_writes", [[], [build_put(KEY_B)]], ids=["alone", "in a group"])
def test_version_condition_determines_outcome(store, build_write, exists, expected_version, outcome, other_writes):
    [original_item] = insert_items(store, build_put(KEY_A)) if exists else [None]
    tested_write = build_write(KEY_A, original_item.version if expected_version == "current" else expected_version)

    assert store.write([[*other_writes, tested_write]]) == [outcome]

    expected_item = (
        original_item if outcome is CONFLICT or build_write is VersionCheck else getattr(tested_write, "item", None)
    )
    assert store.read([KEY_A, KEY_B]) == [
        expected_item,
        other_writes[0].item if other_writes and outcome is COMMITTED else None,
    ]


def test_each_transaction_has_own_outcome(store):
    assert store.write([[build_put(KEY_A)], [build_put(KEY_B, "stale")], [build_put(KEY_C)]]) == [
        COMMITTED,
        CONFLICT,
        COMMITTED,
    ]


def test_one_of_transactions_sharing_key_commits(store):
    competing_writes = [build_put(KEY_A) for _ in range(5)]
    outcomes = store.write(to_transactions(competing_writes))
    assert (outcomes.count(COMMITTED), outcomes.count(CONFLICT)) == (1, 4)
    assert store.read([KEY_A]) == [competing_writes[outcomes.index(COMMITTED)].item]


def test_one_of_concurrent_writes_commits(store):
    [item_a] = insert_items(store, build_put(KEY_A))
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: store.write([[build_put(KEY_A, item_a.version)]])[0], range(16)))
    assert (outcomes.count(COMMITTED), outcomes.count(CONFLICT)) == (1, 15)


def test_committed_write_is_idempotent(store):
    single, pair = [build_put(KEY_A)], [build_put(KEY_B), build_put(KEY_C)]
    assert store.write([single, pair]) == store.write([single, pair]) == [COMMITTED, COMMITTED]


def test_repeated_transaction_does_not_undo_later_writes(store):
    first, second = build_put(KEY_A), build_put(KEY_B)
    store.write([[first, second]])
    store.write([[Delete(KEY_A, first.item.version)]])
    assert store.write([[first, second]]) == [COMMITTED]
    assert store.read([KEY_A]) == [None]


@pytest.mark.parametrize(
    "transaction",
    [
        [build_put(KEY_A), build_put(KEY_A)],
        [build_put(KEY_A), *(build_put(Key("p", str(index))) for index in range(MAX_TRANSACTION_ITEMS))],
    ],
    ids=["repeats a key", "too large"],
)
def test_malformed_transaction_does_not_fail_others(store, transaction, caplog):
    assert store.write([transaction, [build_put(KEY_C)]]) == [UNKNOWN, COMMITTED]
    assert store.read([KEY_A]) == [None]
    assert str(KEY_A) in caplog.text


@pytest.mark.parametrize(
    ("key_range", "expected"),
    [
        (KeyRange("b", "d"), "bcd"),
        (KeyRange("b", "d", descending=True), "dcb"),
        (KeyRange("", "z", page_size=1), "abcdef"),
        (KeyRange("b", "e", descending=True, page_size=1), "edcb"),
        (KeyRange("b", "e", page_size=2), "bcde"),
        (KeyRange("a", "b", page_size=0), "ab"),
        (KeyRange("c", "c"), "c"),
        (KeyRange("d", "b"), ""),
        (KeyRange("d", "b", descending=True), ""),
    ],
)
def test_key_range_selects_and_orders_items(store, key_range, expected):
    insert_items(store, *[build_put(Key("p", letter), index_key=IndexKey("due", letter)) for letter in "fbdace"])
    assert "".join(item.key.sort for item in store.query(["p"], key_range)[0]) == expected
    assert "".join(entry.sort_key for entry in store.query_index(["due"], key_range)) == expected


def test_each_partition_has_own_results(store):
    item_a, item_b, item_c = insert_items(store, build_put(KEY_A), build_put(KEY_B), build_put(KEY_C))
    results = store.query(["q", "none", "p", "q"], FULL_RANGE._replace(page_size=1))
    assert [list(items) for items in results] == [[item_c], [], [item_a, item_b], [item_c]]


def test_index_partitions_are_merged_by_sort_key(store):
    insert_items(
        store,
        build_put(KEY_A, index_key=IndexKey("x", "3")),
        build_put(KEY_B, index_key=IndexKey("y", "2")),
        build_put(KEY_C, index_key=IndexKey("x", "1")),
    )
    insert_items(store, build_put(Key("r", "a"), index_key=IndexKey("z", "0")), build_put(Key("r", "b")))
    assert list(store.query_index(["x", "y", "x"], FULL_RANGE)) == [
        IndexEntry("1", KEY_C),
        IndexEntry("2", KEY_B),
        IndexEntry("3", KEY_A),
    ]


def test_index_entry_is_updated_and_deleted_with_item(store):
    item_a, item_b, item_c = insert_items(
        store, *[build_put(key, index_key=IndexKey("due", "1")) for key in (KEY_A, KEY_B, KEY_C)]
    )
    store.write(
        [
            [build_put(KEY_A, item_a.version, index_key=IndexKey("due", "2"))],
            [build_put(KEY_B, item_b.version)],
            [Delete(KEY_C, item_c.version)],
        ]
    )
    assert list(store.query_index(["due"], FULL_RANGE)) == [IndexEntry("2", KEY_A)]


@pytest.mark.parametrize("descending", [False, True])
def test_paging_through_equal_sort_keys_returns_every_entry(store, descending):
    items = insert_items(
        store, *[build_put(Key(f"p{index % 3}", str(index)), index_key=IndexKey("due", "1")) for index in range(20)]
    )
    entries = store.query_index(["due"], KeyRange("1", "1", descending, page_size=2))
    assert sorted(entry.key for entry in entries) == sorted(item.key for item in items)


def test_reader_may_update_index_keys_while_iterating(store):
    items = insert_items(
        store, *[build_put(Key("p", f"{index:02}"), index_key=IndexKey("due", f"1{index:02}")) for index in range(20)]
    )
    versions = {item.key: item.version for item in items}
    for entry in store.query_index(["due"], KeyRange("1", "2", page_size=2)):
        insert_items(store, build_put(entry.key, versions.pop(entry.key), index_key=IndexKey("due", "3")))
    assert not versions


def test_volatile_index_entries_are_read_once_during_updates_and_hide_no_entry(store):
    items = insert_items(
        store,
        *[
            build_put(Key("p", str(index)), index_key=IndexKey("due", "1"), has_volatile_index_key=index < 9)
            for index in range(12)
        ],
    )
    versions = {item.key: item.version for item in items}
    for entry in store.query_index(["due"], KeyRange("", "2", page_size=2)):
        insert_items(
            store,
            build_put(
                entry.key,
                versions.pop(entry.key),
                index_key=IndexKey("due", "3"),
                has_volatile_index_key=int(entry.key.sort) < 9,
            ),
        )
    assert not versions


@pytest.mark.parametrize("index_key", [IndexKey("due", "3"), None])
def test_volatile_index_entry_is_replaced_by_non_volatile_write(store, index_key):
    [item_a] = insert_items(store, build_put(KEY_A, index_key=IndexKey("due", "1"), has_volatile_index_key=True))
    insert_items(store, build_put(KEY_A, item_a.version, index_key=index_key))
    assert list(store.query_index(["due"], FULL_RANGE)) == ([IndexEntry("3", KEY_A)] if index_key else [])


def test_reader_may_delete_items_while_iterating(store):
    items = insert_items(store, *[build_put(Key("p", f"{index:02}")) for index in range(20)])
    for item in store.query(["p"], FULL_RANGE._replace(page_size=2))[0]:
        assert item == items.pop(0)
        store.write([[Delete(item.key, item.version)]])
    assert not items


def test_pages_are_fetched_lazily(store):
    [item_a] = insert_items(store, build_put(KEY_A))
    [item_b] = insert_items(store, build_put(KEY_B))
    [items] = store.query(["p"], FULL_RANGE._replace(page_size=1))
    assert next(items) == item_a
    assert insert_items(store, build_put(KEY_B, item_b.version)) == list(items)


def test_purge_keeps_unexpired_items(store):
    items = insert_items(store, build_put(KEY_A), build_put(KEY_B, expire_time=101))
    store.purge_expired(100)
    assert store.read([KEY_A, KEY_B]) == items


def test_search_text_must_match_one_term_of_each_group(store):
    item_a, item_b, _, _ = insert_items(
        store,
        build_put(KEY_A, search_text="red\tfox é%"),
        build_put(KEY_B, search_text="Red dog"),
        build_put(KEY_C, search_text="red cat"),
        build_put(Key("p", "plain")),
    )
    assert sorted(store.find_search_texts(["p", "q", "empty"], [])) == ["Red dog", "red\tfox é%", "red cat"]
    assert store.find_search_texts(["p", "q"], [["red"], ["dog", "é%"]]) == ["red\tfox é%"]
    for search_filter, expected_items in (
        ([["dog"]], [item_b]),
        ([["dog", "fox"], ["ed"]], [item_a, item_b]),
        ([["cat"]], []),
    ):
        assert (
            list(store.query(["p"], FULL_RANGE._replace(page_size=1, search_filter=search_filter))[0]) == expected_items
        )
