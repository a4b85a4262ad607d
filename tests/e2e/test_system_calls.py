"""The server, when its calls of the system and the C library fail."""

import contextlib
import errno
import os
import random
import signal
import time

import pytest
from support import HttpConnection, format_request, wait_until
from support.faults import SHORT, FaultPlan
from support.migrating import MIGRATING, owner
from support.processes import descriptors

SIZES = [9, 3000, 9000, 90_000]


@pytest.fixture
def plan(tmp_path):
    return FaultPlan(tmp_path / "plan")


@pytest.fixture
def server(serve, plan, cleanup):
    server = serve(MIGRATING, "--workers", 2, "--memory", "64m", env=plan.env)
    cleanup.callback(plan.clear)
    return server


def footprint(server):
    return sorted(len(descriptors(pid)) for pid in [server.pid, *server.workers])


class Client:
    """Sends a request in two halves, so that a move or a fault can come between them."""

    def __init__(self, server, chance):
        self.connection = server.http()
        self.chance = chance

    def begin(self):
        self.payload = self.chance.randbytes(self.chance.choice(SIZES))
        request = format_request("POST", "/", self.payload)
        cut = self.chance.randrange(min(len(request), 20_000))
        self.rest = request[cut:]
        self.connection.send(request[:cut])

    def end(self):
        self.connection.send(self.rest)

    def is_served(self):
        """Either the right answer comes, or a refusal, or the connection ends."""
        try:
            response = self.connection.response()
        except (ConnectionError, AssertionError) as error:
            assert isinstance(error, ConnectionError) or "connection ended" in str(error)
            return False
        assert response.status == 503 or response.body == self.payload
        return response.status == 200


def test_no_client_notices_interrupted_calls_or_short_transfers(server, plan):
    baseline, chance = footprint(server), random.Random(1)
    for call in "accept4", "recv", "send", "sendmmsg", "recvmmsg":
        plan.add(call, errno.EINTR, 4, seed=1000)
        plan.add(call, errno.EAGAIN, 4, seed=2000)
    plan.add("recv", SHORT, 2)
    plan.add("send", SHORT, 2)
    plan.add("epoll_wait", errno.EINTR, 4)

    clients = []
    while len(clients) < 30 or not all(plan.strikes()):
        clients += [Client(server, chance) for _ in range(10)]
        for client in clients:
            client.begin()
        assert server.reload() == "finished"
        for client in clients:
            client.end()
            assert client.is_served()
    for client in clients:
        client.connection.close()
    wait_until(lambda: footprint(server) == baseline, "the descriptors to return")


def stir(server, chance):
    """New connections, requests, moves and new workers, with no wait for any of them."""
    clients = []
    for _ in range(8):
        with contextlib.suppress(ConnectionResetError):  # a refusal can overtake connect()
            clients.append(Client(server, chance))
    for step in Client.begin, Client.end:
        for client in clients:
            with contextlib.suppress(ConnectionError):
                step(client)
        time.sleep(0.02)
        with contextlib.suppress(ProcessLookupError, IndexError):
            os.kill(chance.choice(server.workers), signal.SIGTERM)
    return clients


SHORTAGES = [
    *[("accept4", name) for name in ("EMFILE", "ENOMEM", "EACCES")],
    *[("sendmmsg", name) for name in ("ENOMEM", "ETOOMANYREFS")],
    *[(call, "ENOMEM") for call in ("malloc", "calloc", "reallocarray", "mmap", "recvmmsg")],
    *[(call, "ENOBUFS") for call in ("send", "control", "setsockopt")],
    *[(call, "EMFILE") for call in ("memfd_create", "socketpair", "eventfd", "signalfd")],
    *[(call, "ENOSPC") for call in ("epoll_ctl", "fallocate", "ftruncate", "write")],
    ("epoll_create1", "EMFILE"),
    ("fork", "EAGAIN"),
]


@pytest.mark.parametrize("call, error", SHORTAGES)
def test_a_shortage_crashes_hangs_spins_and_leaks_nothing(server, plan, call, error):
    baseline, chance, clients = footprint(server), random.Random(2), []
    for one_in in 3, 1:
        plan.add(call, getattr(errno, error), one_in)
        for rounds in range(1, 200):
            clients += stir(server, chance)
            if rounds >= 2 and plan.strikes()[0]:
                break
        assert 0 < plan.strikes()[0] < 3000 * rounds, "it spins"
        plan.clear()

    for client in clients:
        client.is_served()
        client.connection.close()
    assert server.reload() == "finished"
    with HttpConnection(server.address) as connection:
        assert owner(connection)
    wait_until(lambda: footprint(server) == baseline, "the descriptors to return")
    assert "killed" not in server.log and "leak" not in server.log


@pytest.mark.parametrize(
    "call, error",
    [
        ("fork", errno.EAGAIN),
        ("execv", errno.ENOMEM),
        ("memfd_create", errno.EMFILE),
        ("writev", errno.ENOSPC),
        ("epoll_create1", errno.EMFILE),
    ],
)
def test_a_reload_that_meets_a_shortage_costs_no_connection(server, plan, call, error):
    connection = server.http()
    worker = owner(connection)
    plan.add(call, error, 1)
    assert server.reload().startswith("failed")
    plan.clear()
    assert owner(connection) == worker
    assert server.reload() == "finished"
    assert owner(connection)


@pytest.mark.parametrize(
    "call",
    "socket setsockopt listen memfd_create ftruncate mmap epoll_create1 epoll_ctl eventfd signalfd "
    "socketpair fork calloc reallocarray".split(),
)
def test_a_start_that_meets_a_shortage_says_why_and_fails(launch, plan, call):
    plan.add(call, errno.ENOMEM, 1)
    server = launch(MIGRATING, "--listen", 0, "--workers", 1, env=plan.env)
    assert server.wait() == 1
    assert "memory" in server.log


def test_a_control_message_that_cannot_be_sent_gets_no_worker_killed(serve, plan):
    server = serve(MIGRATING, "--workers", 1, "--watchdog-timeout", "2s", env=plan.env)
    connection = server.http()
    worker = owner(connection)
    plan.add("control", errno.ENOBUFS, 1)
    wait_until(lambda: plan.strikes()[0] >= 2, "a heartbeat to be tried again")
    plan.clear()
    assert owner(connection) == owner(server.http()) == worker


def rings_mapped_by(pid):
    """Each ring has one mapping of its requests, at this offset."""
    with open(f"/proc/{pid}/maps") as maps:
        return sum("io_uring" in line and line.split()[2] == "10000000" for line in maps)


def test_a_worker_has_a_ring_that_it_shares_with_nobody(serve):
    """With the master's ring, a worker could have calls made as the master's user."""
    server = serve("examples/hello", "--workers", 1)
    assert server.http().request("GET", "/").status == 200
    rings = [rings_mapped_by(pid) for pid in (server.pid, *server.workers)]
    if rings == [0, 0]:
        pytest.skip("the kernel gives no ring")
    assert rings == [0, 1]
