"""The RPC server, which offloads its calls, and its client."""

import select
import signal
import socket
import struct

import pytest

from support import free_port


@pytest.fixture
def server(serve):
    return serve("examples/rpc-server", "--workers", 2)


def frames(*texts):
    return b"".join(struct.pack(">I", len(text)) + text for text in texts)


def read(stream, size=-1):
    with stream.makefile("rb") as file:
        return file.read(size)


def test_the_client_prints_the_replies_in_the_order_of_its_calls(server, launch):
    calls = ["sleep 30", "echo a b", "echo", "sleep -1", "dance"]
    client = launch("examples/rpc-client", server.address, *calls)
    assert client.wait() == 0
    assert client.stdout.splitlines() == [
        "done",
        "a b",
        "",
        "error: sleep takes 0 to 9999 milliseconds",
        "error: the calls are echo and sleep",
    ]


def test_the_client_says_why_it_cannot_connect(launch):
    client = launch("examples/rpc-client", f"127.0.0.1:{free_port()}", "echo")
    assert client.wait() == 1
    assert "Connection refused" in client.log


def test_blocking_calls_hold_up_neither_worker(server):
    sleepers = [server.connect() for _ in server.workers]
    for sleeper in sleepers:
        sleeper.sendall(frames(b"sleep 2000"))
    for other in [server.connect() for _ in range(2)]:
        other.sendall(frames(b"echo hi"))
        assert read(other, 6) == frames(b"hi")
    assert select.select(sleepers, [], [], 0)[0] == []
    assert [read(sleeper, 8) for sleeper in sleepers] == [frames(b"done")] * 2


def test_more_calls_than_the_queue_holds_are_all_answered_after_a_half_close(server):
    numbers = [b"%d" % number for number in range(2000)]
    stream = server.connect()
    stream.sendall(frames(b"sleep 20", *(b"echo " + number for number in numbers)))
    stream.shutdown(socket.SHUT_WR)
    assert read(stream) == frames(b"done", *numbers)


def test_a_stopping_server_answers_the_call_under_way(server):
    stream = server.connect()
    stream.sendall(frames(b"sleep 5", b"sleep 300"))
    assert stream.recv(8) == frames(b"done")
    server.signal(signal.SIGTERM)
    assert read(stream) == frames(b"done")
    stream.close()
    assert server.wait() == 0


def test_an_oversized_call_closes_its_connection(server):
    stream = server.connect()
    stream.sendall(b"\xff\xff\xff\xff")
    assert read(stream) == b""
