"""A Redis that misbehaves on demand: a proxy that answers chosen commands itself."""

import contextlib
import socket
import threading
from io import BufferedIOBase

from .network import connect
from .redis import RedisServer


class UnrulyRedis:
    """The command that holds a `word` of misanswer() is not passed on, and gets that `reply`."""

    def __init__(self, redis: RedisServer) -> None:
        self._redis = redis
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._lies: dict[bytes, tuple[bytes, bool]] = {}
        self.repeats_lies = False
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def misanswer(self, word: str, reply: bytes, hang_up: bool = False) -> None:
        """For the next such command alone, unless `repeats_lies` is set."""
        self._lies[word.encode()] = reply, hang_up

    @property
    def has_lied(self) -> bool:
        return not self._lies

    def _take_lie(self, command: bytes) -> tuple[bytes, bool] | None:
        for word in command.split():
            if lie := self._lies.get(word) if self.repeats_lies else self._lies.pop(word, None):
                return lie
        return None

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError), near, connect(self._redis.address) as far:
            far.settimeout(None)
            turn = threading.Semaphore()
            replies = threading.Thread(target=_pass_replies, args=(far, near, turn), daemon=True)
            replies.start()
            try:
                self._pass_commands(near, far, turn)
            finally:
                far.shutdown(socket.SHUT_RDWR)
                replies.join()

    def _pass_commands(
        self, near: socket.socket, far: socket.socket, turn: threading.Semaphore
    ) -> None:
        """One at a time, so that a lie takes its place among the true replies."""
        with near.makefile("rb") as commands:
            while (command := _read_value(commands)) and turn.acquire():
                if not (lie := self._take_lie(command)):
                    far.sendall(command)
                    continue
                reply, hang_up = lie
                near.sendall(reply)
                if hang_up:
                    return
                turn.release()


def _pass_replies(far: socket.socket, near: socket.socket, turn: threading.Semaphore) -> None:
    with contextlib.suppress(OSError), far.makefile("rb") as replies:
        while reply := _read_value(replies):
            near.sendall(reply)
            if not reply.startswith(b"*3\r\n$7\r\nmessage\r\n"):
                turn.release()
    with contextlib.suppress(OSError):
        near.shutdown(socket.SHUT_RDWR)
    turn.release()


def _read_value(source: BufferedIOBase) -> bytes:
    line = source.readline()
    if line.startswith(b"*"):
        return line + b"".join(_read_value(source) for _ in range(int(line[1:])))
    if line.startswith(b"$") and int(line[1:]) >= 0:
        return line + source.read(int(line[1:]) + 2)
    return line
