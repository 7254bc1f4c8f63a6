import secrets

from chalicelib.ports.store import Item, Key, KeyRange, Put

KEY_A, KEY_B, KEY_C = Key("p", "a"), Key("p", "b"), Key("q", "a")
FULL_RANGE = KeyRange("", "\U0010ffff")


def build_put(key, expected_version=None, body="{}", **options):
    return Put(Item(key, secrets.token_hex(8), 1, body), expected_version, **options)


def to_transactions(writes):
    return [[write] for write in writes]
