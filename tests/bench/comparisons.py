"""What `make bench` compares. Each row's cost is set against that of its table's first row."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import loads
import servers
from measures import (
    Broadcast, Burst, CacheReload, Cpu, Deliveries, IdleMemory, IdleSubscribers, Latency, Measure,
    Memcaslap, Move, Replacement, SelfTimed,
)
from servers import JAVA, PEERS, PROGRAMS
from support import format_request

Sized = Callable[[int, int, float], loads.Load]  # of connections, size and units


@dataclass(frozen=True)
class Comparison:
    title: str
    unit: Literal["ms", "µs", "ns", "B", "instructions"]
    per: str
    rows: dict[str, Measure]
    most_rounds: int = sys.maxsize  # for what is slow to measure

    def without(self, words: list[str]) -> "Comparison":
        kept = [name for name in self.rows if not any(word in name for word in words)]
        return replace(self, rows={name: self.rows[name] for name in kept})


def under(load: loads.Load, programs: dict[str, servers.Program]) -> dict[str, Measure]:
    return {name: Cpu(program, load) for name, program in programs.items()}


ECHO_SERVERS = {
    "fyke": servers.ECHO,
    "fyke without its pool": servers.ECHO_UNPOOLED,
    "floor": servers.ECHO_FLOOR,
    "libuv": servers.LIBUV,
    **servers.netties("echo"),
}
UDP_SERVERS = {
    "fyke": servers.UDP_ECHO,
    "floor": servers.UDP_FLOOR,
    "libuv": servers.UDP_LIBUV,
    "Netty": servers.netty("udp"),
}
WS_SERVERS = {"fyke": servers.WS_ECHO, "floor": servers.WS_FLOOR, **servers.netties("ws")}
HTTP_PEERS = {"h2o": servers.H2O, "nginx": servers.NGINX, "Netty": servers.netty("http")}
HTTP_SERVERS = {"fyke": servers.HELLO, "floor": servers.HTTP_FLOOR, **HTTP_PEERS}
HTTP_SERVERS |= servers.netties("http")
HTTP2_SERVERS = {"fyke": servers.HELLO, "h2o": servers.H2O}
HTTPS_SERVERS = {"fyke": servers.HELLO_TLS, "nginx": servers.NGINX_TLS}
FILE_SERVERS = {
    "fyke": servers.FILE_TLS,
    "fyke from memory": servers.KEPT_FILE_TLS,
    "nginx": servers.NGINX_TLS,
}
# With a Redis in common, each row would also deliver what the others publish.
STREAM_SERVERS = {"fyke": servers.PRIVATE_GATEWAY, "floor": servers.STREAM_FLOOR}
PROXIES = {"fyke": servers.REVERSE_PROXY, "nginx": servers.NGINX_PROXY, "HAProxy": servers.HAPROXY}
DOWNLOAD = loads.download_over_tls(connections=4, size=2**20)
ORDER = replace(loads.hello(256, depth=16), request=format_request("GET", "/api/v1/orders/12345"))
GET = loads.get(connections=256, size=100)
PIPELINE = loads.pipeline(connections=16, commands=100, size=100)


def static_file(name: str, size: int, connections: int) -> Comparison:
    load = loads.download(connections, size)
    return Comparison(f"A file of {name}, {connections} connections", "µs", "response", {
        "fyke": Cpu(replace(servers.FILES, body=load.body), load),
        "nginx": Cpu(replace(servers.NGINX_FILES, body=load.body), load),
    })


def new_connections(how: str, measure: type[Cpu | Burst], at_once: int) -> Comparison:
    load = loads.hello_and_close(at_once)
    return Comparison(f"A new connection for each request, {how}", "µs", "connection", {
        "fyke": measure(servers.HELLO, load),
        "nginx": measure(servers.NGINX, load),
        "fyke's master alone": measure(servers.HELLO, load, of="master"),
    })


def beside_memcached(name: str, workers: int, shares_cpu: bool = False) -> Comparison:
    return Comparison(f"memcaslap on {name}, 64 connections", "µs", "request", {
        row: Memcaslap(program(workers, 256), connections=64, keys=250_000, shares_cpu=shares_cpu)
        for row, program in {"kv": servers.kv, "memcached": servers.memcached}.items()
    }, most_rounds=11)


def latency(when: str, reloads: bool) -> Comparison:
    title = f"HTTP hello {when}, 20,000 a second on 10,000 connections: p99.9"
    load = replace(loads.hello(10_000), rate=20_000)
    programs = {"fyke": servers.HELLO, "nginx": servers.NGINX, "HAProxy": servers.HAPROXY_HELLO}
    return Comparison(title, "ms", "request", {
        name: Latency(program, load, seconds=2, reloads=reloads)
        for name, program in programs.items()
    }, most_rounds=5 if reloads else 3)


def value_sizes(what: str, kibibytes: tuple[int, ...], rest: Sized, resp: Sized) -> Comparison:
    """The floor's client speaks Redis's own protocol."""
    return Comparison(f"Growth with a value's size: {what}", "ns", "KiB", {
        f"{name}, {kib:,} KiB": Cpu(program, load(1, kib * 1024, kib))
        for name, program, load in [
            ("fyke", servers.gateway(), rest), ("floor", servers.RELAY_FLOOR, resp)
        ]
        for kib in kibibytes
    }, most_rounds=5)


COMPARISONS = {
    "echo": Comparison(
        "Echo of 64 B, 500 connections", "µs", "message",
        under(loads.echo(connections=500, size=64), ECHO_SERVERS),
    ),
    "udp": Comparison(
        "UDP echo of 64 B, 128 clients", "µs", "datagram",
        under(loads.udp_echo(clients=128, depth=1, size=64), UDP_SERVERS),
    ),
    "udp-burst": Comparison(
        "UDP echo of 64 B, 8 clients, in bursts of 16", "µs", "datagram",
        under(loads.udp_echo(clients=8, depth=16, size=64), UDP_SERVERS),
    ),
    "hello": Comparison(
        "HTTP hello, 256 connections", "µs", "request",
        under(
            loads.hello(connections=256),
            {**HTTP_SERVERS, "fyke without io_uring": servers.HELLO_WITHOUT_RING},
        ),
    ),
    "pipelined": Comparison(
        "HTTP hello, 256 connections, pipelined 16 deep", "µs", "request",
        under(loads.hello(connections=256, depth=16), HTTP_SERVERS),
    ),
    "ws": Comparison(
        "WebSocket echo of 64 B of text, 200 connections", "µs", "message",
        under(loads.websocket_echo(connections=200, size=64), WS_SERVERS),
    ),
    "ws-pipelined": Comparison(
        "WebSocket echo of 64 B of text, 200 connections, 16 deep", "µs", "message",
        under(loads.websocket_echo(connections=200, size=64, depth=16), WS_SERVERS),
    ),
    "ws-large": Comparison(
        "WebSocket echo of 16 KiB of text, 200 connections", "µs", "message",
        under(loads.websocket_echo(connections=200, size=16 * 2**10), WS_SERVERS),
    ),
    "http2": Comparison(
        "HTTP/2 hello, 64 connections of 16 streams", "µs", "request",
        under(
            loads.hello_over_http2(64, 16),
            {**HTTP2_SERVERS, "floor": servers.HTTP2_FLOOR, **servers.netties("http2")},
        ),
    ),
    "file": static_file("4 KiB", 4 * 2**10, connections=256),
    "file-large": static_file("10 MiB", 10 * 2**20, connections=4),
    "routes": Comparison(
        "HTTP hello behind 100 routes, 256 connections, pipelined 16 deep", "ns", "request",
        under(ORDER, {"hello": servers.HELLO, "100 routes": servers.fyke(PROGRAMS / "routed")}),
    ),
    "https": Comparison(
        "HTTPS hello with TLS_AES_128_GCM_SHA256, 256 connections", "µs", "request",
        under(loads.hello_over_tls(256), {**HTTPS_SERVERS, "floor": servers.HTTPS_FLOOR}),
    ),
    "https-large": Comparison("A file of 1 MiB over HTTPS, 4 connections", "µs", "response", {
        name: Cpu(replace(program, body=DOWNLOAD.body), DOWNLOAD)
        for name, program in FILE_SERVERS.items()
    }),
    "handshake": Comparison(
        "A full TLS 1.3 handshake (X25519, ECDSA P-256) and one request", "µs", "connection",
        under(loads.handshake(resumed=False), HTTPS_SERVERS),
    ),
    "move": Comparison("Keeping a TLS client through a reload", "µs", "connection", {
        "resumed handshake": Cpu(servers.HELLO_TLS, loads.handshake(resumed=True)),
        "move": Move(servers.HELLO_TLS, loads.hello_over_tls(2_000), reloads=10),
    }, most_rounds=3),
    "proxy": Comparison(
        "A reverse proxy for HTTP hello, 256 connections", "µs", "request",
        under(loads.hello(connections=256), PROXIES),
    ),
    "get": Comparison("Gateway GET of 100 B, 256 connections", "µs", "request", {
        **under(GET, {"fyke": servers.gateway(), "floor": servers.GATEWAY_FLOOR}),
        "webdis": Cpu(servers.WEBDIS, loads.webdis_get(connections=256, size=100)),
    }),
    "limits": Comparison(
        "Gateway GET with a token's limits, 256 connections", "µs", "request",
        under(GET, {"no limits": servers.gateway(), "a rate": servers.LIMITED_GATEWAY}),
    ),
    "cache": Comparison("A cache hit of 100 B, 256 connections", "µs", "request", {
        "hello": Cpu(servers.HELLO, loads.hello(connections=256)),
        "cache hit": Cpu(servers.gateway("--cache", "key"), GET),
        "no cache": Cpu(servers.gateway(), GET),
    }),
    "batch": Comparison("/pipeline of 100 base64 GETs of 100 B, 16 connections", "ns", "command", {
        "fyke": Cpu(servers.gateway(), PIPELINE),
        "Redis behind it": Cpu(servers.gateway(), PIPELINE, of="redis"),
    }),
    "sdk": Comparison("GET of 100 B by the stock SDK, 64 callers", "µs", "command", {
        "auto-pipelined": Cpu(servers.gateway(), loads.sdk_get(64, 100, auto_pipelined=True)),
        "a request each": Cpu(servers.gateway(), loads.sdk_get(64, 100, auto_pipelined=False)),
    }, most_rounds=5),
    "writes": Comparison("Gateway SET of 100 B, 256 connections, Redis included", "µs", "request", {
        "the private Redis": Cpu(servers.PRIVATE_GATEWAY, loads.put(256, 100)),
        "a Redis that saves nothing": Cpu(servers.gateway(), loads.put(256, 100), of="all"),
    }, most_rounds=11),
    "latency": latency("at rest", reloads=False),
    "reload": latency("through a reload", reloads=True),
    "kv": beside_memcached("one worker or thread", 1),
    "kv-shared": beside_memcached("one that shares its CPU", 1, shares_cpu=True),
    "kv-two": beside_memcached("two workers or threads", 2),
    "kv-reload": Comparison(
        "A reload of 1 GiB in a million keys: the longest wait, and added memory", "ms", "reload",
        {"2 workers": CacheReload(servers.kv(2, 2048), keys=1_000_000, size=1074)}, most_rounds=3,
    ),
    "pool": Comparison("Free and allocate, 1,000 live blocks of mixed sizes", "ns", "pair", {
        "fyke's pool": SelfTimed((PROGRAMS / "allocate", "pool")),
        "mimalloc": SelfTimed((PEERS / "allocate_mimalloc",)),
        "glibc": SelfTimed((PEERS / "allocate_malloc",)),
    }, most_rounds=5),
    "buffer": Comparison("Free and allocate, 1,000 live counted buffers", "ns", "pair", {
        "fyke": SelfTimed((PROGRAMS / "allocate", "buffer")),
        "Netty": SelfTimed((*JAVA, "NettyAllocate")),
    }, most_rounds=5),
    "idle": Comparison("Memory of 10,000 idle HTTP connections", "B", "connection", {
        name: IdleMemory(program, loads.hello(connections=10_000))
        for name, program in {"fyke": servers.HELLO, **HTTP_PEERS}.items()
    }, most_rounds=3),
    "http2-idle": Comparison("Memory of 10,000 idle HTTP/2 connections", "B", "connection", {
        name: IdleMemory(program, loads.hello_over_http2(10_000))
        for name, program in HTTP2_SERVERS.items()
    }, most_rounds=1),
    "https-idle": Comparison("Memory of 10,000 idle HTTPS connections", "B", "connection", {
        name: IdleMemory(program, loads.hello_over_tls(10_000))
        for name, program in HTTPS_SERVERS.items()
    }, most_rounds=1),
    "subscribers": Comparison("Memory of 10,000 idle subscribers of a channel", "B", "subscriber", {
        "1 worker": IdleSubscribers(servers.gateway(workers=1), count=10_000),
        "2 workers": IdleSubscribers(servers.gateway(workers=2), count=10_000),
    }, most_rounds=1),
    "broadcast": Comparison("Live buffers for 1 MiB to 1,000 members", "B", "broadcast", {
        "4 workers": Broadcast(servers.sharing(workers=4), members=1_000, size=2**20),
        "1 worker": Broadcast(servers.sharing(workers=1), members=1_000, size=2**20),
    }, most_rounds=1),
    "connect": new_connections("from one client", Cpu, at_once=1),
    "churn": new_connections("from 64 clients", Cpu, at_once=64),
    "burst": new_connections("in bursts of 256", Burst, at_once=256),
    "respawn": Comparison("From killing the only worker to a new client's answer", "ms", "kill", {
        "fyke": Replacement(servers.HELLO),
        "nginx": Replacement(servers.NGINX),
    }, most_rounds=7),
    "connections": Comparison("Growth with connections: HTTP hello", "µs", "request", {
        f"{name}, {count:,}": Cpu(HTTP_SERVERS[name], loads.hello(count))
        for name in ("fyke", "floor")
        for count in (1_000, 10_000)
    }, most_rounds=7),
    "streams": Comparison("Growth with HTTP/2 streams, 64 connections", "µs", "request", {
        f"{name}, {count}": Cpu(program, loads.hello_over_http2(64, count))
        for name, program in {"fyke": servers.HELLO, "floor": servers.HTTP2_FLOOR}.items()
        for count in (10, 100)
    }, most_rounds=11),
    "deliveries": Comparison("Growth with event streams: one to all", "µs", "delivery", {
        f"{name}, {count:,}": Deliveries(program, count)
        for name, program in STREAM_SERVERS.items()
        for count in (500, 5_000)
    }, most_rounds=11),
    "shards": Comparison("Growth with shards: HTTP hello on two workers", "µs", "request", {
        f"{count:,} shards": Cpu(servers.sharded_hello(count), loads.hello(connections=256))
        for count in (256, 2_560)
    }, most_rounds=11),
    "kv-workers": Comparison("Growth with workers or threads: memcaslap", "µs", "request", {
        f"{name}, {count}": Memcaslap(program(count, 1024), connections=200, keys=0)
        for name, program in {"kv": servers.kv, "memcached": servers.memcached}.items()
        for count in (2, 20)
    }, most_rounds=3),
    "values": value_sizes("gateway GET", (66, 655, 6_554, 65_536), loads.get, loads.redis_get),
    "uploads": value_sizes("gateway SET", (66, 655, 6_554, 65_536), loads.put, loads.redis_put),
    "commands": Comparison("Growth with a /pipeline's length, 16 connections", "ns", "command", {
        f"{count:,} GETs": Cpu(servers.gateway(), loads.pipeline(16, count, size=100))
        for count in (100, 1_000, 10_000)
    }, most_rounds=7),
    "workers": Comparison("Growth with workers: gateway GET, 256 connections", "µs", "request", {
        "1 worker": Cpu(servers.gateway(workers=1), GET),
        "2 workers": Cpu(servers.gateway(workers=2), GET),
    }, most_rounds=11),
}
