"""A request that no handler answers ends when its client has left, and not while that waits."""

import socket

from support import wait_until
from support.http import format_request
from support.migrating import replace_workers
from support.processes import descriptors

STREAMER = "tests/e2e/programs/streamer"


def sockets_of(server):
    [worker] = server.wait_for_workers(1)
    return sum(target.startswith("socket:") for target in descriptors(worker))


def unanswered(server):
    connection = server.http()
    connection.send(format_request("GET", "/") + format_request("GET", "/never"))
    assert connection.response().body == b"now"
    return connection


def test_client_that_has_closed_is_told_from_one_that_has_half_closed(serve):
    server = serve(STREAMER, "--workers", 1)
    waiting, leaving = unanswered(server), unanswered(server)
    both = sockets_of(server)
    waiting.socket.shutdown(socket.SHUT_WR)
    leaving.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)  # not the usual minute
    leaving.close()

    wait_until(lambda: sockets_of(server) < both, "a connection to end")
    assert sockets_of(server) == both - 1
    waiting.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, -1)
    waiting.close()
    wait_until(lambda: sockets_of(server) == both - 2, "the other to end")


def test_client_that_leaves_after_a_move_is_noticed(serve, tmp_path):
    server = serve(STREAMER, "--workers", 1, listen=f"unix:{tmp_path}/socket")
    connection = unanswered(server)
    with_it = sockets_of(server)
    connection.socket.shutdown(socket.SHUT_WR)
    replace_workers(server)
    wait_until(lambda: sockets_of(server) == with_it, "the connection to arrive")
    connection.close()
    wait_until(lambda: sockets_of(server) < with_it, "the connection to end")


def test_client_that_half_closes_gets_a_late_answer(serve):
    connection = serve(STREAMER, "--workers", 1).http()
    connection.send(format_request("GET", "/slow"))
    connection.socket.shutdown(socket.SHUT_WR)
    assert connection.response().body == b"slow"
    assert connection.at_end()
