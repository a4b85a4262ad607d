"""Connections outlive their workers."""

import os
import random
import re
import resource
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import DEADLINE, format_request, is_running, wait_until
from support.migrating import MIGRATING, owner, replace_workers, retire, wait_for_exit, worker_of
from support.processes import descriptors, suspend

PAYLOAD = random.Random(1).randbytes(3_000_000)


@pytest.fixture
def migrating(serve):
    """Its drain takes longer than any test waits, so a worker that exits has moved everything."""
    return serve(MIGRATING, "--workers", 1, "--drain-timeout", "10m")


def sockets(pid):
    return sum(target.startswith("socket:") for target in descriptors(pid))


def test_the_examples_move(serve):
    echo = serve("examples/echo", "--workers", 2)
    hello = serve("examples/hello", "--workers", 2)
    tally = serve("examples/tally", "--workers", 2)
    stream, connection, adding = echo.connect(), hello.http(), tally.connect()
    for total in (b"1\n", b"2\n", b"3\n"):
        stream.sendall(total)
        assert stream.recv(9) == total
        assert connection.request("GET", "/").body == b"Hello, World!"
        adding.sendall(b"add 1\n")
        assert adding.recv(9) == total
        for server in (echo, hello, tally):
            replace_workers(server)


def test_many_connections_keep_their_state(migrating):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    connections = [migrating.http() for _ in range(min(hard // 2, 2000))]
    for count in ("1", "2", "3"):
        for connection in connections:
            connection.send(format_request("GET", "/"))
        assert {connection.response().headers["count"] for connection in connections} == {count}
        replace_workers(migrating)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_moves_at_any_stage_of_its_arrival(migrating, chunked):
    if chunked:
        head = format_request("POST", "/", None, {"Transfer-Encoding": "chunked"})
        request = head + b"%x\r\n%b\r\n0\r\n\r\n" % (len(PAYLOAD), PAYLOAD)
    else:
        request = format_request("POST", "/", PAYLOAD)
    connection = migrating.http()
    owner(connection)
    cuts = [0, 9, 1000, 2_000_000, len(request) - 1]
    for start, end in zip(cuts, cuts[1:]):
        connection.send(request[start:end])
        replace_workers(migrating)
    connection.send(request[-1:])
    assert connection.response().body == PAYLOAD


def test_an_answer_that_is_not_being_read_moves(migrating):
    connection = migrating.http()
    connection.send(format_request("POST", "/", PAYLOAD) + format_request("POST", "/", b"next"))
    connection.socket.recv(1, socket.MSG_PEEK)
    connection.socket.shutdown(socket.SHUT_WR)
    replace_workers(migrating)
    replace_workers(migrating)
    assert connection.response().body == PAYLOAD
    assert connection.response().body == b"next"
    assert connection.at_end()


def test_an_endless_stream_moves_without_a_gap(migrating):
    stream = migrating.connect()
    stream.sendall(b"GET /stream HTTP/1.0\r\n\r\n")
    with stream.makefile("rb") as lines, ThreadPoolExecutor(1) as pool:
        while lines.readline() != b"\r\n":
            pass
        replaced = pool.submit(lambda: [replace_workers(migrating) for _ in range(3)])
        number, last = 0, 100_000
        while number < last:
            assert lines.readline() == b"%015d\n" % number
            number += 1
            if not replaced.done():
                last = number + 100_000
        replaced.result()


def test_a_client_that_pipelines_without_pause_moves(migrating):
    connection = migrating.http()
    first = owner(connection)
    later = format_request("GET", "/later")
    connection.send(later * 20)
    os.kill(first, signal.SIGTERM)
    sent = 21

    def has_moved():
        nonlocal sent
        connection.send(later * 10)
        sent += 10
        return first not in [worker_of(connection.response()) for _ in range(10)]

    wait_until(has_moved)
    assert [connection.response() for _ in range(20)][-1].headers["count"] == str(sent)


def test_a_busy_connection_is_still_read_and_moves_when_it_can(migrating):
    connection, leaver = migrating.http(), migrating.http()
    first = worker_of(connection.request("GET", "/busy"))
    leaver.request("GET", "/busy")
    retire(migrating, first)
    for _ in range(200):
        assert worker_of(connection.request("GET", "/busy")) == first
    leaver.close()
    owner(connection)
    wait_for_exit(first)
    assert owner(connection) != first


@pytest.mark.parametrize("path, timeout", [("/stay", "10m"), ("/busy", "1s")])
def test_what_does_not_move_is_drained(serve, path, timeout):
    server = serve(MIGRATING, "--workers", 1, "--drain-timeout", timeout)
    connection = server.http()
    connection.request("GET", path)
    retire(server, server.workers[0])
    if path == "/busy":  # the deadline ends it
        with pytest.raises(ConnectionResetError):
            connection.at_end()
    else:
        assert connection.at_end()


def test_a_busy_connection_that_cannot_move_is_told_before_it_closes(migrating):
    connection = migrating.http()
    connection.request("GET", "/stay")
    retire(migrating, migrating.workers[0])
    wait_until(lambda: "connection" in connection.request("GET", "/stay").headers, "a last answer")
    assert connection.at_end()


def test_an_upgrade_to_other_stages_lets_requests_finish(serve, tmp_path):
    config = tmp_path / "a.ini"
    config.touch()
    server = serve(MIGRATING, "--workers", 1, "--config", config)
    connection, request = server.http(), format_request("POST", "/", b"body")
    old = owner(connection)
    connection.send(request[:-1])
    config.write_text("other-stages = on")
    assert server.reload() == "finished"
    connection.send(request[-1:])
    response = connection.response()
    assert (worker_of(response), response.body) == (old, b"body")
    wait_for_exit(old)
    assert "does not fit" not in server.log


def test_a_state_that_cannot_be_restored_costs_the_connection_but_not_its_output(migrating):
    connection = migrating.http()
    connection.send(format_request("POST", "/spoil", PAYLOAD))
    connection.socket.recv(1, socket.MSG_PEEK)
    replace_workers(migrating)
    assert connection.response().body == PAYLOAD
    assert connection.at_end()
    migrating.wait_for_log("saved state does not fit")
    assert 'handler "migrating" cannot read its saved state' in migrating.log


def test_a_hold_keeps_the_old_worker(migrating):
    connection = migrating.http()
    connection.request("GET", "/hold")
    replace_workers(migrating)
    assert "released" in migrating.stdout


def test_connections_wait_while_nobody_can_take_them(migrating):
    connections = [migrating.http() for _ in range(300)]
    (old,) = {worker_of(each.request("GET", "/busy")) for each in connections}
    retire(migrating, old)
    (new,) = set(migrating.workers) - {old}
    suspend(new)
    before = sockets(old)
    for connection in connections:
        connection.send(format_request("GET", "/"))
    wait_until(lambda: sockets(old) < before - 64, "the queues to fill")
    os.kill(new, signal.SIGKILL)
    wait_for_exit(old)
    assert {each.response().headers["count"] for each in connections} == {"2"}
    assert {each.request("GET", "/").headers["count"] for each in connections} == {"3"}


def test_a_stop_in_the_middle_of_a_move_drains(migrating):
    connection = migrating.http()
    old = worker_of(connection.request("GET", "/busy"))
    retire(migrating, old)
    migrating.signal(signal.SIGTERM)
    assert connection.at_end()
    assert migrating.wait() == 0 and not is_running(old)


def test_a_new_worker_gets_its_share_of_the_connections(migrating):
    connections = [migrating.http() for _ in range(60)]
    assert len(set(map(owner, connections))) == 1
    for shares in ([30, 30], [20, 20, 20]):
        migrating.signal(signal.SIGTTIN)
        wait_until(lambda: list(Counter(map(owner, connections)).values()) == shares)


def test_sources_move_to_the_worker_that_they_hash_to(serve, cleanup):
    server = serve(MIGRATING, "--workers", 1, "--dispatch", "source-hash")
    host, port = server.address.split(":")

    def connect_from_each_source():
        ends = [(f"127.0.0.{number}", 0) for number in range(1, 21)]
        streams = [socket.create_connection((host, int(port)), DEADLINE, end) for end in ends]
        return [cleanup.enter_context(stream) for stream in streams]

    def owners(streams):
        for stream in streams:
            stream.sendall(format_request("GET", "/"))
        return [re.findall(rb"Worker: (\d+)", stream.recv(1000))[0] for stream in streams]

    old = connect_from_each_source()
    assert len(set(owners(old))) == 1
    server.signal(signal.SIGTTIN)
    wait_until(lambda: len(set(owners(old))) == 2)
    homes = owners(connect_from_each_source())
    wait_until(lambda: owners(old) == homes)


def test_the_hit_counter_moves_between_requests(serve, redis):
    server = serve("examples/hits", "--workers", 1, "--redis", redis.url)
    connection = server.http()
    for first in (1, 501):
        connection.send(format_request("GET", "/") * 500)
        replace_workers(server)
        assert [int(connection.response().body) for _ in range(500)] == [*range(first, first + 500)]
