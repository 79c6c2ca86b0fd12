"""The engine that gives each sandbox a fresh container."""

import re
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from docker.errors import APIError
from tenacity import (
    retry,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_exponential,
)

from manyforge.daemon.connection import connect, daemon_errors
from manyforge.daemon.containers import remove_container, start_container
from manyforge.daemon.labels import owner_labels, remove_orphans
from manyforge.engines.docker.container import CA_BUNDLE, Container
from manyforge.engines.docker.volumes import (
    ENVIRONMENTS,
    cache_volume,
    environment_bind,
    linking_variables,
    mounts,
)
from manyforge.engines.protocol import HOME, Machine
from manyforge.errors import Cancelled, ForgeError, LinkedFileWritten, SandboxLost
from manyforge.host import host_access
from manyforge.images.maker import ImageMaker
from manyforge.logs import Log
from manyforge.model.image import Image, ImageSpec

JOB_LABEL = "manyforge.job"
_SHARED_MEMORY = "2g"  # Docker's 64 MB breaks torch's data loaders and NCCL in tests


def _is_on_vendors_base(spec: ImageSpec) -> bool:
    """Saved with it, the base would lie twice on a CI runner's disk, and AMD's has tens of GB."""
    vendors = spec.toolkit.vendor_image
    return bool(spec.base and vendors and spec.base.endswith(vendors))


class DockerEngine:
    isolated = True

    def __init__(
        self,
        network: str | None = None,
        *,
        notify: Log | None = None,
        cache_url: str | None = None,
        cache_read_only: bool = False,
        registry: str | None = None,
    ) -> None:
        self.daemon = connect()
        self._access = host_access()
        self._maker = ImageMaker(
            self.daemon,
            network=network,
            notify=notify,
            cache_url=cache_url,
            cache_read_only=cache_read_only,
            registry=registry,
        )
        self._notify = notify or (lambda _message: None)
        self._changed = threading.Condition()
        self._containers: set[str] = set()  # by name, which is known before the daemon answers
        self._being_created = 0
        self._closed = False
        self._may_link = True
        self._gpu_lock = threading.Lock()
        self._has_gpu: bool | None = None
        with daemon_errors(self.daemon):
            remove_orphans(self.daemon.api)

    def machine(self) -> Machine:
        return Machine(arch=self.daemon.arch, cores=self.daemon.cores, memory=self.daemon.memory)

    def has_gpu(self) -> bool:
        with self._gpu_lock:
            if self._has_gpu is None:
                self._has_gpu = self.daemon.offers_gpu() and self._gpu_works()
            return self._has_gpu

    def _gpu_works(self) -> bool:
        if problem := self._maker.gpu_problem():
            self._notify(f"the daemon offers a GPU, but no container can use it: {problem}")
        return not problem

    def cache_place(self, cache: str) -> str:
        return f"volume {cache_volume(cache)}"

    def image(self, spec: ImageSpec, log: Log) -> Image:
        image = self._maker.image(spec, log)
        # Cached results are tied to the image's id, so other machines need this very image.
        try:
            self._maker.save(image.name, log, to_folder=not _is_on_vendors_base(spec))
        except ForgeError as error:  # it costs later runs time, but never this one its wheels
            self._notify(f"{image.name} was not saved for other machines: {error.cause}")
        return image

    @contextmanager
    def sandbox(
        self,
        image: Image,
        *,
        name: str,
        building: bool = False,
        gpu: bool = False,
        linking: bool = False,
    ) -> Iterator[Container]:
        unique = f"manyforge-{re.sub(r'[^A-Za-z0-9_.-]', '-', name)}-{secrets.token_hex(4)}"
        try:
            with daemon_errors(self.daemon):
                create = partial(self._create, unique, image, job=name, building=building, gpu=gpu)
                identity, own = self._with_links(create, unique) if linking else (create([]), {})
                start_container(self.daemon.api, identity)
            env = {**self._access.env, **self._access.ca_env(CA_BUNDLE), **own}
            container = Container(daemon=self.daemon, id=identity, image=image, env=env)
            container.upload_own_files(self._access.ca_bundle)
            yield container
        except (ForgeError, OSError) as error:
            if isinstance(error, LinkedFileWritten):
                self._may_link = False
            if self._closed:
                raise Cancelled from None
            raise
        finally:
            self._remove(unique)

    def _with_links(
        self, create: Callable[[list[str]], str], name: str
    ) -> tuple[str, dict[str, str]]:
        """The container, and the variables that let it link if the daemon allows that."""
        if self._may_link and (bind := environment_bind(self.daemon, name)):
            with suppress(APIError):  # hosted CI services forbid a bind
                return create([bind]), linking_variables(name)
        return create([]), {}

    def _create(
        self, name: str, image: Image, binds: list[str], *, job: str, building: bool, gpu: bool
    ) -> str:
        api = self.daemon.api
        host_config = api.create_host_config(
            init=True,
            mounts=mounts(building=building),
            binds=binds,
            tmpfs={} if binds else {str(ENVIRONMENTS): ""},  # hides those of other jobs
            network_mode=self._maker.network(image),
            device_requests=self.daemon.gpu_requests() if gpu else None,
            security_opt=["no-new-privileges"],
            shm_size=_SHARED_MEMORY,
        )
        with self._creating(name):
            created = api.create_container(
                image.id,
                name=name,
                entrypoint=["sleep"],
                command=["infinity"],
                user="0",
                hostname="manyforge",
                working_dir=str(HOME),
                labels={**owner_labels(), JOB_LABEL: job},
                host_config=host_config,
                use_config_proxy=False,
            )
        return str(created["Id"])

    @contextmanager
    def _creating(self, name: str) -> Iterator[None]:
        with self._changed:
            if self._closed:
                raise Cancelled
            self._containers.add(name)
            self._being_created += 1
        try:
            yield
        finally:
            with self._changed:
                self._being_created -= 1
                self._changed.notify_all()

    def _remove(self, name: str) -> None:
        """A container that cannot be reached now is removed as an orphan by a later run."""
        with suppress(ForgeError):
            self._remove_now(name)
            self._containers.discard(name)

    @retry(
        retry=retry_if_exception_type(SandboxLost),
        stop=stop_after_attempt(6) | stop_after_delay(30),  # a time-out is not tried again
        wait=wait_exponential(multiplier=0.1),
        reraise=True,
    )
    def _remove_now(self, name: str) -> None:
        with daemon_errors(self.daemon):
            remove_container(self.daemon.api, name)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._being_created, timeout=60)
        self._maker.close()
        with ThreadPoolExecutor() as pool:
            pool.map(self._remove, list(self._containers))
        with suppress(ForgeError), daemon_errors(self.daemon):
            remove_orphans(self.daemon.api)  # of a process that died while this one ran
