"""Runs on Windows: a named pipe, as Docker Desktop has, that leads to a port on loopback."""

import socket
import sys
import threading
from contextlib import suppress

import pywintypes
import win32event
import win32file
import win32pipe


def completed(pipe, start):
    overlapped = pywintypes.OVERLAPPED()
    overlapped.hEvent = win32event.CreateEvent(None, True, False, None)
    start(overlapped)
    return win32file.GetOverlappedResult(pipe, overlapped, True)


def inwards(pipe, daemon):
    buffer = win32file.AllocateReadBuffer(1 << 16)
    with suppress(pywintypes.error, OSError):
        while size := completed(pipe, lambda how: win32file.ReadFile(pipe, buffer, how)):
            daemon.sendall(buffer[:size])
    daemon.close()


def outwards(pipe, daemon):
    with suppress(pywintypes.error, OSError):
        while chunk := daemon.recv(1 << 16):
            completed(pipe, lambda how, chunk=chunk: win32file.WriteFile(pipe, chunk, how))
        win32file.FlushFileBuffers(pipe)
    pipe.Close()


def serve(name, port):
    access = win32pipe.PIPE_ACCESS_DUPLEX | win32file.FILE_FLAG_OVERLAPPED

    def instance():
        return win32pipe.CreateNamedPipe(name, access, 0, 255, 1 << 16, 1 << 16, 0, None)

    waiting = instance()
    print("listening", flush=True)
    while True:
        overlapped = pywintypes.OVERLAPPED()
        overlapped.hEvent = win32event.CreateEvent(None, True, False, None)
        if win32pipe.ConnectNamedPipe(waiting, overlapped) == 997:  # pending
            win32event.WaitForSingleObject(overlapped.hEvent, win32event.INFINITE)
        pipe, waiting = waiting, instance()
        daemon = socket.create_connection(("127.0.0.1", port))
        for pump in (inwards, outwards):
            threading.Thread(target=pump, args=(pipe, daemon), daemon=True).start()


if __name__ == "__main__":
    threading.Thread(target=serve, args=(sys.argv[1], int(sys.argv[2])), daemon=True).start()
    sys.stdin.read()
