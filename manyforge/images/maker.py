"""An image for a spec: found, loaded or made, layer by layer."""

import dataclasses
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from docker.errors import APIError, DockerException

from manyforge.daemon.access import host_access
from manyforge.daemon.connection import Daemon, docker_platform, unreachable
from manyforge.errors import UnfitEnvironment
from manyforge.files import cache_folder, disk_full, locked
from manyforge.images import network as networks
from manyforge.images import seed
from manyforge.images.conda import Catalogue, Package
from manyforge.images.description import DESCRIPTION_LABEL, parse_description
from manyforge.images.last_layer import last_layer, variables_of
from manyforge.images.layers import Fitting, Layer, layers_of, short_digest
from manyforge.images.spec import DESCRIPTION_FILE, Image, ImageSpec
from manyforge.images.workshop import Workshop
from manyforge.plan.job import cuda_tag
from manyforge.sandbox.protocol import Log

LAYERS = "manyforge-layer"


@dataclass(frozen=True, kw_only=True)
class _Step:
    name: str
    parent: str
    layer: Layer


class ImageMaker:
    """Safe to use from several threads, and beside other runs on the same daemon."""

    def __init__(
        self,
        daemon: Daemon,
        *,
        network: str | None = None,
        notify: Callable[[str], None] | None = None,
    ) -> None:
        self._daemon = daemon
        self._notify = notify or (lambda _message: None)
        self._access = host_access()
        self._workshop = Workshop(daemon, self._access)
        self._network = network
        self._network_chosen = network is not None
        self._network_lock = threading.Lock()

    def image(self, spec: ImageSpec, log: Log) -> Image:
        with self._explained():
            fitting = Fitting()
            env = variables_of(spec, fitting, {})
            layers = [*layers_of(spec, fitting), last_layer(spec, fitting, env, None)]
            steps = _chain(_seed_name(spec.arch), layers)
            name = _image_name(spec, steps[-1].name.rpartition(":")[2])
            steps[-1] = dataclasses.replace(steps[-1], name=name)
            if not self._workshop.inspect(name):
                self._make(spec, steps, env, log)
            return self._described(name)

    def network(self, image: Image) -> str | None:
        with self._explained():
            return self._network_for(image.id, self._daemon.arch)

    def close(self) -> None:
        self._workshop.close()

    def _make(
        self, spec: ImageSpec, steps: Sequence[_Step], env: Mapping[str, str], log: Log
    ) -> None:
        done = [index for index, step in enumerate(steps) if self._workshop.inspect(step.name)]
        todo = steps[done[-1] + 1 :] if done else steps
        catalogue = Catalogue(self._access, arch=spec.arch)
        chosen = [
            {request.name: catalogue.choose(request) for request in step.layer.requests}
            for step in todo
        ]
        if not done:
            self._plant_seed(catalogue, spec.arch, log)
        for step, packages in zip(todo, chosen, strict=True):
            self._add(step, packages, env if step is steps[-1] else None, spec.arch, log)

    def _add(
        self,
        step: _Step,
        packages: Mapping[str, Sequence[Package]],
        env: Mapping[str, str] | None,
        arch: str,
        log: Log,
    ) -> None:
        shop = self._workshop
        network = self._network_for(step.parent, arch)
        layer = dataclasses.replace(step.layer, files={**step.layer.files, "name": step.name})
        with shop.claim(step.name, step.parent, layer, arch=arch, network=network, log=log) as box:
            if box is None:
                return
            log(f"adding {layer.title}")
            shop.run_recipe(box, layer, packages, arch=arch, log=log)
            labels = {}
            if env is not None:
                labels[DESCRIPTION_LABEL] = json.dumps(json.loads(shop.read(box, DESCRIPTION_FILE)))
            shop.commit(box, step.name, env=env or {}, labels=labels)

    def _plant_seed(self, catalogue: Catalogue, arch: str, log: Log) -> None:
        repository, _, tag = (name := _seed_name(arch)).rpartition(":")
        with locked(cache_folder() / "locks" / f"seed-{arch}"):
            if not self._workshop.inspect(name):
                log("fetching glibc, a shell and micromamba")
                api = self._daemon.api
                api.post(
                    f"{api.base_url}/v{api.api_version}/images/create",
                    params={
                        "fromSrc": "-",
                        "repo": repository,
                        "tag": tag,
                        "platform": docker_platform(arch),
                    },
                    data=seed.seed_archive(catalogue, arch),
                    headers={"Content-Type": "application/tar"},
                ).raise_for_status()

    def _network_for(self, image: str, arch: str) -> str | None:
        def reaches(addresses: list[networks.Address], network: str | None) -> bool:
            targets = (f"{host}/{port}" for host, port in addresses)
            status, _ = self._workshop.ask(
                image, networks.PROBE, *targets, arch=arch, network=network
            )
            return status == 0

        with self._network_lock:
            if not self._network_chosen:
                addresses = networks.index_addresses(self._access)
                self._network = networks.choose_network(self._daemon, addresses, reaches)
                self._network_chosen = True
                if self._network:
                    self._notify(
                        "containers use the host's network, since the package index answers only "
                        "there; --network fixes the choice"
                    )
            return self._network

    def _described(self, name: str) -> Image:
        details = self._daemon.api.inspect_image(name)
        text = (details["Config"].get("Labels") or {}).get(DESCRIPTION_LABEL, "")
        image = parse_description(text, place=f"the label of {name}")
        return dataclasses.replace(image, name=name, id=details["Id"])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            self._workshop.check_open()
            place = f"the Docker daemon at {self._daemon.endpoint}"
            if "no space left" in str(error).lower():
                raise disk_full(place) from error
            raise UnfitEnvironment(
                f"{place} answered: {error.explanation or error}",
                next_step="run `manyforge doctor`",
            ) from error
        except DockerException as error:
            raise unreachable(self._daemon.endpoint, error) from error


def _seed_name(arch: str) -> str:
    return f"{LAYERS}:seed{seed.REVISION}-{arch}"


def _image_name(spec: ImageSpec, digest: str) -> str:
    return f"manyforge-{spec.kind}:{cuda_tag(spec.toolkit or 'cpu')}-{spec.arch}-{digest}"


def _chain(root: str, layers: Sequence[Layer]) -> list[_Step]:
    steps, parent = [], root
    for layer in layers:
        steps.append(_Step(name=f"{LAYERS}:{layer.digest(parent)}", parent=parent, layer=layer))
        parent = steps[-1].name
    return steps
