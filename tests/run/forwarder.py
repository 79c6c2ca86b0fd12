"""A TCP port on loopback that leads to the daemon's socket, and whose connections can be cut."""

import socket
import threading
from contextlib import suppress


class Forwarder:
    def __init__(self, socket_path, tls=None):
        self._path, self._tls = socket_path, tls
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = []
        self.url = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._tls:
                    client = self._tls.wrap_socket(client, server_side=True)
                daemon = socket.socket(socket.AF_UNIX)
                daemon.connect(self._path)
                self._open += [client, daemon]
                for pair in ((client, daemon), (daemon, client)):
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    @staticmethod
    def _pump(source, target):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    def cut(self):
        connections, self._open = self._open, []
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
