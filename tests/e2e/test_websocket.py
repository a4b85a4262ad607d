"""The example ws-echo, with the websockets package as its client, and with raw frames."""

import asyncio
import random
import select
import signal
import socket

import pytest
import websockets

from support import DEADLINE, wait_until
from support.tls import HttpsConnection, make_identity, trusting

HANDSHAKE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
NO_MASK = bytes(4)


def run(coroutine):
    asyncio.run(asyncio.wait_for(coroutine, 3 * DEADLINE))


class Echo:
    def __init__(self, server, context):
        self.server, self.context = server, context
        self.origin = f"{'https' if context else 'http'}://{server.address}"

    def connect(self, path="/", **options):
        url = self.origin.replace("http", "ws") + path
        return websockets.connect(url, ssl=self.context, max_size=None, **options)


@pytest.fixture
def plain(serve):
    return Echo(serve("examples/ws-echo", "--workers", 1), None)


@pytest.fixture
def secure(serve, tmp_path):
    authority = make_identity(tmp_path, "authority")
    identity = make_identity(tmp_path, "server", authority)
    return Echo(serve("examples/ws-echo", "--workers", 1, *identity.options), trusting(authority))


@pytest.fixture(params=["plain", "secure"])
def echo(request):
    return request.getfixturevalue(request.param)


def upgraded(server):
    connection = server.http()
    assert connection.request("GET", "/", None, HANDSHAKE).status == 101
    return connection.socket


def read(stream, count=-1):
    """Reads no further than `count`, or else to the end."""
    data = bytearray()
    while len(data) != count and (more := stream.recv(count - len(data) if count > 0 else 65536)):
        data += more
    return data


def test_messages_of_every_kind_come_back(echo):
    async def talk():
        async with echo.connect("/any/path?at=all") as client:
            largest = random.Random(1).randbytes(16 << 20)
            for message in ["", "héllo 🐟", b"", b"\xff\x00", "é" * 40_000, largest]:
                await client.send(message)
                assert await client.recv() == message
            await client.send(["in ", "three ", "fragments"])
            assert await client.recv() == "in three fragments"
            await (await client.ping(b"a payload"))
            await client.close(4000, "done")
        assert (client.close_code, client.close_reason) == (4000, "done")

    run(talk())


def test_a_message_past_the_limit_closes_with_1009(echo):
    async def talk():
        async with echo.connect() as client:
            with pytest.raises(websockets.ConnectionClosedError):
                await client.send(bytes((16 << 20) + 1))
                await client.recv()
        assert client.close_code == 1009

    run(talk())


def test_only_the_servers_own_pages_may_connect(echo):
    async def talk():
        async with echo.connect(origin=echo.origin):
            pass
        foreign = ["https://other.example", "null", echo.origin.rpartition(":")[0]]
        if echo.context:
            foreign.append(echo.origin.replace("https", "http"))
        for origin in foreign:
            with pytest.raises(websockets.InvalidStatusCode, match="403"):
                await echo.connect(origin=origin)

    run(talk())


def test_stopping_closes_with_1001(echo):
    async def talk():
        async with echo.connect() as client:
            echo.server.signal(signal.SIGTERM)
            await client.wait_closed()
        assert client.close_code == 1001

    run(talk())
    assert echo.server.wait() == 0


def test_connection_under_tls_outlives_a_reload(secure):
    async def talk():
        async with secure.connect() as client:
            old = set(secure.server.workers)
            assert await asyncio.to_thread(secure.server.reload) == "finished"
            wait_until(lambda: not old & set(secure.server.workers), "the old workers to go")
            await client.send("still here")
            assert await client.recv() == "still here"

    run(talk())


def test_no_close_frame_is_awaited_once_tls_is_cut_off(secure):
    with HttpsConnection(secure.server.address, secure.context) as connection:
        assert connection.request("GET", "/", None, HANDSHAKE).status == 101
        socket.socket.shutdown(connection.socket, socket.SHUT_WR)  # beneath TLS
        assert read(connection.socket) == b""


def test_half_a_message_and_half_a_frame_survive_reloads(plain):
    stream = upgraded(plain.server)
    text = "é".encode() * 100_000
    frames = b"\x01\xff" + len(text[:-1]).to_bytes(8) + NO_MASK + text[:-1]
    frames += b"\x80\x81" + NO_MASK + text[-1:]
    for start, end in [(0, 5), (5, 100_015), (100_015, -4)]:
        stream.sendall(frames[start:end])
        [old] = plain.server.workers
        assert plain.server.reload() == "finished"
        assert plain.server.wait_for_workers(1) != [old]
    stream.sendall(frames[-4:])
    assert read(stream, 10 + len(text)) == b"\x81\x7f" + len(text).to_bytes(8) + text


def test_a_violation_harms_nobody_else(plain):
    bystander, offender = upgraded(plain.server), upgraded(plain.server)
    offender.sendall(b"\x81\x02hi" + bytes(100_000))
    assert read(offender) == b"\x88\x17\x03\xeaa frame is not masked"
    bystander.sendall(b"\x81\x82" + NO_MASK + b"hi")
    assert read(bystander, 4) == b"\x81\x02hi"


def test_plain_http_is_told_to_upgrade(plain):
    response = plain.server.http().request("GET", "/")
    assert (response.status, response.headers["upgrade"]) == (426, "websocket")


def test_a_flood_of_pings_is_held_back_and_then_answered(plain):
    stream = upgraded(plain.server)
    ping = b"\x89\xfd" + NO_MASK + bytes(125)
    pings, sent = ping * 1000, 0
    while select.select([], [stream], [], 0.3)[1]:
        sent += stream.send(pings[sent % len(ping):])
        assert sent < 64 << 20, "the server reads on without limit"

    pongs = (b"\x8a\x7d" + bytes(125)) * (sent // len(ping))
    assert read(stream, len(pongs)) == pongs


def test_unfinished_messages_cannot_take_all_the_memory(serve):
    server = serve("examples/ws-echo", "--workers", 1, "--memory", "32M")
    bystander = upgraded(server)
    hoarders = [upgraded(server) for _ in range(40)]
    for stream in hoarders:
        stream.sendall(b"\x02\xff" + (1 << 20).to_bytes(8) + NO_MASK + bytes(1 << 20))
        stream.sendall(b"\x89\x80" + NO_MASK)
    refusal = b"\x88\x1d\x03\xf5the server is out of memory"
    assert {stream.recv(100) for stream in hoarders} == {b"\x8a\x00", refusal}
    bystander.sendall(b"\x81\x82" + NO_MASK + b"hi")
    assert read(bystander, 4) == b"\x81\x02hi"
