"""Talking to programs/reloadable.c."""

import socket
from typing import NamedTuple

RELOADABLE = "tests/e2e/programs/reloadable"


class Answer(NamedTuple):
    pid: int
    listener: str
    word: str
    lines: int


def answer(stream: socket.socket) -> Answer:
    line = b""
    while not line.endswith(b"\n"):
        part = stream.recv(1)
        assert part, "the server closed the connection"
        line += part
    pid, listener, word, lines = line.decode().split()
    return Answer(int(pid), listener, word, int(lines))


def ask(stream: socket.socket) -> Answer:
    stream.sendall(b"\n")
    return answer(stream)


def spare_memory(stream: socket.socket) -> int:
    """Of the connection's worker, in MiB."""
    stream.sendall(b"?\n")
    return answer(stream).lines
