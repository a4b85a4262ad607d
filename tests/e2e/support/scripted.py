"""Talking to programs/scripted.c, which answers each line with its worker's pid."""

import socket

SCRIPTED = "tests/e2e/programs/scripted"

# What a worker has beside its connections: control, its queue and the peer table.
OWN_SOCKETS = 3


def answer(stream: socket.socket) -> int:
    """Reads one answer."""
    line = b""
    while not line.endswith(b"\n"):
        byte = stream.recv(1)
        assert byte, "the server closed the connection"
        line += byte
    return int(line)


def ask(stream: socket.socket, command: str = "") -> int:
    return answer(send(stream, command))


def send(stream: socket.socket, command: str = "") -> socket.socket:
    stream.sendall(f"{command}\n".encode())
    return stream
