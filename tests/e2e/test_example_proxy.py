"""The proxy example, between a client and an upstream that the test plays."""

import random
import select
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import DEADLINE, free_port

BLOCK = random.Random(1).randbytes(1 << 16)

# More than the kernel's buffers along the way hold, and less than would fail a channel.
TOO_MUCH = 60 << 20


@pytest.fixture
def open_pair(serve, cleanup):
    """open_pair() gives the client's and the upstream's end of one proxied connection."""
    upstream = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    upstream.settimeout(DEADLINE)
    port = upstream.getsockname()[1]
    proxy = serve("examples/proxy", "--workers", 2, "--upstream", f"localhost:{port}")

    def open_pair():
        client = proxy.connect()
        far = cleanup.enter_context(upstream.accept()[0])
        far.settimeout(DEADLINE)
        return client, far

    return open_pair


def read_to_end(stream):
    with stream.makefile("rb") as file:
        return file.read()


def send_until_pushed_back(stream):
    sent = bytearray()
    while select.select([], [stream], [], 0.2)[1]:
        sent += BLOCK[: stream.send(BLOCK)]
        assert len(sent) < TOO_MUCH
    return sent


@pytest.mark.parametrize("direction", [1, -1], ids=["to upstream", "to client"])
def test_a_reader_that_waits_holds_back_the_writer_and_loses_nothing(open_pair, direction):
    writer, reader = open_pair()[::direction]
    sent = send_until_pushed_back(writer)
    reader.sendall(b"the other way")
    assert writer.recv(100) == b"the other way"
    writer.shutdown(socket.SHUT_WR)
    assert read_to_end(reader) == sent


@pytest.mark.parametrize("direction", [1, -1], ids=["client first", "upstream first"])
def test_a_half_close_is_passed_on_and_the_reply_still_arrives(open_pair, direction):
    for asker, answerer in [open_pair()[::direction] for _ in range(4)]:
        asker.sendall(b"question")
        asker.shutdown(socket.SHUT_WR)
        assert read_to_end(answerer) == b"question"
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(read_to_end, asker)
            answerer.sendall(BLOCK * 32)
            answerer.close()
            assert answer.result() == BLOCK * 32


@pytest.mark.parametrize("direction", [1, -1], ids=["by the client", "by the upstream"])
def test_a_reset_is_passed_on_as_a_reset(open_pair, direction):
    writer, reader = open_pair()[::direction]
    writer.sendall(b"half")
    assert reader.recv(100) == b"half"
    writer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.close()
    with pytest.raises(ConnectionResetError):
        read_to_end(reader)


def test_both_sides_are_reset_at_the_deadline_of_a_drain(serve, cleanup):
    upstream = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    upstream.settimeout(DEADLINE)
    address = f"127.0.0.1:{upstream.getsockname()[1]}"
    proxy = serve("examples/proxy", "--upstream", address, "--drain-timeout", "100ms")
    client = proxy.connect()
    far = cleanup.enter_context(upstream.accept()[0])
    far.settimeout(DEADLINE)
    proxy.signal(signal.SIGTERM)
    for side in client, far:
        with pytest.raises(ConnectionResetError):
            read_to_end(side)


def test_a_client_is_reset_if_the_upstream_refuses(serve):
    proxy = serve("examples/proxy", "--workers", 2, "--upstream", f"127.0.0.1:{free_port()}")
    with pytest.raises(ConnectionResetError):
        read_to_end(proxy.connect())
    proxy.wait_for_log("Connection refused")


def test_a_bad_upstream_is_a_usage_error(launch):
    proxy = launch("examples/proxy", "--upstream", "no port")
    assert proxy.wait() == 2
    assert "HOST:PORT" in proxy.log
