"""A real redis-server to test against, and a client that looks at it directly."""

import functools
import re
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .network import connect, free_port
from .processes import state
from .waiting import DEADLINE, wait_until

Argument = bytes | str | int


@functools.cache
def server_version(kind: str = "") -> tuple[int, ...]:
    """Of the redis-server in PATH. With a kind, "redis" or "valkey", it is () for the other one."""
    banner = subprocess.check_output(["redis-server", "--version"], text=True).lower()
    match = re.match(rf"{kind}.* v=(\d+)\.(\d+)", banner)
    return tuple(map(int, match.groups())) if match else ()


def is_supported(command: str | Sequence[Argument]) -> bool:
    """False on Redis 6 for those commands of the tests that its COMMAND does not list."""
    name = command.split()[0] if isinstance(command, str) else command[0]
    newer = "BLMPOP BZMPOP EVAL_RO FCALL FUNCTION LMPOP QUIT SSUBSCRIBE SUNSUBSCRIBE".split()
    return server_version() >= (7,) or name not in newer


class RedisError(Exception):
    """An error reply."""


class RedisClient:
    """Speaks RESP2. A status is a str, a bulk string is bytes, and an error is raised."""

    def __init__(self, address: str) -> None:
        self._socket = connect(address)
        self._input = self._socket.makefile("rb")

    def __enter__(self) -> "RedisClient":
        return self

    def __exit__(self, *_: object) -> None:
        self._input.close()
        self._socket.close()

    def call(self, *arguments: Argument) -> Any:
        words = [word if isinstance(word, bytes) else str(word).encode() for word in arguments]
        strings = (b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
        self._socket.sendall(b"*%d\r\n" % len(words) + b"".join(strings))
        reply = self._reply()
        if isinstance(reply, RedisError):
            raise reply
        return reply

    def _reply(self) -> Any:
        line = self._input.readline()
        kind, text = line[:1], line[1:-2].decode(errors="replace")
        match kind:
            case b"+":
                return text
            case b"-":
                return RedisError(text)
            case b":":
                return int(text)
            case b"$" | b"*" if text == "-1":
                return None
            case b"$":
                return self._input.read(int(text) + 2)[:-2]
            case b"*":
                return [self._reply() for _ in range(int(text))]
        raise ConnectionError(f"not a Redis reply: {line!r}")


class RedisServer:
    """Keeps its port across restarts. It saves nothing unless `options` say so."""

    def __init__(self, folder: Path, options: Sequence[Argument] = (), port: int = 0) -> None:
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"redis://{self.address}"
        self._folder = folder
        self._options = [str(option) for option in options]
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._process, "Redis is not running"
        return self._process.pid

    @property
    def log(self) -> str:
        return (self._folder / "redis.log").read_text()

    def start(self) -> None:
        assert not self._process, "Redis is already running"
        defaults = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        with (self._folder / "redis.log").open("wb") as output:
            process = self._process = subprocess.Popen(
                ["redis-server", *defaults, *self._options], cwd=self._folder, stdout=output
            )

        def is_ready() -> bool:
            assert process.poll() is None, self.log
            return "ready to accept connections" in self.log.lower()

        wait_until(is_ready, "Redis to start")

    def stop(self) -> None:
        """Kills it, frozen or not, as a crash would."""
        if self._process:
            self._process.kill()
            self._process.wait(DEADLINE)
            self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        """Stops the process: it still takes connections and bytes, but answers nothing."""
        self._signal(signal.SIGSTOP)
        wait_until(lambda: state(self.pid) == "T", "Redis to freeze")

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def client(self) -> RedisClient:
        return RedisClient(self.address)

    def call(self, *arguments: Argument) -> Any:
        """Runs one command on a connection of its own."""
        with self.client() as client:
            return client.call(*arguments)

    def statistic(self, name: str) -> int:
        """A number from INFO."""
        lines = self.call("INFO").decode().splitlines()
        return int(dict(line.split(":", 1) for line in lines if ":" in line)[name])

    def _signal(self, number: int) -> None:
        assert self._process, "Redis is not running"
        self._process.send_signal(number)
