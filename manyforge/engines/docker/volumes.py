"""What is mounted into a container."""

import os
import sys

from docker.types import Mount

from manyforge.daemon.connection import Daemon
from manyforge.engines.protocol import CACHES, HOME, WORK
from manyforge.in_container.linking import FOLDER_VARIABLE
from manyforge.in_container.request import ENVIRONMENT_FOLDER
from manyforge.in_container.scratch import SCRATCH_FOLDER
from manyforge.model.job import PROJECT_FOLDER

ENVIRONMENTS = CACHES / "downloads" / SCRATCH_FOLDER


def cache_volume(cache: str) -> str:
    """The named volume for `downloads` or `objects`."""
    return os.environ.get(f"MANYFORGE_{cache.upper()}_VOLUME") or f"manyforge-{cache}"


def mounts(*, building: bool) -> list[Mount]:
    # Anonymous volumes keep the work off the storage driver, which can be many times slower.
    # A trial lacks the project's folder, so that a wheel which needs a path of its build fails.
    folders = (PROJECT_FOLDER, str(HOME), "/tmp") if building else (str(HOME),)
    scratch = [Mount(folder, None) for folder in folders]
    caches = [Mount(str(CACHES / name), cache_volume(name)) for name in ("downloads", "objects")]
    return scratch + caches


def environment_bind(daemon: Daemon, name: str) -> str | None:
    """Put a new folder of the downloads' volume in the place of the build's environment."""
    # These take the path for one of the client's, or do not make the folder.
    if sys.platform != "linux" or daemon.podman or "Desktop" in daemon.info["OperatingSystem"]:
        return None
    volume = daemon.api.create_volume(cache_volume("downloads"))
    if volume["Driver"] != "local" or volume["Options"]:
        return None
    return f"{volume['Mountpoint']}/{SCRATCH_FOLDER}/{name}:{WORK / ENVIRONMENT_FOLDER}"


def linking_variables(name: str) -> dict[str, str]:
    return {FOLDER_VARIABLE: str(ENVIRONMENTS / name)}
