"""The servers that are measured, and how each is started."""

import contextlib
import getpass
import os
import signal
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

import machine
from support import BUILD, ROOT, RedisServer, Server, children, connect, free_port, wait_until
from support.tls import make_identity

PEERS = BUILD / "tests/bench/peers"
PROGRAMS = BUILD / "tests/bench/programs"
TOKEN = "benchmark-token-of-a-usual-length-0123456789"

JAVA = (
    "java",
    "-Dio.netty.leakDetection.level=disabled",
    "-Dio.netty.tryReflectionSetAccessible=true",
    *(
        f"--add-opens=java.base/{package}=ALL-UNNAMED"
        for package in ("java.nio", "sun.nio.ch", "jdk.internal.misc")
    ),
)


@dataclass(frozen=True)
class Program:
    """$port, $redis_port, $folder and $token are filled in, here and in the configuration."""

    command: tuple[str | Path, ...]
    configuration: str | None = None  # a file of peers/, which is copied to $folder
    tls: bool = False  # whether $folder gets server.crt and server.key
    body: bytes | None = None  # for the file $folder/body
    upstream: "Program | None" = None  # runs on the load's CPU, at $upstream_port
    udp: bool = False  # whether $port is a UDP port
    workers: int = 1
    warm_ups: int = 0  # whole runs of 1 s, since a JIT compiler must see connections close too
    reload_signal: int = signal.SIGHUP


@dataclass(frozen=True)
class Running:
    port: int
    process: Server

    @property
    def master(self) -> int:
        return self.process.pid

    @property
    def pids(self) -> list[int]:
        return [self.master, *children(self.master)]


def fyke(*command: str | Path, workers: int = 1) -> Program:
    options = ("--listen", "127.0.0.1:$port", "--workers", str(workers))
    return Program((*command, *options), workers=workers)


def gateway(*more: str, workers: int = 1) -> Program:
    options = ("--redis", "redis://127.0.0.1:$redis_port", "--token", TOKEN, *more)
    return fyke(BUILD / "fyke", "serve", *options, workers=workers)


def fyke_with_tls(*command: str | Path) -> Program:
    return replace(fyke(*command, "--tls-cert", "server.crt", "--tls-key", "server.key"), tls=True)


def netty(protocol: str, main: str = "NettyServer") -> Program:
    return Program((*JAVA, main, protocol, "$port"), udp=protocol == "udp", warm_ups=10)


def netties(protocol: str) -> dict[str, Program]:
    return {"Netty": netty(protocol), "Netty on io_uring": netty(protocol, "NettyUring")}


def nginx(configuration: str) -> Program:
    """Its worker keeps the caller's user, so that it can open the benchmark's files."""
    options = ("-estderr", "-p$folder", f"-c{configuration}", f"-guser {getpass.getuser()};")
    return Program(("/usr/sbin/nginx", *options), configuration)


def sharing(workers: int) -> Program:
    return fyke(BUILD / "tests/e2e/programs/sharing", workers=workers)


def sharded_hello(shards: int) -> Program:
    return fyke("env", f"SHARDS={shards}", PROGRAMS / "sharded_hello", workers=2)


def kv(workers: int, mebibytes: int) -> Program:
    return fyke(BUILD / "examples/kv", "--memory", f"{mebibytes}M", workers=workers)


def memcached(threads: int, mebibytes: int) -> Program:
    options = (f"-t{threads}", f"-m{mebibytes}", f"-u{getpass.getuser()}")
    return Program(("memcached", "-l127.0.0.1", "-p$port", *options), workers=threads)


ECHO = fyke(BUILD / "examples/echo")
ECHO_UNPOOLED = fyke(PROGRAMS / "echo_unpooled")
WS_ECHO = fyke(BUILD / "examples/ws-echo")
HELLO = fyke(BUILD / "examples/hello")
HELLO_WITHOUT_RING = fyke("env", "FYKE_IO_URING=0", BUILD / "examples/hello")
HELLO_TLS = fyke_with_tls(BUILD / "examples/hello")
FILES = fyke(BUILD / "examples/files", "--root", "$folder")
FILE_TLS = fyke_with_tls(PROGRAMS / "send_file")
KEPT_FILE_TLS = fyke_with_tls(PROGRAMS / "send_file", "--keep")

LIMITED_GATEWAY = replace(
    fyke(BUILD / "fyke", "serve", "--config", "limits.conf"), configuration="limits.conf"
)
PRIVATE_GATEWAY = fyke(BUILD / "fyke", "serve", "--token", TOKEN)

ECHO_FLOOR = Program((PEERS / "echo_floor", "$port"))
WS_FLOOR = Program((PEERS / "ws_floor", "$port"))
HTTP_FLOOR = Program((PEERS / "http_floor", "$port"))
HTTP2_FLOOR = Program((PEERS / "http2_floor", "$port"))
HTTPS_FLOOR = Program((PEERS / "https_floor", "$port", "server.crt", "server.key"), tls=True)
GATEWAY_FLOOR = Program((PEERS / "http_floor", "$port", "$redis_port"))
RELAY_FLOOR = Program((PEERS / "relay_floor", "$port", "$redis_port"))
STREAM_FLOOR = Program((PEERS / "stream_floor", "$port"))

LIBUV = Program((PEERS / "echo_libuv", "$port"))
H2O = Program((PEERS / "http_h2o", "$port"))
UDP_ECHO = Program(
    (BUILD / "examples/udp-echo", "--listen", "udp:127.0.0.1:$port", "--workers", "1"), udp=True
)
UDP_FLOOR = Program((PEERS / "udp_floor", "$port"), udp=True)
UDP_LIBUV = Program((PEERS / "udp_libuv", "$port"), udp=True)
NGINX = nginx("nginx.conf")
NGINX_FILES = nginx("nginx-files.conf")
NGINX_TLS = replace(nginx("nginx-tls.conf"), tls=True)
REVERSE_PROXY = replace(
    fyke(BUILD / "examples/reverse-proxy", "--upstream", "127.0.0.1:$upstream_port"), upstream=HELLO
)
NGINX_PROXY = replace(nginx("nginx-proxy.conf"), upstream=HELLO)
HAPROXY = Program(("/usr/sbin/haproxy", "-db", "-f", "haproxy.cfg"), "haproxy.cfg", upstream=HELLO)
HAPROXY_HELLO = Program(
    ("/usr/sbin/haproxy", "-W", "-db", "-f", "haproxy-hello.cfg"), "haproxy-hello.cfg",
    reload_signal=signal.SIGUSR2,
)
WEBDIS = Program(("webdis", "webdis.json"), "webdis.json")


@contextlib.contextmanager
def start(program: Program, redis: RedisServer, pinned: bool = True) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, port, upstream_port = Path(name), free_port(), 0
        if program.upstream:
            upstream_port = stack.enter_context(start(program.upstream, redis, pinned=False)).port

        def fill_in(text: str | Path) -> str:
            return Template(str(text)).safe_substitute(
                port=port, redis_port=redis.port, folder=folder, token=TOKEN,
                upstream_port=upstream_port,
            )

        if program.tls:
            make_identity(folder, "server")
        if program.body:
            (folder / "body").write_bytes(program.body)
        if program.configuration:
            template = ROOT / "tests/bench/peers" / program.configuration
            (folder / program.configuration).write_text(fill_in(template.read_text()))
        prefix = machine.pinned(program.workers) if pinned else []
        command = [*prefix, *map(fill_in, program.command)]
        server = Server(command, folder, cwd=folder, env=_environment(folder))
        try:
            wait_until(lambda: _listens(server, port, program.udp), f"{command} to listen")
            yield Running(port, server)
        finally:
            _stop(server)


def _environment(folder: Path) -> dict[str, str]:
    """Without the user's settings, so that fyke is measured with its defaults."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FYKE_")}
    return {**kept, "XDG_STATE_HOME": str(folder)}


def _listens(server: Server, port: int, udp: bool) -> bool:
    assert server.process.poll() is None, f"the server ended:\n{server.log}"
    if udp:
        return f" 0100007F:{port:04X} 00000000:0000 " in Path("/proc/net/udp").read_text()
    try:
        connect(f"127.0.0.1:{port}").close()
    except ConnectionRefusedError:
        return False
    return True


def _stop(server: Server) -> None:
    """Any exit status will do, since most peers simply die of the signal."""
    try:
        server.signal(signal.SIGTERM)
        server.wait()
    finally:
        server.finish()
