"""A running container as a sandbox. Files go through the API; nothing of the host is mounted."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from docker.errors import APIError

from manyforge.daemon.connection import Daemon, daemon_errors
from manyforge.daemon.containers import kill_container
from manyforge.engines.cache_limit import limit_variables
from manyforge.engines.container_code import container_code_digest, container_files, launch_command
from manyforge.engines.docker import execution
from manyforge.engines.docker.tar_stream import CHUNK, copy_only_file, tar_of
from manyforge.engines.protocol import CACHES, HOME, KILLED, WORK
from manyforge.errors import SandboxLost
from manyforge.files import replacing
from manyforge.logs import Log
from manyforge.model.image import Image
from manyforge.model.job import PROJECT_FOLDER

CA_BUNDLE = HOME / "ca-bundle.pem"
_LIBRARY = HOME / "lib"


@dataclass(frozen=True, kw_only=True)
class Container:
    daemon: Daemon
    id: str
    image: Image
    env: Mapping[str, str]  # given to each command, so that `docker inspect` shows no secret
    work: PurePosixPath = WORK
    project: PurePosixPath = PurePosixPath(PROJECT_FOLDER)  # noqa: RUF009
    caches: PurePosixPath = CACHES

    def upload_own_files(self, ca_bundle: Path | None) -> None:
        files: dict[str, Path | bytes] = {
            f"{_LIBRARY.name}/{name}": content for name, content in container_files().items()
        }
        if ca_bundle:
            files[CA_BUNDLE.name] = ca_bundle
        with daemon_errors(self.daemon):
            self.daemon.api.put_archive(self.id, str(HOME), b"".join(tar_of(files, [WORK.name])))

    def module_command(self, module: str, *arguments: str) -> list[str]:
        bytecode = CACHES / "downloads/bytecode" / container_code_digest()
        words = [str(bytecode), module, *arguments]
        return launch_command(self.image.tool_python, [str(_LIBRARY)], "launch", words)

    def put(self, source: Path | bytes, target: PurePosixPath) -> None:
        # The daemon resolves a volume only in the path that it is given, not in members' names.
        volumes = (CACHES / "downloads", CACHES / "objects", HOME, self.project, "/tmp", "/")
        top = next(volume for volume in volumes if target.is_relative_to(volume))
        archive = tar_of({str(target.relative_to(top)): source})
        with daemon_errors(self.daemon):
            self.daemon.api.put_archive(self.id, str(top), archive)

    def unpack(self, archive: Path, target: PurePosixPath) -> None:
        with archive.open("rb") as stream, daemon_errors(self.daemon):
            self.daemon.api.put_archive(self.id, str(target), stream)

    def run(
        self,
        argv: Sequence[str],
        *,
        log: Log,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> int:
        variables = {**self.env, **limit_variables(), **(env or {})}
        with daemon_errors(self.daemon):
            try:
                status = execution.run_command(
                    self.daemon.api, self.id, argv, env=variables, log=log, timeout=timeout
                )
            except TimeoutError:
                kill_container(self.daemon.api, self.id)
                raise
            if status == KILLED:
                self._require_alive()
        return status

    def _require_alive(self) -> None:
        """Tell a killed command from a stopped container, since both give the same exit status."""
        try:
            status = execution.run_command(
                self.daemon.api, self.id, ["true"], env={}, log=lambda _: None, timeout=None
            )
        except APIError:
            status = KILLED
        if status and not self.ran_out_of_memory():
            raise SandboxLost(
                "the container was stopped from outside", next_step="run `manyforge doctor`"
            )

    def _copy_out(self, source: PurePosixPath, target: IO[bytes]) -> None:
        api = self.daemon.api
        # Not `get_archive`: it lifts the time limit, and would wait on a dead link for ever.
        url = f"{api.base_url}/v{api.api_version}/containers/{self.id}/archive"
        query, plain = {"path": str(source)}, {"Accept-Encoding": "identity"}
        patience = execution.ANSWER_SECONDS
        with (
            daemon_errors(self.daemon),
            api.get(url, params=query, headers=plain, stream=True, timeout=patience) as response,
        ):
            if not response.ok:
                api.inspect_container(self.id)  # raises if it is the container that is gone
            if not response.ok or not copy_only_file(response.iter_content(CHUNK), target):
                raise FileNotFoundError(str(source))

    def get(self, source: PurePosixPath, target: Path) -> None:
        with replacing(target) as partial, partial.open("wb") as stream:
            self._copy_out(source, stream)

    def read(self, source: PurePosixPath) -> bytes:
        content = io.BytesIO()
        self._copy_out(source, content)
        return content.getvalue()

    def ran_out_of_memory(self) -> bool:
        with daemon_errors(self.daemon):
            return bool(self.daemon.api.inspect_container(self.id)["State"]["OOMKilled"])

    def interact(self, argv: Sequence[str], *, env: Mapping[str, str]) -> int:
        with daemon_errors(self.daemon):
            variables = {**self.env, **limit_variables(), **env}
            return execution.interact(self.daemon.api, self.id, argv, variables)
