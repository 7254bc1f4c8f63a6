"""The SSRF policy, which decides to which network addresses a call may connect."""

from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

_Address = IPv4Address | IPv6Address

_METADATA_NETWORKS = (
    ip_network("169.254.169.254"),  # Nearly every cloud provider
    ip_network("fd00:ec2::/32"),  # AWS, with its credential agents
    ip_network("168.63.129.16"),  # Azure
    ip_network("fd20:ce::254"),  # Google
    ip_network("192.0.0.192"),  # Oracle
    ip_network("fd00:c1::a9fe:a9fe"),  # Oracle
    ip_network("100.100.100.200"),  # Alibaba
    ip_network("fd00:100::100:200"),  # Alibaba
    ip_network("fd00:a9fe:a9fe::1"),  # Akamai
    ip_network("fd00:42::42"),  # Scaleway
)
_LOOPBACK_NETWORKS = (ip_network("127.0.0.0/8"), ip_network("0.0.0.0/8"), ip_network("::1"), ip_network("::"))
_LOCAL_NAT64 = ip_network("64:ff9b:1::/48")
_IPV4_EMBEDDING_NETWORKS = (
    ip_network("::ffff:0:0/96"),  # IPv4-mapped
    ip_network("::ffff:0:0:0/96"),  # IPv4-translated
    ip_network("::/96"),  # IPv4-compatible
    ip_network("64:ff9b::/96"),  # NAT64
    _LOCAL_NAT64,
)
_GLOBAL_UNICAST = ip_network("2000::/3")


class NetworkPolicy(NamedTuple):
    """The addresses to which a call may connect in addition to public addresses."""

    allows_private: bool = False
    allowed_networks: tuple[str, ...] = ()
    """The `allowedNetworks` setting, in CIDR form."""


def get_denial_reason(address: str, policy: NetworkPolicy, *, allow_loopback: bool) -> str | None:
    """Return why a connection to `address` is denied, or None.

    Without `allow_loopback`, no `policy` allows this host.
    """
    try:
        parsed = ip_address(address.partition("%")[0])
    except ValueError:
        return f"{address!r} is not an IP address; use a host name, or an address in its usual form"
    effective = _extract_embedded_ipv4(parsed)
    if category := _get_forbidden_category(effective, allow_loopback=allow_loopback):
        return f"{address} is {category}, which is never called; use another address of the service"
    if parsed in _LOCAL_NAT64:
        # Each network chooses the position of the IPv4 address in this prefix, so a public suffix proves nothing.
        effective = parsed
    if (
        policy.allows_private
        or _is_public(effective)
        or any(effective in ip_network(cidr, strict=False) for cidr in policy.allowed_networks)
    ):
        return None
    return (
        f"{address} is a private address; call it through a connection or as an administrator, "
        f"or have {effective}/{effective.max_prefixlen} added to the allowedNetworks setting"
    )


def _extract_embedded_ipv4(address: _Address) -> _Address:
    if isinstance(address, IPv4Address) or _is_in_networks(address, _LOOPBACK_NETWORKS):
        return address
    if _is_in_networks(address, _IPV4_EMBEDDING_NETWORKS):
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or address


def _get_forbidden_category(address: _Address, *, allow_loopback: bool) -> str | None:
    if _is_in_networks(address, _METADATA_NETWORKS):
        return "a cloud metadata address"
    if address.is_link_local:
        return "a link-local address"
    if address.is_multicast:
        return "a multicast address"
    if not allow_loopback and _is_in_networks(address, _LOOPBACK_NETWORKS):
        return "the worker's own loopback address"
    return None


def _is_public(address: _Address) -> bool:
    # `is_global` alone accepts site-local and unassigned IPv6 addresses.
    return address.is_global and (address.version == 4 or address in _GLOBAL_UNICAST)


def _is_in_networks(address: _Address, networks: tuple[IPv4Network | IPv6Network, ...]) -> bool:
    return any(address in network for network in networks)
