"""Clients that stop in the middle of a message make way when memory is short."""

import contextlib
import re
import resource
import select

import pytest

from support import wait_until
from support.gateway import TOKEN, GatewayClient, error_of

KIB, MIB = 1 << 10, 1 << 20
DROPPED = r"warn .*memory is short: dropped the (\d+) oldest unfinished requests"
SMALL = ("--workers", 1, "--memory", "16M")

POST = b"POST / HTTP/1.1\r\nHost: h\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
HEAD = b"GET /" + b"t" * 32000 + b" HTTP/1.1\r\nName: " + b"v" * 32000
UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


@pytest.fixture(autouse=True)
def descriptors():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def stall(server, start, count):
    """Returns the connections, oldest first. One may be refused before it has sent it all."""
    connections = [server.http() for _ in range(count)]
    for connection in connections:
        with contextlib.suppress(ConnectionError):
            connection.send(start)
    return connections


def test_oldest_heads_make_way_for_a_new_client(serve, redis):
    server = serve("fyke", "serve", "--redis", redis.url, "--token", TOKEN, *SMALL)
    oldest, *_ = stall(server, HEAD, 1)
    established = GatewayClient(server)
    assert established.call("PING") == "PONG"
    stall(server, HEAD, 250)

    assert GatewayClient(server).call("PING") == "PONG"
    server.wait_for_log(DROPPED)
    assert "memory" in error_of(oldest.response(), 503)
    assert established.call("PING") == "PONG"


@pytest.mark.parametrize(
    "program, start, count",
    [
        ("hello", POST + b"Content-Length: 500000\r\n\r\n" + b"b" * (64 * KIB), 22),
        ("hello", CHUNKED + b"10000\r\n" + b"b" * (64 * KIB) + b"\r\n1;x", 200),
        ("hello", CHUNKED + b"0\r\nName: " + b"v" * 32000, 400),
        ("ws-echo", UPGRADE + b"\x02\xfe\xff\xff" + bytes(4 + 0xFFFF), 200),
        ("rpc-server", (MIB // 2).to_bytes(4, "big") + b"b" * (64 * KIB), 200),
    ],
    ids=["body", "chunk line", "trailer", "websocket", "any decoder"],
)
def test_unfinished_input_of_any_kind_makes_way(serve, program, start, count):
    server = serve(f"examples/{program}", *SMALL)
    poller = select.poll()
    for connection in stall(server, start, count):
        poller.register(connection.socket, select.POLLRDHUP)
    dropped = int(server.wait_for_log(DROPPED)[1])
    wait_until(lambda: len(poller.poll(0)) >= dropped > 0, "their connections to end")


def test_large_body_takes_the_place_of_stalled_ones(serve):
    server = serve("examples/hello", *SMALL)
    stall(server, POST + b"Content-Length: 500000\r\n\r\n" + b"b" * (64 * KIB), 14)

    def is_invited():
        with server.http() as connection:
            headers = {"Content-Length": str(7 * MIB), "Expect": "100-continue"}
            return connection.request("POST", "/", None, headers).status == 100

    wait_until(lambda: is_invited() and re.search(DROPPED, server.log), "room for the body")
