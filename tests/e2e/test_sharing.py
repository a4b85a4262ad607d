"""Exports and topics among real workers that are killed, stopped and replaced."""

import contextlib
import itertools
import os
import random
import resource
import signal
import socket
import struct
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import connect, is_running, wait_until
from support.sharing import SHARING, Client, on_each_worker
from support.processes import limited, suspend

WORKERS = 4


@pytest.fixture
def server(serve):
    """With the least memory, so that a ring holds 2 MiB. A fault kills as it does in production."""
    return serve(SHARING, "--workers", WORKERS, "--memory", "64M",
                 env={"ASAN_OPTIONS": "handle_segv=0"}, preexec_fn=limited(resource.RLIMIT_CORE, 0))


@pytest.fixture
def clients(server):
    return on_each_worker(server.connect, WORKERS)


def arenas_mapped(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return len({line.split()[4] for line in lines if "fyke-arena" in line})


def reload(server):
    """Waits until none of the present workers takes connections any more."""
    replaced = server.log.count("makes way")
    server.signal(signal.SIGHUP)
    wait_until(lambda: server.log.count("makes way") == replaced + WORKERS, "the new workers")


def test_workers_that_share_nothing_map_only_their_own_arenas(server, clients):
    assert [arenas_mapped(pid) for pid in clients] == [1] * WORKERS


def test_a_pin_outlives_its_owner_whose_arena_does_not(clients):
    (pid, owner), (reader_pid, reader), (_, other), _ = clients.items()
    name = owner.ask("export precious")
    assert reader.ask(f"pin {name}") == "precious"
    arena, = {line.split()[4] for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
              if "fyke-arena" in line and "rw-s" in line}

    os.kill(pid, signal.SIGKILL)
    maps = Path(f"/proc/{reader_pid}/maps")
    wait_until(lambda: f" {arena} " not in maps.read_text(), "the dead arena to be unmapped")
    assert reader.ask("show") == "precious"
    assert other.ask(f"pin {name}") == "miss"


def test_a_write_through_a_peers_mapping_faults_in_the_writer_alone(server, clients):
    (_, owner), (vandal_pid, vandal), (_, witness), _ = clients.items()
    name = owner.ask("export intact")
    assert vandal.ask(f"pin {name}") == witness.ask(f"pin {name}") == "intact"

    with pytest.raises(ConnectionError):
        vandal.ask("scribble")
    server.wait_for_log(rf"pid {vandal_pid}\).*Segmentation fault")
    assert witness.ask("show") == owner.ask(f"pin {name}") == "intact"
    assert all(is_running(pid) for pid in clients if pid != vandal_pid)


def test_old_and_new_workers_share_across_a_reload(server, clients):
    old_pid, old = next(iter(clients.items()))
    name = old.ask("export old")
    assert old.ask(f"pin {name}") == "old"  # which keeps this connection from moving
    reload(server)

    new = Client(server.connect())
    assert int(new.ask("pid")) not in clients
    assert new.ask(f"pin {name}") == "old"
    assert old.ask(f"pin {new.ask('export new')}") == "new"
    assert int(old.ask("pid")) == old_pid


def test_a_large_message_is_in_memory_once(server, clients):
    size = 1 << 20
    members = [Client(server.connect()) for _ in range(40)]
    assert {member.ask("join all") for member in members} == {"ok"}
    next(iter(clients.values())).tell(f"fill all {size}")
    for member in members:
        assert member.stream.recv(1) == b"x"

    assert size < sum(int(client.ask("used")) for client in clients.values()) < 2 * size
    assert {len(member.hear()) for member in members} == {size - 2}


def test_a_reload_does_not_spend_the_memory_on_copies_of_a_shared_message(serve):
    server = serve(SHARING, "--workers", 1, "--memory", "32M")
    [old], size = server.workers, 3 << 20
    members = [Client(server.connect()) for _ in range(16)]
    assert {member.ask("join all") for member in members} == {"ok"}
    members[0].tell(f"fill all {size}")
    for member in members:
        assert member.stream.recv(1) == b"x"
    idle = Client(server.connect())
    assert int(idle.ask("pid")) == old

    assert server.reload() == "finished"
    wait_until(lambda: int(idle.ask("pid")) != old, "the last connection to move")
    assert int(idle.ask("used")) < 20 << 20
    assert {len(member.hear()) for member in members} == {size - 2}
    wait_until(lambda: not is_running(old), "the old worker to exit")
    assert {int(member.ask("pid")) for member in members} == set(server.workers)


def test_a_stopped_worker_holds_nobody_up_and_its_members_hear_of_the_gap(clients):
    (_, publisher), (_, healthy), (pid, stalled), _ = clients.items()
    assert healthy.ask("join all") == stalled.ask("join all") == "ok"
    suspend(pid)
    for _ in range(30):
        publisher.tell("fill all 200000")
        assert len(healthy.hear()) == 199999
    publisher.tell("publish all last")
    assert healthy.hear() == "publish all last"

    os.kill(pid, signal.SIGCONT)
    heard = list(iter(stalled.hear, "publish all last"))
    assert heard[0] == "gap" and 1 < len(heard) < 30


def test_a_slow_member_is_cut_before_it_uses_up_a_small_budget(serve):
    server = serve(SHARING, "--workers", 1, "--memory", "16M")
    healthy, *sleepers = [Client(server.connect()) for _ in range(4)]
    assert {member.ask("join all") for member in [healthy, *sleepers]} == {"ok"}
    for _ in range(200):
        assert len(healthy.ask("fill all 200000")) == 199999
    assert server.log.count("No buffer space") == len(sleepers)


def message(publisher, number, size):
    text = f"{publisher} {number} {random.Random(number).randbytes(8).hex() * (size // 16)}"
    return f"publish all {zlib.crc32(text.encode())} {text}"


class Audit:
    """What one member has heard. It demands whole messages, in order, and a report of each gap."""

    def __init__(self):
        self.next = {}
        self.excused = set()  # the publishers that a reported gap may have cut
        self.messages = self.gaps = 0

    def hear(self, line):
        if line == "gap":
            self.excused = set(self.next)
            self.gaps += 1
            return
        _, _, checksum, text = line.split(" ", 3)
        assert zlib.crc32(text.encode()) == int(checksum), "a torn message"
        publisher, number = map(int, text.split(" ", 2)[:2])
        expected = self.next.get(publisher, number)
        assert number >= expected, "a message out of order, or repeated"
        assert number == expected or publisher in self.excused, "a gap that was not reported"
        self.excused.discard(publisher)
        self.next[publisher] = number + 1
        self.messages += 1


class Crowd:
    """Publishers and members on threads. Each connects again if its worker is killed."""

    def __init__(self, address):
        self.address = address
        self.done = threading.Event()
        self.audits = []
        self.streams = []
        self.names = itertools.count()

    def keep_at(self, work):
        while not self.done.is_set():
            with contextlib.suppress(ConnectionError), connect(self.address) as stream:
                # A socket that was shut down with a full window is silent unless it resets.
                stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.streams.append(stream)
                work(Client(stream))

    def publish(self, client):
        name = next(self.names)
        sizes = random.Random(name)
        for number in itertools.takewhile(lambda _: not self.done.is_set(), itertools.count()):
            client.tell(message(name, number, sizes.choice([16, 900, 5000, 150_000])))
            client.ask("pid")

    def listen(self, client):
        assert client.ask("join all") == "ok"
        self.audits.append(audit := Audit())
        while not self.done.is_set():
            audit.hear(client.hear())

    def count(self, what):
        return sum(getattr(audit, what) for audit in self.audits)

    def disperse(self):
        self.done.set()
        for stream in self.streams:
            with contextlib.suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("rounds", [12, pytest.param(300, marks=pytest.mark.soak)])
def test_no_survivor_of_kills_and_stops_sees_a_wrong_message(server, clients, rounds):
    baseline = {client.ask("used") for client in clients.values()}
    chance = random.Random(rounds)
    crowd = Crowd(server.address)

    def let_messages_flow(count):
        goal = crowd.count("messages") + count
        wait_until(lambda: crowd.count("messages") >= goal or any(job.done() for job in jobs))

    with ThreadPoolExecutor(12) as threads:
        jobs = [threads.submit(crowd.keep_at, work)
                for work in [crowd.listen] * 6 + [crowd.publish] * 6]
        try:
            for _ in range(rounds):
                let_messages_flow(chance.randrange(1, 300))
                victim = chance.choice(wait_until(lambda: server.workers))
                with contextlib.suppress(ProcessLookupError):
                    os.kill(victim, signal.SIGSTOP)
                    time.sleep(chance.choice([0, 0.01, 0.4]))
                    os.kill(victim, chance.choice([signal.SIGKILL, signal.SIGCONT]))
            let_messages_flow(100)
        finally:
            crowd.disperse()
        for job in jobs:
            job.result()

    survivors = on_each_worker(server.connect, WORKERS)
    wait_until(lambda: {client.ask("used") for client in survivors.values()} == baseline,
               "every pool to return to its baseline")
    wait_until(lambda: all(arenas_mapped(pid) <= WORKERS for pid in survivors),
               "the arenas of the dead to be unmapped")


def test_members_and_publishers_move_on_reloads_with_nothing_lost_or_repeated(serve):
    server = serve(SHARING, "--workers", WORKERS)
    members = [Client(server.connect()) for _ in range(12)]
    publishers = [Client(server.connect()) for _ in range(3)]
    assert {member.ask("join all") for member in members} == {"ok"}
    done = threading.Event()

    def publish(name):
        for burst in itertools.takewhile(lambda _: not done.is_set(), itertools.count(0, 5)):
            for number in range(burst, burst + 5):
                publishers[name].tell(message(name, number, 3000 if number % 7 == 0 else 16))
            publishers[name].ask("pid")
        return burst + 5

    def listen(member):
        audit = Audit()
        audit.next = dict.fromkeys(range(len(publishers)), 0)
        for line in iter(member.hear, "publish all end"):
            audit.hear(line)
        return audit

    with ThreadPoolExecutor(15) as threads:
        audits = [threads.submit(listen, member) for member in members]
        counts = [threads.submit(publish, name) for name in range(len(publishers))]
        try:
            for _ in range(3):
                old = server.workers
                reload(server)
                wait_until(lambda: not any(map(is_running, old)), "the old workers to exit")
        finally:
            done.set()
        sent = dict(enumerate(count.result() for count in counts))
        publishers[0].tell("publish all end")
        for audit in audits:
            assert (audit.result().next, audit.result().gaps) == (sent, 0)
