"""Resolves host names and creates sockets under a network policy."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future

from aiohttp import AddrInfoType
from aiohttp.abc import AbstractResolver, ResolveResult

from chalicelib.domain.security.network_policy import NetworkPolicy, get_denial_reason
from chalicelib.ports.http import BlockedAddressError

ResolveHost = Callable[[str], Awaitable[Sequence[str]]]
SocketFactory = Callable[[AddrInfoType], socket.socket]


async def resolve_host(host: str) -> list[str]:
    # Use a thread for each lookup. The loop's own pool is small (uvloop runs two lookups at a time), so a few
    # unresponsive name servers would block all other lookups. The thread is a daemon, so that it cannot block process
    # exit either.
    future: Future[list[str]] = Future()
    future.set_running_or_notify_cancel()

    def run_lookup() -> None:
        try:
            address_infos = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM, flags=socket.AI_ADDRCONFIG)
        except UnicodeError:
            future.set_exception(socket.gaierror(socket.EAI_NONAME, "Not a valid name"))
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result([str(address[0]) for *_, address in address_infos])

    threading.Thread(target=run_lookup, name="dns", daemon=True).start()
    return await asyncio.wrap_future(future)


def create_socket(destination: AddrInfoType) -> socket.socket:
    family, socket_type, protocol, _, _ = destination
    return socket.socket(family, socket_type, protocol)


class FilteringResolver(AbstractResolver):
    """Enforces a network policy in `open_socket`, which creates every socket and is the only check for an IP address in
    a URL.

    `resolve` omits blocked addresses, so that a host name is rejected only if all its addresses are blocked.
    """

    def __init__(
        self, network_policy: NetworkPolicy, resolver: ResolveHost, opener: SocketFactory, *, loopback: bool
    ) -> None:
        self._network_policy = network_policy
        self._resolver = resolver
        self._socket_factory = opener
        self._allow_loopback = loopback

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        addresses = await self._resolver(host)
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "No address")
        allowed_addresses = [address for address in addresses if not self._get_block_reason(address)]
        if not allowed_addresses:
            raise BlockedAddressError(f"{host} was not called: {self._get_block_reason(addresses[0])}")
        return [
            ResolveResult(hostname=host, host=address, port=port, family=family, proto=0, flags=0)
            for address in allowed_addresses
        ]

    def open_socket(self, destination: AddrInfoType) -> socket.socket:
        if reason := self._get_block_reason(str(destination[4][0])):
            raise BlockedAddressError(reason)
        return self._socket_factory(destination)

    async def close(self) -> None:
        pass

    def _get_block_reason(self, address: str) -> str | None:
        return get_denial_reason(address, self._network_policy, allow_loopback=self._allow_loopback)
