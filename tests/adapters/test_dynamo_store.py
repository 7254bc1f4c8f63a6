import pytest

from chalicelib.aws.dynamodb import schema
from chalicelib.aws.dynamodb.store import DynamoStore
from chalicelib.ports.store import Delete, IndexKey, Key, KeyRange, StoreUnavailableError, WriteOutcome
from tests.adapters.samples import FULL_RANGE, KEY_A, KEY_B, KEY_C, build_put, to_transactions
from tests.support.aws_mock import build_json_response

COMMITTED, CONFLICT, UNKNOWN = WriteOutcome.COMMITTED, WriteOutcome.CONFLICT, WriteOutcome.UNKNOWN


@pytest.fixture
def store(aws):
    return DynamoStore(aws.table)


def reply_all_unprocessed(parameters, _):
    return build_json_response({"Responses": {}, "UnprocessedKeys": parameters["RequestItems"]})


def test_only_multiple_writes_use_dynamodb_transaction(aws, store):
    for transaction in ([build_put(KEY_A)], [Delete(KEY_B, "gone")], [build_put(KEY_B), build_put(KEY_C)]):
        store.write([transaction])
    assert [request.operation for request in aws.requests] == ["PutItem", "DeleteItem", "TransactWriteItems"]


def test_reads_are_consistent(aws, store):
    store.read([KEY_A])
    store.query(["p"], FULL_RANGE)
    assert aws.list_requests("BatchGetItem")[0]["RequestItems"][aws.table]["ConsistentRead"]
    assert aws.list_requests("Query")[0]["ConsistentRead"]


def test_query_sends_no_empty_or_reversed_bounds(aws, store):
    store.query(["p"], KeyRange("b", "a"))
    store.query(["p"], KeyRange("", ""))
    [request] = aws.list_requests("Query")
    assert all(value["S"] for value in request["ExpressionAttributeValues"].values())


def test_expiry_uses_time_to_live(aws, store):
    store.write([[build_put(KEY_A, expire_time=100)]])
    store.purge_expired(200)
    [request] = aws.requests
    assert request.parameters["Item"][schema.TIME_TO_LIVE["AttributeName"]] == {"N": "100"}


@pytest.mark.parametrize(("operation", "keys"), [("PutItem", [KEY_A]), ("TransactWriteItems", [KEY_A, KEY_B])])
def test_resend_after_lost_response_is_committed(aws, store, operation, keys):
    aws.drop_response(operation)
    assert store.write([[build_put(key) for key in keys]]) == [COMMITTED]
    first, second = aws.list_requests(operation)
    assert first == second


def test_resent_delete_is_committed(aws, store):
    write = build_put(KEY_A)
    store.write([[write]])
    aws.drop_response("DeleteItem")
    assert store.write([[Delete(KEY_A, write.item.version)]]) == [COMMITTED]


def test_write_overwritten_before_resend_has_unknown_outcome(aws, store):
    first = build_put(KEY_A)
    aws.drop_response("PutItem", after_forward=lambda: store.write([[build_put(KEY_A, first.item.version)]]))
    assert store.write([[first]]) == [UNKNOWN]


def test_write_without_response_has_unknown_outcome(aws, store):
    for _ in range(3):
        aws.drop_response("PutItem")
    assert store.write([[build_put(KEY_A)]]) == [UNKNOWN]


def test_throttling_fails_only_affected_transaction(aws, store, caplog):
    aws.reject_requests("PutItem", "ProvisionedThroughputExceededException", request_count=3)
    assert store.write([[build_put(KEY_A)], [build_put(KEY_B), build_put(KEY_C)]]) == [UNKNOWN, COMMITTED]
    assert "ProvisionedThroughputExceeded" in caplog.text


def test_brief_throttling_is_retried(aws, store):
    aws.reject_requests("PutItem", "ThrottlingException")
    assert store.write([[build_put(KEY_A)]]) == [COMMITTED]


def test_single_write_conflicts_with_ongoing_transaction(aws, store):
    aws.reject_requests("PutItem", "TransactionConflictException")
    assert store.write([[build_put(KEY_A)]]) == [CONFLICT]


@pytest.mark.parametrize(
    ("code", "outcome"), [("TransactionConflict", CONFLICT), ("ThrottlingError", UNKNOWN), ("ValidationError", UNKNOWN)]
)
def test_cancellation_reasons_determine_transaction_outcome(aws, store, code, outcome):
    reasons = [{"Code": "None"}, {"Code": code}]
    aws.reject_requests("TransactWriteItems", "TransactionCanceledException", CancellationReasons=reasons)
    assert store.write([[build_put(KEY_A), build_put(KEY_B)]]) == [outcome]


def test_unprocessed_keys_are_requested_again(aws, store):
    first, second = build_put(KEY_A), build_put(KEY_B)
    store.write(to_transactions([first, second]))

    def reply_with_first_item(parameters, _):
        stored_item = next(
            request["Item"]
            for request in aws.list_requests("PutItem")
            if request["Item"]["v"]["S"] == first.item.version
        )
        remaining_keys = {"Keys": parameters["RequestItems"][aws.table]["Keys"][1:]}
        return build_json_response(
            {"Responses": {aws.table: [stored_item]}, "UnprocessedKeys": {aws.table: remaining_keys}}
        )

    aws.intercept_requests("BatchGetItem", reply_with_first_item)
    assert store.read([KEY_A, KEY_B]) == [first.item, second.item]
    assert [len(request["RequestItems"][aws.table]["Keys"]) for request in aws.list_requests("BatchGetItem")] == [2, 1]


def test_persistently_unprocessed_keys_are_not_reported_as_missing(aws, store):
    aws.intercept_requests("BatchGetItem", reply_all_unprocessed, request_count=100)
    with pytest.raises(StoreUnavailableError, match="throttled"):
        store.read([KEY_A])


def test_error_names_missing_table(aws):
    with pytest.raises(StoreUnavailableError, match="elsewhere"):
        DynamoStore("elsewhere").query(["p"], FULL_RANGE)


def test_shards_can_be_added_without_migration(aws):
    two_shard_store, five_shard_store = DynamoStore(aws.table, shard_count=2), DynamoStore(aws.table, shard_count=5)
    puts = [build_put(Key(f"job{index}", "cursor"), index_key=IndexKey("due", f"{index:02}")) for index in range(40)]
    two_shard_store.write(to_transactions(puts[::2]))
    five_shard_store.write(to_transactions(puts[1::2]))
    five_shard_store.write(
        to_transactions(build_put(write.key, write.item.version, index_key=write.index_key) for write in puts[:10])
    )

    assert [entry.key for entry in five_shard_store.query_index(["due"], FULL_RANGE)] == [write.key for write in puts]
    assert len({request["Item"][schema.INDEX_SHARD]["S"] for request in aws.list_requests("PutItem")}) == 5
