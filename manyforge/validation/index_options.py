"""Where a trial's packages come from, when not from the usual index alone."""

from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit


@dataclass(frozen=True, kw_only=True)
class IndexOptions:
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    system_site_packages: bool = False  # show the packages of the Python that runs manyforge

    @property
    def urls(self) -> tuple[str, ...]:
        return (*filter(None, [self.index_url]), *self.extra_index_urls)

    @property
    def on_loopback(self) -> bool:
        return any(_is_loopback(urlsplit(url).hostname or "") for url in self.urls)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
