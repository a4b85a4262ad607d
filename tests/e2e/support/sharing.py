"""Clients of programs/sharing.c."""

import socket
from collections.abc import Callable

from .waiting import wait_until

SHARING = "tests/e2e/programs/sharing"


class Client:
    def __init__(self, stream: socket.socket) -> None:
        self.stream = stream
        self._input = bytearray()

    def tell(self, line: str) -> None:
        self.stream.sendall(f"{line}\n".encode())

    def hear(self) -> str:
        """The next line. Raises ConnectionError at the end of the stream."""
        while (end := self._input.find(b"\n")) < 0:
            if not (data := self.stream.recv(1 << 18)):
                raise ConnectionError("the server closed the connection")
            self._input += data
        line = self._input[:end].decode()
        del self._input[:end + 1]
        return line

    def ask(self, line: str) -> str:
        self.tell(line)
        return self.hear()


def on_each_worker(connect: Callable[[], socket.socket], count: int) -> dict[int, Client]:
    """A client for each of `count` workers, by pid."""
    clients: dict[int, Client] = {}

    def reach_another() -> bool:
        client = Client(connect())
        clients.setdefault(int(client.ask("pid")), client)
        return len(clients) == count

    wait_until(reach_another, f"connections to {count} workers")
    return clients
