"""The hit counter example, on two workers and a real Redis."""

import socket
import struct

import pytest

from support import format_request, wait_until


@pytest.fixture
def hits(serve, redis):
    return serve("examples/hits", "--workers", 2, "--dispatch", "round-robin", "--redis", redis.url)


def test_workers_share_one_count_for_each_path(hits, redis):
    clients = [hits.http(), hits.http()]
    for client in clients:
        client.send(format_request("GET", "/page") * 100)
    counts = [[int(client.response().body) for _ in range(100)] for client in clients]

    assert all(own == sorted(own) for own in counts)
    assert sorted(counts[0] + counts[1]) == list(range(1, 201))
    assert redis.call("CLIENT", "LIST").count(b"cmd=incr") == 2
    assert clients[0].request("GET", "/100%25s?query").body == b"1\n"
    assert redis.call("GET", "hits:/100%25s") == b"1"


def test_error_from_redis_is_a_500(hits, redis):
    redis.call("SET", "hits:/", "many")
    response = hits.http().request("GET", "/")
    assert (response.status, response.body) == (500, b"ERR value is not an integer or out of range")


def test_outage_is_a_503_until_redis_is_back(hits, redis):
    client = hits.http()
    assert client.request("GET", "/").body == b"1\n"
    redis.stop()
    assert client.request("GET", "/").status == 503
    redis.start()
    assert client.request("GET", "/").body == b"1\n"


def test_client_may_leave_before_redis_replies(hits, redis):
    redis.call("CLIENT", "PAUSE", 60000, "WRITE")
    with hits.http() as client:
        client.send(format_request("GET", "/"))
        wait_until(lambda: b"blocked_clients:1" in redis.call("INFO"), "the command to arrive")
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    redis.call("CLIENT", "UNPAUSE")
    assert [hits.http().request("GET", "/").body for _ in range(2)] == [b"2\n", b"3\n"]


def test_bad_url_is_a_usage_error_without_the_password(launch):
    program = launch("examples/hits", "--redis", "redis://:hunter2@127.0.0.1:0")
    assert program.wait() == 2
    assert "port" in program.log
    assert "hunter2" not in program.log
