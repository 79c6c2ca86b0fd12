"""The variables that a build runs with."""

import os
from collections.abc import Mapping
from pathlib import Path

from manyforge.in_container.request import BuildRequest
from manyforge.model.user_variables import apply_env

_FIRST_ZIP_TIME = 315_532_800  # some back ends fail on an earlier one


def _extended(name: str, *folders: str | None) -> dict[str, str]:
    value = os.pathsep.join(filter(None, (os.environ.get(name), *folders)))
    return {name: value} if value else {}


def _for_toolkit(request: BuildRequest) -> dict[str, str]:
    toolkit = request.spec.image.toolkit
    stub = _extended("LD_LIBRARY_PATH", request.driver_stub) if toolkit.uses_gpu else {}
    return {**stub, **toolkit.build_variables(request.spec.gpu_archs)}


def _pip_cache(request: BuildRequest) -> Path:
    """Jobs share pip's downloads, but not the wheels that it builds with one job's toolkit."""
    own = Path(request.work, "pip-cache")
    if not own.exists():
        own.mkdir()
        for name in ("http", "http-v2"):
            (shared := Path(request.caches, "downloads/pip", name)).mkdir(
                parents=True, exist_ok=True
            )
            (own / name).symlink_to(shared)
    return own


def build_variables(request: BuildRequest, shims: Mapping[str, str]) -> dict[str, str]:
    parallel = str(request.budget.parallel)
    search_path = shims.get("PATH", os.environ["PATH"])
    variables = {
        **os.environ,
        **shims,
        **_for_toolkit(request),
        "PATH": os.pathsep.join([str(request.interpreter.parent), search_path]),
        "VIRTUAL_ENV": str(request.environment),
        "MANYFORGE": "1",
        "SOURCE_DATE_EPOCH": str(max(request.options.epoch, _FIRST_ZIP_TIME)),
        "PYTHONHASHSEED": "0",  # the order of a set of sources must not change the link
        "PYTHONUNBUFFERED": "1",
        "MAX_JOBS": parallel,
        "CMAKE_BUILD_PARALLEL_LEVEL": parallel,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
        "PIP_CACHE_DIR": str(_pip_cache(request)),
        "UV_CACHE_DIR": str(Path(request.caches, "downloads/uv")),
        "UV_LOCK_TIMEOUT": "3600",  # another job may be downloading the same gigabytes
        "UV_LINK_MODE": "copy",
    }
    chosen = apply_env(variables, request.spec.env)
    if "PATH" in request.spec.env:
        # Otherwise `/usr/local/cuda/bin:$PATH` would put the real nvcc ahead of its shim.
        of_the_image = os.environ["PATH"].split(os.pathsep)
        folders = sorted(chosen["PATH"].split(os.pathsep), key=of_the_image.__contains__)
        chosen["PATH"] = os.pathsep.join(folders)
    return chosen
