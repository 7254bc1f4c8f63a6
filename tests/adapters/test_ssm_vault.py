from concurrent.futures import ThreadPoolExecutor

import pytest

from chalicelib.aws.ssm import SsmVault
from chalicelib.ports.vault import VaultUnavailableError


@pytest.mark.parametrize("value", ["", "{{ name }}"])
def test_values_that_ssm_rejects_are_encoded(aws, value):
    SsmVault("slotwise/").put("a1", value)
    [request] = aws.list_requests("PutParameter")
    assert (request["Name"], request["Type"]) == ("/slotwise/a1", "SecureString")
    assert request["Value"]
    assert "{" not in request["Value"]


def test_concurrent_readers_share_one_request(aws):
    vault = SsmVault("/slotwise")
    vault.put("a1", "one")
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(vault.get, ["a1"] * 50)) == {"one"}
    assert len(aws.list_requests("GetParameter")) == 1


def test_throttling_is_not_reported_as_missing_secret(aws):
    vault = SsmVault("/slotwise")
    vault.put("a1", "one")
    aws.reject_requests("GetParameter", "ThrottlingException", request_count=5)
    with pytest.raises(VaultUnavailableError, match="Throttling"):
        vault.get("a1")
    assert vault.get("a1") == "one"
