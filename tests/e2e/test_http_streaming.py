"""A handler that streams while the channel is writable is stopped when its output goes nowhere."""

import json

import pytest

from support.http import format_request
from support.tls import HttpsConnection, make_identity, trusting

MIB = 1 << 20
HANDSHAKE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(params=["plain", "secure"])
def connect(request, serve, tmp_path, cleanup):
    if request.param == "plain":
        return serve("tests/e2e/programs/streamer", "--workers", 1).http
    authority = make_identity(tmp_path, "authority")
    options = make_identity(tmp_path, "server", authority).options
    server = serve("tests/e2e/programs/streamer", "--workers", 1, *options)
    return lambda: cleanup.enter_context(HttpsConnection(server.address, trusting(authority)))


def test_head_of_an_endless_stream_is_answered_and_so_is_the_next_request(connect):
    connection = connect()
    assert connection.request("HEAD", "/endless").status == 200
    assert connect().request("GET", "/").body == b"now"
    assert len(connection.request("GET", "/finite").body) == MIB
    assert connection.request("HEAD", "/endless", None, {"Connection": "close"}).status == 200
    assert connection.at_end()


def test_endless_stream_behind_a_slow_request_flows_in_its_turn(connect):
    connection = connect()
    connection.send(format_request("GET", "/slow") + format_request("GET", "/endless"))
    assert connection.response().body == b"slow"
    assert connection.head().status == 200
    assert sum(len(connection.chunk()) for _ in range(256)) == MIB
    connection.close()


def test_websocket_closes_though_its_handler_goes_on_writing(connect):
    connection = connect()
    assert connection.request("GET", "/websocket", None, HANDSHAKE).status == 101
    connection.send(b"\x88\x80" + bytes(4))
    assert connection._input.read() == b"\x88\x02\x03\xe8"


def test_stream_that_is_cut_short_does_not_look_whole_in_http_1_0(serve):
    client = serve("tests/e2e/programs/streamer", "--workers", 1).connect()
    client.sendall(b"GET /cut HTTP/1.0\r\n\r\n")
    with pytest.raises(ConnectionResetError):
        while client.recv(MIB):
            pass


def test_gateway_runs_a_whole_pipeline_whose_replies_are_discarded(client):
    client.call("SET", "big", "x" * (100 << 10))
    batch = json.dumps([["GET", "big"], ["INCR", "n"]] * 200).encode()
    assert client.request("HEAD", "/pipeline", batch).status == 200
    assert client.call("GET", "n") == "200"
