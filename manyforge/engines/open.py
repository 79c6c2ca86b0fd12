"""An engine by its name. Each is imported when asked for: a GPU machine may lack docker-py."""

from manyforge.engines.protocol import Engine
from manyforge.logs import Log


def open_engine(
    name: str,
    network: str | None = None,
    *,
    notify: Log | None = None,
    cache_url: str | None = None,
    cache_read_only: bool = False,
    registry: str | None = None,
) -> Engine:
    if name == "local":
        from manyforge.engines.local import LocalEngine

        return LocalEngine()
    from manyforge.engines.docker.engine import DockerEngine

    return DockerEngine(
        network,
        notify=notify,
        cache_url=cache_url,
        cache_read_only=cache_read_only,
        registry=registry,
    )
