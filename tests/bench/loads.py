"""What is sent to a server, what must come back, and the generator that does it."""

import base64
import contextlib
import json
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from servers import TOKEN
from support import BUILD, ROOT, RedisServer, format_request

SDK_LOAD = ROOT / "tests/bench/load/sdk.cjs"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}

# What @upstash/redis sends from Node.js.
SDK_HEADERS = {
    **AUTHORIZATION,
    "Connection": "keep-alive",
    "Content-Type": "application/json",
    "Upstash-Encoding": "base64",
    "Upstash-Telemetry-Runtime": "node@v20.0.0",
    "Upstash-Telemetry-Platform": "unknown",
    "Upstash-Telemetry-Sdk": "@upstash/redis@v1.35.0",
    "Upstash-Sync-Token": "",
    "Accept": "*/*",
    "Accept-Language": "*",
    "Sec-Fetch-Mode": "cors",
    "User-Agent": "node",
    "Accept-Encoding": "gzip, deflate",
}


@dataclass(frozen=True)
class Load:
    request: bytes
    body: bytes  # of every response
    connections: int
    depth: int = 1  # requests in each write
    protocol: Literal[
        "bare", "ws", "udp", "http", "h2", "https", "http-close", "https-close", "https-resume",
        "sdk-auto", "sdk-single",
    ] = "http"
    units: float = 1  # of work in a request: the cost is given per unit
    value: str | None = None  # what Redis must hold under "key"
    rate: int | None = None  # requests a second, for an open loop


@dataclass(frozen=True)
class Traffic:
    responses: float
    seconds: float
    p50: float
    p99: float
    p999: float
    reconnects: float
    retries: float


def echo(connections: int, size: int) -> Load:
    message = _text(size).encode()
    return Load(message, message, connections, protocol="bare")


def udp_echo(clients: int, depth: int, size: int) -> Load:
    return replace(echo(clients, size), depth=depth, protocol="udp")


def websocket_echo(connections: int, size: int, depth: int = 1) -> Load:
    text, mask = _text(size).encode(), b"\x37\xfa\x21\x3d"
    length, extended = (size, b"") if size < 126 else (126, size.to_bytes(2, "big"))
    masked = bytes(byte ^ mask[i % 4] for i, byte in enumerate(text))
    request = bytes([0x81, 0x80 | length]) + extended + mask + masked
    return Load(request, bytes([0x81, length]) + extended + text, connections, depth, "ws")


def hello(connections: int, depth: int = 1) -> Load:
    return Load(format_request("GET", "/"), b"Hello, World!", connections, depth)


def hello_over_http2(connections: int, streams: int = 1) -> Load:
    return replace(hello(connections, streams), request=b"/", protocol="h2")


def hello_over_tls(connections: int) -> Load:
    return replace(hello(connections), protocol="https")


def hello_and_close(connections: int) -> Load:
    request = format_request("GET", "/", headers={"Connection": "close"})
    return Load(request, b"Hello, World!", connections, protocol="http-close")


def handshake(resumed: bool) -> Load:
    return replace(hello_and_close(1), protocol="https-resume" if resumed else "https-close")


def download(connections: int, size: int) -> Load:
    return Load(format_request("GET", "/body"), _text(size).encode(), connections)


def download_over_tls(connections: int, size: int) -> Load:
    return replace(download(connections, size), protocol="https")


def get(connections: int, size: int, units: float = 1) -> Load:
    request, value = format_request("GET", "/get/key", headers=AUTHORIZATION), _text(size)
    return Load(request, _json({"result": value}), connections, units=units, value=value)


def put(connections: int, size: int, units: float = 1) -> Load:
    """A SET as the SDK sends it, in a body of that size."""
    value = _text(size - len(_json(["set", "written", ""])))
    request = format_request("POST", "/", _json(["set", "written", value]), AUTHORIZATION)
    return Load(request, _json({"result": "OK"}), connections, units=units)


def redis_get(connections: int, size: int, units: float = 1) -> Load:
    value = _text(size)
    return Load(b"GET key\r\n", _bulk(value), connections, 1, "bare", units, value)


def redis_put(connections: int, size: int, units: float = 1) -> Load:
    request = b"*3\r\n" + _bulk("SET") + _bulk("written") + _bulk(_text(size))
    return Load(request, b"+OK\r\n", connections, 1, "bare", units)


def sdk_get(callers: int, size: int, auto_pipelined: bool) -> Load:
    load = Load(b"", _text(size).encode(), callers, value=_text(size))
    return replace(load, protocol="sdk-auto" if auto_pipelined else "sdk-single")


def webdis_get(connections: int, size: int) -> Load:
    request, value = format_request("GET", "/GET/key", headers=AUTHORIZATION), _text(size)
    return Load(request, _json({"GET": value}), connections, value=value)


def pipeline(connections: int, commands: int, size: int) -> Load:
    request = format_request("POST", "/pipeline", _json([["get", "key"]] * commands), SDK_HEADERS)
    value = _text(size)
    results = [{"result": base64.b64encode(value.encode()).decode()}] * commands
    return Load(request, _json(results), connections, units=commands, value=value)


class Generator:
    """A program of load/ that has opened its connections and waits."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self._read_line()

    def run(self) -> Traffic:
        """Sends the load, once. The connections stay open."""
        print(file=self._process.stdin, flush=True)
        return Traffic(*map(float, self._read_line().split()))

    def _read_line(self) -> str:
        assert self._process.stdout and self._process.stderr
        line = self._process.stdout.readline()
        if not line:
            raise LoadError(self._process.stderr.read().strip())
        return line


class LoadError(Exception):
    """A response was wrong or missing."""


@contextlib.contextmanager
def connected(
    load: Load, port: int, seconds: float, redis: RedisServer | None = None
) -> Iterator[Generator]:
    if redis and load.value:
        redis.call("SET", "key", load.value)
    with tempfile.TemporaryDirectory() as folder:
        requests, body = Path(folder, "requests"), Path(folder, "body")
        requests.write_bytes(load.request * (1 if load.protocol == "h2" else load.depth))
        body.write_bytes(load.body)
        command = _command(load, port, max(1, round(seconds * 1000)), requests, body)
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
            yield Generator(process)


def _command(load: Load, port: int, milliseconds: int, requests: Path, body: Path) -> list[str]:
    words: list[object]
    if load.protocol.startswith("sdk-"):
        words = ["env", f"NODE_PATH={BUILD}/sdk/node_modules", "node", SDK_LOAD,
                 port, load.connections, milliseconds, load.protocol.removeprefix("sdk-"), TOKEN]
    else:
        words = [BUILD / "tests/bench" / ("generate_paced" if load.rate else "generate"), port,
                 load.connections, load.rate or load.depth, milliseconds, load.protocol, requests]
    return [str(word) for word in (*words, body)]


def _bulk(text: str) -> bytes:
    return f"${len(text)}\r\n{text}\r\n".encode()


def _text(size: int) -> str:
    return ("pack my box with five dozen liquor jugs " * (size // 40 + 1))[:size]


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
