"""Which worker gets a connection, and that none is lost on the way."""

import os
import resource
import select
import signal
import socket
import time
from collections import Counter

from support import DEADLINE, wait_until
from support.processes import cpu_seconds, descriptors, limited, suspend
from support.scripted import OWN_SOCKETS, SCRIPTED, answer, ask, send


def sockets(pid):
    return sum(target.startswith("socket:") for target in set(descriptors(pid)))


def empty_one_worker(server):
    """Gives each worker three connections, closes those of one, and returns that one."""
    streams = [server.connect() for _ in range(6)]
    owners = [ask(stream) for stream in streams]
    assert sorted(Counter(owners).values()) == [3, 3]
    for stream, owner in zip(streams, owners):
        if owner == owners[0]:
            stream.close()
    wait_until(lambda: sockets(owners[0]) == OWN_SOCKETS, "the connections to close")
    return owners[0]


def test_least_loaded_fills_the_emptier_worker(serve):
    server = serve(SCRIPTED, "--workers", 2)
    emptied = empty_one_worker(server)
    assert [ask(server.connect()) for _ in range(2)] == [emptied] * 2


def test_round_robin_takes_turns_whatever_the_load(serve):
    server = serve(SCRIPTED, "--workers", 2, "--dispatch", "round-robin")
    empty_one_worker(server)
    owners = [ask(server.connect()) for _ in range(4)]
    assert owners[0] != owners[1] and owners[:2] == owners[2:]


def test_source_hash_keeps_a_host_on_its_worker(serve):
    server = serve(SCRIPTED, "--workers", 3, "--dispatch", "source-hash")
    target = server.connect().getpeername()

    def owner(host):
        with socket.create_connection(target, DEADLINE, (f"127.0.1.{host}", 0)) as stream:
            return ask(stream)

    owners = [owner(host) for host in range(1, 30)]
    assert set(owners) == set(server.workers)
    assert owners == [owner(host) for host in range(1, 30)]


def test_connections_are_taken_back_from_a_stopped_worker(serve):
    server = serve(SCRIPTED, "--workers", 2, "--dispatch", "round-robin")
    stopped, running = server.workers
    suspend(stopped)
    streams = [send(server.connect()) for _ in range(200)]
    assert {answer(stream) for stream in streams} == {running}

    os.kill(stopped, signal.SIGCONT)
    wait_until(lambda: ask(server.connect()) == stopped, "the worker to be used again")


def test_connections_queued_for_a_killed_worker_reach_its_successor(serve):
    server = serve(SCRIPTED, "--workers", 1)
    [victim] = server.workers
    suspend(victim)
    streams = [send(server.connect()) for _ in range(120)]
    os.kill(victim, signal.SIGKILL)
    assert {answer(stream) for stream in streams} == set(server.workers)


def test_full_workers_make_connections_wait_and_nobody_spins(serve):
    server = serve(SCRIPTED, "--workers", 2, preexec_fn=limited(resource.RLIMIT_NOFILE, 64))
    processes = [server.pid, *server.workers]
    waiting = {send(server.connect()) for _ in range(200)}
    wait_until(lambda: all(len(descriptors(pid)) >= 48 for pid in server.workers), "full workers")

    spent = sum(map(cpu_seconds, processes))
    time.sleep(0.5)
    assert sum(map(cpu_seconds, processes)) - spent < 0.1
    assert all(len(descriptors(pid)) < 64 for pid in processes)

    while waiting:
        ready, _, _ = select.select(waiting, [], [], DEADLINE)
        assert ready
        for stream in ready:
            assert answer(stream) in processes
            waiting.remove(stream)
            stream.close()
    assert not server.complaints


def test_a_drain_serves_the_backlog(serve):
    server = serve(SCRIPTED, "--workers", 2)
    suspend(server.pid)
    streams = [send(server.connect()) for _ in range(120)]
    workers = server.workers
    server.signal(signal.SIGTERM)
    server.signal(signal.SIGCONT)
    for stream in streams:
        assert answer(stream) in workers
    for stream in streams:
        assert stream.recv(1) == b""
        stream.close()
    assert server.wait() == 0
