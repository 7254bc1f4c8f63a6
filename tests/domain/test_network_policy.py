from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chalicelib.domain.security.network_policy import NetworkPolicy, get_denial_reason

ALLOW_ALL = NetworkPolicy(allows_private=True, allowed_networks=("0.0.0.0/0", "::/0"))


@pytest.mark.parametrize(
    ("address", "expected_reason"),
    [
        ("169.254.169.254", "metadata"),
        ("fd00:ec2::254", "metadata"),
        ("fd00:ec2::23", "metadata"),
        ("fd00:ec2::254%eth0", "metadata"),
        ("168.63.129.16", "metadata"),
        ("fd20:ce::254", "metadata"),
        ("100.100.100.200", "metadata"),
        ("192.0.0.192", "metadata"),
        ("::ffff:169.254.169.254", "metadata"),
        ("::169.254.169.254", "metadata"),
        ("64:ff9b:1::a9fe:a9fe", "metadata"),
        ("169.254.170.2", "link-local"),
        ("fe80::1%eth0", "link-local"),
        ("224.0.0.1", "multicast"),
        ("ff02::1", "multicast"),
        ("example.com", "not an IP address"),
        ("0177.0.0.1", "not an IP address"),
        ("", "not an IP address"),
    ],
)
def test_reserved_addresses_are_forbidden_by_every_policy(address, expected_reason):
    assert expected_reason in get_denial_reason(address, ALLOW_ALL, allow_loopback=True)


@pytest.mark.parametrize("address", ["127.0.0.1", "127.9.9.9", "0.0.0.0", "::1", "::1%lo", "::", "::ffff:127.0.0.1"])
def test_loopback_is_private_on_local_backend_and_forbidden_on_aws(address):
    assert "private" in get_denial_reason(address, NetworkPolicy(), allow_loopback=True)
    assert get_denial_reason(address, NetworkPolicy(allows_private=True), allow_loopback=True) is None
    assert "never called" in get_denial_reason(address, ALLOW_ALL, allow_loopback=False)


@pytest.mark.parametrize(
    "address",
    ["10.0.0.1", "172.16.0.1", "192.168.0.1", "100.64.0.1", "240.0.0.1", "fd12::1", "fec0::1", "64:ff9b:1::808:808"],
)
def test_private_addresses_require_permission(address):
    assert "allowedNetworks" in get_denial_reason(address, NetworkPolicy(), allow_loopback=False)
    assert get_denial_reason(address, NetworkPolicy(allows_private=True), allow_loopback=False) is None


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "64:ff9b::808:808"])
def test_public_addresses_are_always_allowed(address):
    assert get_denial_reason(address, NetworkPolicy(), allow_loopback=False) is None


def test_allowed_network_permits_only_its_addresses():
    policy = NetworkPolicy(allowed_networks=("10.1.0.0/16", "fd12::/64"))
    for address in ("10.1.2.3", "::ffff:10.1.2.3", "fd12::7%eth0"):
        assert get_denial_reason(address, policy, allow_loopback=False) is None
    assert "10.2.0.1/32" in get_denial_reason("10.2.0.1", policy, allow_loopback=False)


@given(st.ip_addresses(v=4), st.sampled_from([NetworkPolicy(), ALLOW_ALL]), st.booleans())
def test_ipv4_address_has_same_result_in_every_ipv6_form(address, policy, allow_loopback):
    forms = [address, f"::ffff:{address}", f"64:ff9b::{address}", IPv6Address(0x2002 << 112 | int(address) << 80 | 1)]
    assert len({get_denial_reason(str(form), policy, allow_loopback=allow_loopback) is None for form in forms}) == 1
