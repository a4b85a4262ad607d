"""Shards among real workers that are replaced, scaled, killed and stopped."""

import contextlib
import os
import random
import signal
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from support import is_running, wait_until
from support.admin import ADMIN, Admin
from support.processes import state, suspend

SHARDED = "tests/e2e/programs/sharded"
SHARDS = range(8)
PIECE = 16 << 10


class Shard(NamedTuple):
    number: int
    total: int
    pid: int
    lost: int
    version: int
    size: int


class Client:
    def __init__(self, server):
        self.socket = server.connect()
        self.file = self.socket.makefile("rb")

    def send(self, *lines):
        self.socket.sendall("".join(f"{line}\n" for line in lines).encode())

    def reply(self):
        first, *rest = self.file.readline().decode().split()
        if first == "error":
            return rest[0]
        return tuple(map(int, rest)) if first == "worker" else Shard(*map(int, [first, *rest]))

    def ask(self, line):
        self.send(line)
        return self.reply()

    def ask_each(self, lines):
        self.send(*lines)
        return [self.reply() for _ in lines]

    def shards(self, command="get"):
        return self.ask_each([f"{command} {shard}" for shard in SHARDS])

    @property
    def pid(self):
        return self.ask("where")[0]


class Cluster:
    """A server whose settings are in a file, so that a reload can change them."""

    def __init__(self, serve, path, cleanup, settings):
        self.path, self.cleanup = path, cleanup
        self.settings = {"workers": 2, "memory": "128M", **settings}
        self.configure()
        self.server = serve(SHARDED, "--config", path)

    def configure(self, **changes):
        self.settings.update(changes)
        lines = (f"{key.replace('_', '-')} = {value}\n" for key, value in self.settings.items())
        self.path.write_text("".join(lines))

    def reload(self, **changes):
        self.configure(**changes)
        return self.server.reload()

    def client(self, follow=None):
        client = Client(self.server)
        self.cleanup.callback(client.file.close)
        if follow is not None:
            client.send(f"follow {follow}")
            wait_until(lambda: client.pid == client.ask(f"get {follow}").pid, "the follower")
        return client

    def scale(self, number, workers):
        self.server.signal(number)
        self.settle(workers)

    def settle(self, workers):
        """Waits until there are that many workers, with even shares."""
        client = self.client()

        def is_even():
            shares = Counter(shard.pid for shard in client.shards())
            alive = self.server.workers
            return (len(alive) == workers and set(shares) == set(alive)
                    and max(shares.values()) - min(shares.values()) <= 1)

        wait_until(is_even, "even shares")


@pytest.fixture
def start(serve, tmp_path, cleanup):
    return lambda **settings: Cluster(serve, tmp_path / "sharded.conf", cleanup, settings)


@contextlib.contextmanager
def counting(cluster, clients=3):
    """Pipelines additions meanwhile. Each count must be given once, and rise for each client."""
    done = threading.Event()
    before = cluster.client().shards()

    def count(client, seed):
        generator, seen = random.Random(seed), []
        while not done.is_set() or not seen:
            shards = generator.choices(SHARDS, k=generator.randint(1, 300))
            replies = client.ask_each([f"add {shard}" for shard in shards])
            assert [reply.number for reply in replies] == shards
            seen += replies
        return [[reply.total for reply in seen if reply.number == shard] for shard in SHARDS]

    with ThreadPoolExecutor(clients) as pool:
        runs = [pool.submit(count, cluster.client(), seed) for seed in range(clients)]
        try:
            yield
        finally:
            done.set()
    histories = [run.result() for run in runs]
    for first, last in zip(before, cluster.client().shards()):
        totals = [history[first.number] for history in histories]
        assert all(each == sorted(each) for each in totals)
        assert sorted(sum(totals, [])) == list(range(first.total + 1, last.total + 1))
        assert not last.lost


def test_calls_reach_every_worker_and_are_answered_in_order(start):
    cluster = start()
    client = cluster.client()
    assert Counter(shard.pid for shard in client.shards("add")) == dict.fromkeys(
        cluster.server.workers, 4)

    client.send("all", "where", "add 0", "add 7", "quit", "add 7")
    assert [client.reply()[:2] for _ in SHARDS] == [(shard, 1) for shard in SHARDS]
    assert client.reply()[2] == 2
    assert [client.reply()[:2], client.reply()[:2]] == [(0, 2), (7, 2)]
    assert client.file.read() == b""

    half_closed = cluster.client()
    half_closed.send("add 0", "add 7")
    half_closed.socket.shutdown(socket.SHUT_WR)
    assert len(half_closed.file.readlines()) == 2
    assert cluster.server.complaints == []


def test_nothing_is_lost_repeated_or_reordered_by_reloads_and_scaling(start):
    cluster = start()
    with counting(cluster):
        assert cluster.reload() == "finished"
        cluster.scale(signal.SIGTTIN, 3)
        assert cluster.reload(workers=1) == "finished"
        assert cluster.reload(workers=4) == "finished"
        cluster.scale(signal.SIGTTOU, 3)
        replaced = cluster.server.workers[0]
        os.kill(replaced, signal.SIGTERM)
        wait_until(lambda: not is_running(replaced), "the replaced worker")
    assert cluster.server.complaints == []


def test_scaling_moves_as_few_shards_as_it_can_and_tells_the_workers(start):
    cluster = start()
    client = cluster.client(follow=1)
    before = client.shards()
    cluster.scale(signal.SIGTTIN, 3)
    assert sum(old.pid != new.pid for old, new in zip(before, client.shards())) == 2
    wait_until(lambda: client.ask("where")[2] == 3, "the new count")
    assert {cluster.client(follow=shard).ask("where")[1] for shard in SHARDS} == {0, 1, 2}

    cluster.scale(signal.SIGTTOU, 2)
    assert [shard.pid for shard in client.shards()] == [shard.pid for shard in before]
    cluster.cleanup.close()
    assert [cluster.server.log.count(f"slot {n}") for n in ("2 retires", "0 stops")] == [1, 1]


def test_a_full_pool_moves_whole_and_a_timer_goes_along(start):
    cluster = start(workers=1, memory="16M")
    client = cluster.client()
    pieces = 70
    for shard in SHARDS:
        client.ask_each([f"store {shard} {n}" for n in range(pieces)])
    client.ask("later 3 1000")

    assert cluster.reload() == "finished"
    assert [shard.size for shard in client.shards()] == [pieces * PIECE] * len(SHARDS)
    wait_until(lambda: client.ask("get 3").total == 1000, "the timer")


def test_one_worker_can_hold_what_many_did_and_still_be_replaced(start):
    cluster = start(workers=6, memory="96M")
    client = cluster.client()
    shares = Counter(shard.pid for shard in client.shards())
    for shard in client.shards():
        client.ask_each([f"store {shard.number} 0"] * (500 // shares[shard.pid]))
    before = [shard.size for shard in client.shards()]
    assert sum(before) == 6 * 500 * PIECE

    for workers in range(6, 1, -1):
        cluster.server.signal(signal.SIGTTOU)
        cluster.server.wait_for_log(f"scaling from {workers} to")
    cluster.settle(1)
    assert cluster.reload() == "finished"
    assert [shard.size for shard in client.shards()] == before


def test_a_reload_can_add_shards_to_a_program_that_had_none(start):
    cluster = start(count=0)
    client = cluster.client()
    assert client.ask("where")[2] == 2
    assert cluster.reload(count=8) == "finished"
    cluster.server.wait_for_workers(2)
    assert {(shard.total, shard.lost) for shard in client.shards("add")} == {(1, 0)}


def test_long_values_cross_workers_both_ways_and_outlive_their_owner(start):
    cluster = start()
    client = cluster.client(follow=0)
    remote = next(shard for shard in client.shards() if shard.pid != client.pid)
    client.ask_each([f"store {remote.number} {n}" for n in range(4)])

    client.send(*(f"read {remote.number} {n % 4}" for n in range(1000)))
    client.file.peek()
    assert cluster.reload() == "finished"
    for n in range(1000):
        assert client.reply().size == 4 * PIECE
        assert client.file.read(PIECE) == bytes([n % 4]) * PIECE


def test_a_follower_stays_with_its_shard(start):
    cluster = start()
    followers = [cluster.client(follow=shard) for shard in SHARDS]

    def have_gathered():
        return all(each.pid == each.ask(f"add {n}").pid for n, each in enumerate(followers))

    cluster.scale(signal.SIGTTIN, 3)
    wait_until(have_gathered, "the followers after scaling")
    assert cluster.reload() == "finished"
    cluster.settle(3)
    wait_until(have_gathered, "the followers after a reload")
    assert cluster.server.complaints == []


@pytest.mark.parametrize("changes, reason", [
    ({"count": 16}, "a change from 8 shards to 16 takes a restart"),
    ({"count": 0}, "a change from 8 shards to 0 takes a restart"),
    ({"state": 3, "oldest": 2}, "version 1, and this program knows only 2 to 3"),
    ({"fault": "restore-kill", "faulty_shard": 7}, "died while the shards were moving"),
    ({"fault": "restore-kill", "faulty_shard": 4, "faulty_time": 2}, "died while the shards"),
    ({"fault": "restore-refuse", "faulty_shard": 2, "state": 2, "oldest": 1},
     "a shard could not be saved or restored"),
    pytest.param({"fault": "restore-stop", "faulty_shard": 2}, "the shards did not move",
                 marks=pytest.mark.soak),
])
def test_a_failed_reload_loses_nothing(start, changes, reason):
    """Slot 0 takes shards 4 to 7, and slot 1, which comes second, takes shard 2 third."""
    cluster = start(drain_timeout="6s")
    with counting(cluster):
        assert reason in cluster.reload(**changes)
        cluster.settle(2)
    assert {shard.version for shard in cluster.client().shards()} <= {0, 1}


def test_an_upgrade_uses_the_newest_version_that_both_know_or_may_start_empty(start):
    cluster = start(state=2, oldest=1)
    client = cluster.client()
    client.shards("add")
    for changes, expected in [({"state": 3}, (1, 0, 2)), ({}, (1, 0, 3)), ({"state": 1}, (1, 0, 1)),
                              ({"state": 5, "oldest": 5, "may_start_empty": "on"}, (0, 1, 0))]:
        assert cluster.reload(**changes) == "finished"
        assert {(each.total, each.lost, each.version) for each in client.shards()} == {expected}


def test_a_killed_worker_costs_only_its_own_shards(start):
    cluster = start()
    client = cluster.client(follow=0)
    before = client.shards("add")
    victim = before[7]

    lost, after_it = client.ask_each(["die 7", "add 7"])
    assert lost == "EOWNERDEAD"
    assert (after_it.total, after_it.lost) == (1, 1)
    for old, new in zip(before[:7], client.shards()):
        assert (new.total, new.lost) == ((0, 1) if old.pid == victim.pid else (1, 0))
    assert "had 4 shards, which start empty" in cluster.server.log


def test_an_owner_that_is_killed_in_a_move_costs_only_what_it_still_has(start):
    cluster = start(fault="save-kill", faulty_shard=6, faulty_time=2)
    cluster.client().shards("add")
    assert cluster.reload(fault="none") == "finished"
    assert [(shard.total, shard.lost) for shard in cluster.client().shards()] == (
        [(1, 0)] * 6 + [(0, 1)] * 2)


def test_a_new_worker_that_dies_costs_only_the_shards_that_it_has_called(start):
    """The old worker stops before it passes on shard 7, so the new one has shards 4, 5 and 6."""
    cluster = start(fault="save-stop", faulty_shard=7, faulty_time=2)
    client = cluster.client(follow=0)
    old = client.shards("add")[7].pid
    cluster.configure(fault="none")
    cluster.server.signal(signal.SIGHUP)
    wait_until(lambda: state(old) == "T", "the stop")

    os.kill(client.ask("add 5").pid, signal.SIGKILL)
    cluster.server.wait_for_log("had 1 shards, which start empty")
    client.send("add 4", "add 4")
    os.kill(old, signal.SIGCONT)
    assert [client.reply()[:4], client.reply()[:4]] == [(4, 2, old, 0), (4, 3, old, 0)]
    cluster.server.wait_for_log("reload failed: a new worker died")
    cluster.settle(2)
    assert [(shard.total, shard.lost) for shard in client.shards()[4:]] == [
        (3, 0), (0, 1), (1, 0), (1, 0)]


def test_a_new_worker_that_dies_with_all_its_shards_undoes_the_reload(start):
    """Slot 0 is replaced first. Its new worker dies while that of slot 1 is stopped."""
    cluster = start()
    client = cluster.client(follow=0)
    spared = [shard.pid == client.pid for shard in client.shards("add")]
    cluster.configure(fault="start-stop", faulty_shard=1)
    cluster.server.signal(signal.SIGHUP)
    wait_until(lambda: "T" in map(state, cluster.server.workers), "the stop")
    (starting,) = (pid for pid in cluster.server.workers if state(pid) == "T")

    os.kill(client.ask("get 7").pid, signal.SIGKILL)
    cluster.server.wait_for_log("had 4 shards, which start empty")
    os.kill(starting, signal.SIGCONT)
    cluster.server.wait_for_log("reload failed: a new worker died")
    cluster.settle(2)
    assert [(shard.total, shard.lost) for shard in client.shards()] == [
        (1, 0) if is_spared else (0, 1) for is_spared in spared]


def test_the_metrics_count_calls_moves_and_losses(start):
    cluster = start(admin=ADMIN[1])
    admin, client = Admin(cluster.server), cluster.client(follow=0)

    def growth(action):
        before = admin.metrics()
        action()
        return {name.removeprefix("fyke_shard_"): value - before[name]
                for name, value in admin.metrics().items()
                if name.startswith("fyke_shard") and value != before[name]}

    admin.wait_for("fyke_shards", 8)
    assert growth(lambda: client.ask_each(["add 0", "add 7", "add 7"])) == {
        'calls_total{where="local"}': 1, 'calls_total{where="remote"}': 2}
    kill = growth(lambda: (client.ask("die 7"), cluster.settle(2)))
    assert (kill["calls_failed_total"], kill["losses_total"]) == (1, 4)
    assert growth(lambda: (cluster.reload(), admin.wait_for("fyke_shards", 8))) == {
        "moves_total": 8}


def test_a_pool_with_no_room_left_still_lets_its_shards_out(start):
    cluster = start(workers=1, memory="16M")
    client = cluster.client()
    client.ask_each(["store 0 1"] * 300 + ["store 1 1"] * 3)
    before = [shard.size for shard in client.shards()]
    client.send("fill 7")
    cluster.server.wait_for_log("the pool is full")

    assert cluster.reload(memory="64M") == "finished"
    assert [shard.size for shard in cluster.client().shards()] == before


def test_a_taker_that_is_stopped_in_a_move_delays_only_that_shard(start):
    cluster = start()
    client, waiting = cluster.client(follow=0), cluster.client(follow=0)
    client.shards("add")
    cluster.configure(fault="restore-stop", faulty_shard=4, faulty_time=2)
    cluster.server.signal(signal.SIGHUP)
    (taker,) = wait_until(lambda: [pid for pid in cluster.server.workers if state(pid) == "T"],
                          "the stop")

    waiting.send("add 4")
    assert [client.ask(f"add {shard}").total for shard in (0, 5, 6, 7)] == [2] * 4
    os.kill(taker, signal.SIGCONT)
    assert waiting.reply()[:3] == (4, 2, taker)
    cluster.server.wait_for_log("reload finished")


@pytest.mark.soak
def test_a_restore_that_takes_5_seconds_is_cancelled_and_tried_again(start):
    cluster = start(timeout="1s")
    client = cluster.client(follow=0)
    client.ask("add 4")
    cluster.configure(fault="restore-stop", faulty_shard=4, faulty_time=2)
    cluster.server.signal(signal.SIGHUP)
    (taker,) = wait_until(lambda: [pid for pid in cluster.server.workers if state(pid) == "T"],
                          "the stop")
    wait_until(lambda: isinstance(client.ask("get 4"), Shard), "the shard to be served again")
    assert client.ask("add 4").total == 2
    os.kill(taker, signal.SIGCONT)
    cluster.server.wait_for_log("reload finished")
    assert client.ask("get 4")[:3] == (4, 2, taker)


def test_a_stopped_worker_delays_only_calls_to_its_shards_until_their_deadline(start):
    cluster = start(timeout="1s")
    client, other = cluster.client(follow=0), cluster.client(follow=0)
    stopped = client.ask("add 7").pid

    suspend(stopped)
    try:
        client.send("add 7")
        assert other.ask("add 0").total == 1
        assert client.reply() == "EOWNERDEAD"
    finally:
        os.kill(stopped, signal.SIGCONT)
    assert client.ask("get 7").total == 1, "a call that has timed out does not run"


def test_a_shard_that_is_behind_pushes_back_on_its_callers(start):
    """Each line would make a request of 16 KiB, and together they are many times the pool."""
    cluster = start(memory="32M")
    flooders = [cluster.client(follow=0) for _ in range(10)]
    other = cluster.client(follow=0)
    stopped = other.ask("get 7").pid

    suspend(stopped)
    try:
        for flooder in flooders:
            flooder.send(*["store 7 1"] * 400)
        assert [other.ask("store 0 1").size for _ in range(100)][-1] == 100 * PIECE
    finally:
        os.kill(stopped, signal.SIGCONT)
    replies = [flooder.reply() for flooder in flooders for _ in range(400)]
    assert Counter(each for each in replies if isinstance(each, str)) == {"ENOSPC": 4000 - 512}


def test_at_a_stop_an_owner_stays_for_the_clients_of_other_workers(start):
    cluster = start()
    client = cluster.client(follow=0)
    cluster.server.signal(signal.SIGTERM)
    wait_until(lambda: cluster.server.log.count(" stops") == 2, "the drain")
    assert [client.ask("add 7").total for _ in range(500)] == list(range(1, 501))
    client.socket.shutdown(socket.SHUT_WR)
    assert cluster.server.wait() == 0
    assert cluster.server.complaints == []
