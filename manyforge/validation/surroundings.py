"""Where a trial's packages come from, when not from the usual index alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    system_site_packages: bool = False  # show the packages of the Python that runs manyforge

    @property
    def urls(self) -> tuple[str, ...]:
        return (*filter(None, [self.index_url]), *self.extra_index_urls)

    @property
    def on_loopback(self) -> bool:
        return any(_is_loopback(urlsplit(url).hostname or "") for url in self.urls)


def secrets_in(urls: Iterable[str | None]) -> list[str]:
    """A token often stands alone, in the place of the user's name."""
    found = (parts.password or parts.username for parts in map(urlsplit, filter(None, urls)))
    return [form for secret in found if secret for form in (secret, unquote(secret))]


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
