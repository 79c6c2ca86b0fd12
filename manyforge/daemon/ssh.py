"""A daemon at `ssh://`, reached as the docker command reaches it: through the user's own ssh.

docker-py's transport gives pipes, on which no read times out. A real socket on this machine, with
an ssh process behind each connection, lets the rest of manyforge treat it as any other daemon.
"""

import atexit
import shutil
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path
from urllib.parse import unquote, urlsplit


class _Connection(socketserver.BaseRequestHandler):
    server: "SshBridge"

    def handle(self) -> None:
        with self.server.errors.open("ab") as errors:
            subprocess.call(
                self.server.command,
                stdin=self.request,
                stdout=self.request,
                stderr=errors,
                start_new_session=True,  # after Ctrl-C, it still has to remove the containers
            )


class SshBridge(socketserver.ThreadingUnixStreamServer):
    """A local socket that leads to the remote daemon, for as long as this process lives."""

    daemon_threads = True

    def __init__(self, address: str) -> None:
        self.command = _command(address)
        folder = Path(tempfile.mkdtemp(prefix="manyforge-ssh-"))  # only this user can enter it
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        self.errors = folder / "errors"
        self.errors.touch()
        self.url = f"unix://{folder}/socket"
        super().__init__(f"{folder}/socket", _Connection)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def last_error(self) -> str:
        return self.errors.read_text(errors="replace").strip().rpartition("\n")[2]


def _command(address: str) -> list[str]:
    url = urlsplit(address)
    if not (ssh := shutil.which("ssh")):
        raise FileNotFoundError("the program ssh is not installed")
    user = ["-l", unquote(url.username)] if url.username else []
    port = ["-p", str(url.port)] if url.port else []
    # A prompt would come once for each connection, and a dead link must end a read.
    options = ["-T", "-oBatchMode=yes", "-oConnectTimeout=25", "-oServerAliveInterval=30"]
    return [ssh, *options, *user, *port, "--", url.hostname or "", "docker system dial-stdio"]
