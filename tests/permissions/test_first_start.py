from chalicelib.services.identity import users
from chalicelib.services.identity.tokens import create_admin_token
from tests.support.harness import ApiTestClient


def test_concurrent_administrator_bootstrap_issues_valid_tokens(sqlite_harness, monkeypatch):
    def miss_first_lookup(*_):
        monkeypatch.setattr(users, "get_user_by_name", original_lookup)

    original_lookup = users.get_user_by_name
    monkeypatch.setattr(users, "get_user_by_name", miss_first_lookup)
    assert (
        ApiTestClient(create_admin_token(sqlite_harness.runtime, "second")).get("/me")["id"]
        == sqlite_harness.admin.get("/me")["id"]
    )
