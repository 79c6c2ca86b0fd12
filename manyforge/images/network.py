"""Which network containers use: the default one, unless only the host reaches the indexes."""

import contextlib
import socket
import time
from collections.abc import Callable
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from manyforge.client_files import cache_folder
from manyforge.daemon.connection import Daemon
from manyforge.errors import UsageError
from manyforge.files import digest_of, write_whole
from manyforge.host import HostAccess
from manyforge.images.conda import channel
from manyforge.images.layer_builder import LayerBuilder

Address = tuple[str, int]
Reaches = Callable[[list[Address], str | None], bool]  # from a container on that network

HOST_NETWORK = "host"
PROBE_SECONDS = 4
_PROBE = f"""
PATH=$PATH:/opt/manyforge/seed/bin
for address; do
    timeout {PROBE_SECONDS} bash -c ': <>"/dev/tcp/$0"' "$address" || exit 1
done
"""
_REMEMBERED_SECONDS = 3600
_DEFAULT = "default"


def check_exists(daemon: Daemon, network: str | None) -> None:
    if network in (None, _DEFAULT, HOST_NETWORK, "none") or str(network).startswith("container:"):
        return
    known = daemon.api.networks()
    if not any(
        network in (details["Name"], details["Id"], details["Id"][:12]) for details in known
    ):
        names = ", ".join(sorted(details["Name"] for details in known))
        raise UsageError(
            f"the Docker daemon has no network {network!r}",
            next_step=f"give --network one of {names}",
        )


def index_addresses(access: HostAccess) -> list[Address]:
    """Return the addresses that downloads connect to: the indexes, or their proxy."""
    addresses = []
    for text in filter(None, (channel(access).base_url, access.env.get("PIP_INDEX_URL"))):
        with contextlib.suppress(ValueError):
            url = urlsplit(text)
            proxy = access.env.get(f"{url.scheme}_proxy") or access.env.get("all_proxy")
            exempt = {"no": access.env.get("no_proxy", "")}
            if proxy and not proxy_bypass_environment(url.hostname or "", exempt):
                url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
            if url.hostname:
                addresses.append((url.hostname, url.port or (443 if url.scheme == "https" else 80)))
    return list(dict.fromkeys(addresses))


def host_reaches(addresses: list[Address]) -> bool:
    try:
        for address in addresses:
            socket.create_connection(address, timeout=PROBE_SECONDS).close()
    except OSError:
        return False
    return True


def container_probe(builder: LayerBuilder, image: str, arch: str) -> Reaches:
    def reaches(addresses: list[Address], network: str | None) -> bool:
        targets = (f"{host}/{port}" for host, port in addresses)
        return builder.ask(image, _PROBE, *targets, arch=arch, network=network)[0] == 0

    return reaches


def choose_network(daemon_id: str, addresses: list[Address], reaches: Reaches) -> str | None:
    """Find a network that works. A success is remembered for an hour, a failure never."""
    memo = cache_folder() / "network" / digest_of(daemon_id, addresses)
    with contextlib.suppress(OSError, UnicodeError):
        fresh = 0 <= time.time() - memo.stat().st_mtime < _REMEMBERED_SECONDS
        if fresh and (verdict := memo.read_text()) in (_DEFAULT, HOST_NETWORK):
            return None if verdict == _DEFAULT else verdict
    if not host_reaches(addresses):
        return None
    for network in (None, HOST_NETWORK):
        if reaches(addresses, network):
            write_whole(memo, (network or _DEFAULT).encode())
            return network
    return None
