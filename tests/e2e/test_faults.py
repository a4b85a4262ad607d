"""Overload and failing workers. Run as root, the tests repeat with the server as nobody."""

import contextlib
import json
import os
import random
import resource
import select
import shutil
import signal
import socket
import tempfile
import time
from pathlib import Path

import pytest
from support import BUILD, HttpConnection, format_request, wait_until
from support.accounts import ACCOUNTS, run_as
from support.gateway import TOKEN, GatewayClient
from support.migrating import MIGRATING, owner, replace_workers, wait_for_exit, worker_of
from support.processes import cpu_seconds, descriptors, limited, suspend

MB = 1 << 20


@pytest.fixture(params=ACCOUNTS)
def start(request, serve, cleanup):
    """Like `serve`. Root is exempt from the limit on descriptors in flight, and nobody is not."""
    if request.param == "self":
        return serve
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)

    def start(program, *arguments, **options):
        copy = shutil.copy(BUILD / program, folder)
        return serve(copy, *arguments, cwd=folder, **run_as(request.param), **options)

    return start


def arenas(pid):
    """The bytes of shared memory behind each arena that a process has open."""
    sizes = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        try:
            if "fyke-arena" in os.readlink(link):
                sizes.append(link.stat().st_blocks * 512)
        except FileNotFoundError:
            pass
    return sizes


def footprint(server):
    """How many descriptors and arenas each process has."""
    pids = [server.pid, *server.workers]
    return sorted((len(descriptors(pid)), len(arenas(pid))) for pid in pids)


def unread(server, request):
    """A connection that sends a request, and has little room for the answer."""
    connection = server.http()
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
    connection.send(request)
    return connection


@pytest.mark.parametrize("form", ["pipeline", "requests"])
def test_500_large_gets_that_are_read_slowly_or_never(start, redis, form):
    options = ["--redis", redis.url, "--token", TOKEN, "--workers", 1, "--memory", "1g"]
    server = start("fyke", "serve", *options)
    other = GatewayClient(server)
    other.call("SET", "big", "x" * MB)
    if form == "pipeline":
        request = other.format("POST", "/pipeline", json.dumps([["GET", "big"]] * 500).encode())
    else:
        request = other.format("GET", "/get/big") * 500
    never, slow = unread(server, request), unread(server, request)

    received = 0
    while received < 20 * MB:
        piece = slow.socket.recv(256 * 1024)
        assert piece and b"error" not in piece
        received += len(piece)
        assert other.call("PING") == "PONG"
    assert len(other.call("GET", "big")) == MB
    assert sum(arenas(server.pid)) <= 200 * MB
    never.close()
    slow.close()
    wait_until(lambda: sum(arenas(server.pid)) <= 13 * MB, "the memory to return")


def test_a_full_worker_holds_requests_back_and_drops_clients_that_do_not_read(serve):
    server = serve(MIGRATING, "--workers", 1, "--memory", "16m")
    (worker,) = server.workers
    regular, *hoarders = [server.http() for _ in range(400)]
    assert set(map(owner, [regular, *hoarders])) == {worker}
    before = len(descriptors(worker))
    for connection in hoarders:
        connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.send(format_request("GET", "/stream"))
        assert connection.socket.recv(12) == b"HTTP/1.1 200"
        if len(descriptors(worker)) < before:
            break
    else:
        pytest.fail("nobody was dropped")

    assert owner(regular) == owner(server.http()) == worker
    assert "memory" not in server.log


def test_clients_that_do_not_read_cost_the_others_nothing_in_any_protocol(serve, tmp_path):
    server = serve("examples/echo", "--workers", 1, "--memory", "16m", listen=f"unix:{tmp_path}/s")
    regular, *hoarders = [server.connect() for _ in range(300)]
    for stream in regular, *hoarders:
        stream.sendall(b"x")
        assert stream.recv(1) == b"x"
    for stream in hoarders:
        stream.setblocking(False)
    for _ in range(10):
        for stream in hoarders:
            with contextlib.suppress(BlockingIOError, ConnectionError):
                stream.send(bytes(64 * 1024))
        regular.sendall(bytes(30_000))
        with regular.makefile("rb") as echoed:
            assert echoed.read(30_000) == bytes(30_000)
    assert "memory" not in server.log


def test_bodies_that_never_come_starve_nobody(start):
    server = start(MIGRATING, "--workers", 1, "--memory", "16m")
    announcement = {"Content-Length": str(4 * MB), "Expect": "100-continue"}
    for _ in range(50):
        connection = server.http()
        assert connection.request("POST", "/", None, announcement).status == 100
        connection.send(b"x")
    assert server.http().request("POST", "/", bytes(3 * MB)).body == bytes(3 * MB)

    announcement["Content-Length"] = str(20 * MB)
    assert server.http().request("POST", "/", None, announcement).status == 503


def test_a_stopped_worker_costs_no_new_connection(start):
    server = start(MIGRATING, "--workers", 2)
    baseline = footprint(server)
    stopped, running = server.workers
    suspend(stopped)
    connections = [server.http() for _ in range(20)]
    assert set(map(owner, connections)) == {running}
    os.kill(stopped, signal.SIGKILL)
    for connection in connections:
        connection.close()
    wait_until(lambda: stopped not in server.workers and footprint(server) == baseline)


def test_killed_workers_give_their_memory_back(start):
    server = start(MIGRATING, "--workers", 1)
    baseline, memory = footprint(server), sum(arenas(server.pid))
    for _ in range(5):
        connection = unread(server, format_request("POST", "/", bytes(8 * MB)))
        connection.socket.recv(1)
        assert sum(arenas(server.pid)) > memory + 7 * MB
        (worker,) = server.workers
        os.kill(worker, signal.SIGKILL)
        wait_for_exit(worker)
    wait_until(lambda: footprint(server) == baseline and sum(arenas(server.pid)) <= memory)
    assert owner(server.http()) != worker


def test_200_connections_with_64_descriptors(start):
    server = start(MIGRATING, "--workers", 2, preexec_fn=limited(resource.RLIMIT_NOFILE, 64))
    baseline = footprint(server)
    regular = server.http()
    owner(regular)
    crowd = [server.http() for _ in range(200)]
    wait_until(lambda: all(len(descriptors(pid)) >= 48 for pid in server.workers))

    pids = [server.pid, *server.workers]
    before = sum(map(cpu_seconds, pids))
    assert select.select([each.socket for each in crowd[:9]], [], [], 0.5)[0] == []
    assert sum(map(cpu_seconds, pids)) - before < 0.25, "something spins"
    assert owner(regular)
    assert all(len(descriptors(pid)) <= 48 for pid in server.workers)

    for connection in (regular, *crowd):
        connection.close()
    with HttpConnection(server.address) as connection:
        assert owner(connection)
    wait_until(lambda: footprint(server) == baseline)


def test_large_states_move_with_64_descriptors(start):
    server = start(MIGRATING, "--workers", 2, preexec_fn=limited(resource.RLIMIT_NOFILE, 64))
    connections = [server.http() for _ in range(60)]
    request = format_request("POST", "/", bytes(range(256)) * 100)
    for connection in connections:
        owner(connection)
        connection.send(request[:-1])
    replace_workers(server)
    for connection in connections:
        connection.send(request[-1:])
        assert connection.response().body == bytes(range(256)) * 100


def strike(server, chance):
    """Stops, kills or retires a worker. Returns its pid, and the signal that it is left with."""
    victim = chance.choice(wait_until(lambda: len(pids := server.workers) == 3 and pids))
    number = chance.choice([signal.SIGSTOP, signal.SIGKILL, signal.SIGTERM])
    if number == signal.SIGSTOP:
        suspend(victim)
    else:
        os.kill(victim, number)
    if number == signal.SIGKILL:
        wait_for_exit(victim)
    return victim, number


def round_of_chaos(server, chance, owners):
    """Each connection is in mid-request when the fault comes. Returns the new owners."""
    payloads = {each: chance.randbytes(chance.choice([9, 9000, 90_000])) for each in owners}
    rests = {}
    for connection, payload in payloads.items():
        request = format_request("POST", "/", payload)
        cut = chance.randrange(min(len(request), 20_000))
        connection.send(request[:cut])
        rests[connection] = request[cut:]

    victim, number = strike(server, chance)
    newcomers = [HttpConnection(server.address) for _ in range(4)]
    assert all(map(owner, newcomers))
    if number == signal.SIGSTOP:
        number = chance.choice([signal.SIGCONT, signal.SIGKILL])
        os.kill(victim, number)
    if number != signal.SIGCONT:
        wait_for_exit(victim)

    survivors = {}
    for connection, payload in payloads.items():
        if number == signal.SIGKILL and owners[connection] == victim:
            connection.close()
            continue
        connection.send(rests[connection])
        response = connection.response()
        assert response.body == payload
        survivors[connection] = worker_of(response)
    survivors.update({each: owner(each) for each in newcomers})
    while len(survivors) > 40:
        survivors.pop(leaver := chance.choice(list(survivors)))
        leaver.close()
    return survivors


@pytest.mark.parametrize("rounds, seconds", [(12, 0), pytest.param(0, 600, marks=pytest.mark.soak)])
def test_chaos_drops_only_the_connections_of_killed_workers(start, rounds, seconds):
    server = start(MIGRATING, "--workers", 3)
    baseline, chance = footprint(server), random.Random(4)
    memory = sum(arenas(server.pid))
    owners = {each: owner(each) for each in [HttpConnection(server.address) for _ in range(30)]}
    end = time.monotonic() + seconds
    while rounds > 0 or time.monotonic() < end:
        owners = round_of_chaos(server, chance, owners)
        rounds -= 1

    for connection in owners:
        connection.close()
    wait_until(lambda: footprint(server) == baseline, "the descriptors to return")
    if seconds == 0:
        replace_workers(server)  # which is quicker than the pools' trimming
    wait_until(lambda: sum(arenas(server.pid)) <= memory, "the memory to return")
