"""docs/examples/kv.c, beside the real memcached and under stock clients."""

import contextlib
import getpass
import os
import random
import re
import select
import signal
import socket
import subprocess
import time

import pymemcache
import pytest

from support import DEADLINE, is_running, wait_until
from support.admin import ADMIN, Admin
from support.commands import Commands
from support.memcached import Client, ServerError, storage
from support.processes import suspend

MAX_VALUE = 1 << 20
LONG_KEY = "k" * 251
KEYS = [f"key{number}" for number in range(300)]


@pytest.fixture
def server(serve):
    return serve("examples/kv", "--workers", 2, "--memory", "64M", *ADMIN)


@pytest.fixture
def client(server):
    return Client(server.connect())


@pytest.fixture
def memcached(tmp_path, cleanup):
    path = tmp_path / "memcached"
    process = subprocess.Popen(["memcached", "-u", getpass.getuser(), "-t1", "-s", path.name],
                               cwd=tmp_path)
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    stream = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    stream.settimeout(DEADLINE)
    wait_until(lambda: stream.connect_ex(str(path)) == 0, "memcached")
    return Client(stream)


def outcome(client, pieces):
    """All that a script is answered, without what the protocol leaves to each server."""
    for piece in pieces:
        client.send(piece)
    client.send(b"version\r\n")
    replies = client.until(b"VERSION ")
    client.line()
    replies = re.sub(rb"(VALUE \S+ \d+ \d+) \d+\r", rb"\1 CAS\r", replies)
    return re.sub(rb"(bad command line format)\. .*\r", rb"\1\r", replies)


def random_command(generator):
    """memcached may pad a number that gets shorter, so the counters start too long for that."""
    key, counter = generator.choice(KEYS[:12]), generator.choice(["n0", "n1"])
    keys = " ".join(generator.choices(KEYS[:14] + [counter], k=generator.randint(1, 6)))
    exptime = generator.choice([0, 0, 1000, -1, int(time.time()) + 1000, 2592001])
    noreply = generator.choice(["", "", " noreply"])
    value = b"v" + generator.randbytes(generator.choice([0, 3, 40, 40, 3000]))
    name = generator.choice(["set", "add", "replace", "append", "prepend"])
    store = f"{name} {key} {generator.getrandbits(32)} {exptime} {len(value)}{noreply}\r\n"
    lines = [
        f"get {keys}", f"gets  {keys} ", f"gat 1000 {keys}", f"gats 0 {keys}",
        f"delete {key}{noreply}", f"delete {counter} 0{noreply}", f"incr {key} 1{noreply}",
        f"touch {key} {exptime}{noreply}", f"incr {counter} {generator.randrange(99)}{noreply}",
        f"decr {counter} {generator.randrange(99)}{noreply}",
        f"add {counter} 0 0 6\r\n500000", f"cas {key} 0 0 1 {2**64 - 1}{noreply}\r\nx",
    ]
    if generator.random() < 0.005:
        return f"flush_all{noreply}\r\n".encode()
    if generator.random() < 0.4:
        return store.encode() + value + b"\r\n"
    return (generator.choice(lines) + "\r\n").encode()


def test_random_scripts_are_answered_as_memcached_answers_them(client, memcached):
    for seed in range(60):
        generator = random.Random(seed)
        script = b"".join(random_command(generator) for _ in range(40))
        cuts = sorted(generator.sample(range(len(script)), 30))
        pieces = [script[start:end] for start, end in zip([0, *cuts], [*cuts, None])]
        assert outcome(client, pieces) == outcome(memcached, [script]), f"seed {seed}"


def test_edges_and_malformed_commands_are_answered_as_memcached_answers_them(client, memcached):
    scripts = [
        "", " ", "nonsense", "GET a", "get", "gat", "gat 5", "gat soon a", f"get {LONG_KEY}",
        f"get {LONG_KEY[1:]}", "get a\nget b", "set", "set a 0 0", "set a 0 0 1 2 3",
        "set a x 0 1\r\nv", "set a 0 x 1\r\nv", "set a 0 0 -1", "set a 0 0 x noreply",
        f"set {LONG_KEY} 0 0 1\r\nv", "set a 0 0 1\r\nlong", "set a 0 0 1 noreply\r\nlong",
        "cas a 0 0 1\r\nv", "cas a 0 0 1 x\r\nv", "set a 4294967295 0 0\r\n\r\nget a", "incr a 1",
        "set noreply 0 0 1\r\nv\r\ndelete noreply", "incr", "incr a", "incr a -1", "incr a x",
        f"incr a {2**64}", f"incr {LONG_KEY} 1", f"set n 0 0 20\r\n{2**64 - 1}\r\nincr n 2",
        f"set n 0 0 20\r\n{2**64}\r\nincr n 1",
        "set n 5 0 1\r\n9\r\nincr n 1\r\nget n\r\ndecr n 11",
        "set n 0 0 3\r\n12 \r\nincr n 1", "touch", "touch a", "touch a x", "delete", "delete a 5",
        "delete a b c d e", "flush_all x", "flush_all 0\r\nget a", "flush_all -1", "verbosity",
        "verbosity 0", "verbosity 0 noreply", "stats nonsense", "stats reset",
        f"set a 0 0 1\r\nv\r\nset a 0 0 {MAX_VALUE + 1}\r\n{'v' * (MAX_VALUE + 1)}\r\nget a",
        f"set a 0 0 600000\r\n{'v' * 600_000}\r\nappend a 0 0 600000\r\n{'w' * 600_000}",
    ]
    differences = {}
    for script in scripts:
        ours, theirs = (outcome(each, [f"{script}\r\n".encode()]) for each in (client, memcached))
        if ours != theirs:
            differences[script[:60]] = (ours, theirs)
    assert differences == {}


def test_a_line_without_end_is_refused(client):
    with contextlib.suppress(ConnectionError):
        client.send(b"get " + b"k " * (MAX_VALUE + 1))
    assert client.line() == "CLIENT_ERROR line too long"


def test_libmemcached_finds_it_capable(server):
    host, port = server.address.split(":")
    run = subprocess.run(["memccapable", "-a", "-t", "30", "-h", host, "-p", port],
                         capture_output=True, text=True, timeout=DEADLINE)
    assert run.returncode == 0 and "All tests passed" in run.stdout, run.stdout + run.stderr


def test_pymemcache_goes_on_through_a_reload(server, cleanup):
    stock = pymemcache.Client(server.address, timeout=DEADLINE, serde=pymemcache.serde.pickle_serde)
    cleanup.callback(stock.close)
    values = {key: {"name": key} for key in KEYS} | {"large": random.randbytes(MAX_VALUE), "n": 1}
    stock.set_many(values)
    _, cas = stock.gets("key0")
    assert server.reload() == "finished"

    assert stock.get_many([*values, "absent"]) == values
    assert stock.incr("n", 41) == 42
    assert [stock.cas(key, "new", cas) for key in ("key0", "key0", "absent")] == [True, False, None]
    stats = stock.stats()
    assert [stats[name] for name in (b"curr_items", b"get_hits", b"get_misses", b"threads")] == [
        len(values), len(values) + 1, 1, 2]
    assert stock.flush_all(noreply=False) and stock.get_many(values) == {}


def test_expiry_and_a_delayed_flush_outlast_a_reload(server, client):
    client.set({"brief": b"1", "touched": b"2"}, exptime=1)
    client.send(storage("touched", b"2", 1) + b"touch touched 0\r\n")
    assert [client.line(), client.line()] == ["STORED", "TOUCHED"]
    assert server.reload() == "finished"
    wait_until(lambda: client.get("brief", "touched") == {"touched": b"2"}, "the expiry")

    asked = time.monotonic()
    assert client.ask("flush_all 1") == "OK"
    assert server.reload() == "finished"
    wait_until(lambda: not client.get("touched"), "the flush")
    assert time.monotonic() - asked > 0.9


def test_a_connection_moves_in_the_middle_of_a_command(server):
    storing, discarding, reading = (Client(server.connect()) for _ in range(3))
    value = random.randbytes(200_000)
    reading.set({"large": value})
    storing.send(b"set a 0 0 4\r\nha")
    discarding.send(f"set b 0 0 {MAX_VALUE + 1}\r\nv".encode())
    reading.send(b"gats 0" + b" large" * 300 + b"\r\n")
    assert discarding.line() == "SERVER_ERROR object too large for cache"
    old = server.workers
    assert server.reload() == "finished"
    wait_until(lambda: not any(map(is_running, old)), "the old workers to exit")

    assert storing.ask("lf") == "STORED"
    discarding.send(b"v" * MAX_VALUE + b"\r\n")
    assert discarding.get("a", "b") == {"a": b"half"}
    for _ in range(300):
        assert reading.line().startswith("VALUE large 0 200000 ")
        assert reading.until(value + b"\r\n") == b""
    assert reading.line() == "END"


def test_the_least_recently_used_are_evicted_whatever_the_sizes(serve):
    server = serve("examples/kv", "--workers", 2, "--memory", "48M")
    client, generator, written = Client(server.connect()), random.Random(1), 0
    client.set({"hot": b"kept", "cold": b"evicted"})
    for size, batch in [(2000, 500), (100_000, 10), (MAX_VALUE, 1), (700, 500)]:
        first = written
        for _ in range(40):
            values = {f"k{written + i}": bytes([i % 256]) * size for i in range(batch)}
            written += batch
            client.set(values)
            assert client.get(*values) == values
            # Reading at random has items of one size evicted here and there, which leaves gaps.
            scattered = (f"k{generator.randrange(first, written)}" for _ in range(batch // 4))
            assert client.get("hot", *scattered)["hot"] == b"kept"

    stats = client.stats()
    assert client.get("cold") == {}
    assert 8 << 20 < stats["bytes"] < 48 << 20
    assert stats["curr_items"] + stats["evictions"] == stats["total_items"] == written + 2
    assert server.reload() == "finished"
    assert client.stats()["curr_items"] > 0.9 * stats["curr_items"]
    assert server.complaints == []


@pytest.mark.plain
def test_a_large_value_costs_only_about_its_size_in_scattered_small_ones(serve):
    """Under a memory checker items are on the heap, so kv cannot find neighbours by address."""
    server = serve("examples/kv", "--workers", 1, "--memory", "48M")
    client, generator = Client(server.connect()), random.Random(1)
    keys = [f"k{number}" for number in range(20_000)]

    def values(names):
        return {name: name.encode().ljust(1500) for name in names}

    for first in range(0, len(keys), 1000):
        client.set(values(keys[first:first + 1000]))
    generator.shuffle(keys)
    keys = list(client.get(*keys))  # the order of their use is then not that of their addresses
    before = client.stats()["bytes"]
    large = {f"large{number}": generator.randbytes(MAX_VALUE) for number in range(12)}
    client.set(large)

    assert client.stats()["evictions"] > 0 and client.stats()["bytes"] > 0.8 * before
    assert client.get(*large) == large
    assert client.get(*keys[-3000:]) == values(keys[-3000:])

    for number in range(7):  # by now compaction meets large values too
        client.set({f"later{number}": bytes(MAX_VALUE)})
        assert client.stats()["bytes"] > 0.6 * before


def test_a_get_that_a_shard_does_not_answer_is_an_error_and_not_a_miss(server, client, cleanup):
    client.set(dict.fromkeys(KEYS, b"v"))
    keys = " ".join(KEYS[:40])
    clients = [Client(server.connect()) for _ in range(4)]
    for each in clients:
        assert len(each.get(*KEYS[:40])) == 40
    stopped = server.workers[0]
    suspend(stopped)
    cleanup.callback(os.kill, stopped, signal.SIGCONT)
    for each in clients:
        each.send(f"gets {keys}\r\n".encode())
    (stream, *_), _, _ = select.select([each.stream for each in clients], [], [], DEADLINE)
    served = next(each for each in clients if each.stream is stream)

    with pytest.raises(ServerError):
        served.items()
    os.kill(stopped, signal.SIGCONT)
    assert len(served.get(*KEYS)) == len(KEYS)


def test_adding_a_worker_under_writes_evicts_nothing_that_fits(serve):
    server = serve("examples/kv", "--workers", 1, "--memory", "128M", *ADMIN)
    client, admin = Client(server.connect()), Admin(server)
    client.set({f"k{number}": b"v" * 30_000 for number in range(2200)})
    server.signal(signal.SIGTTIN)

    def is_shared():
        client.set({"written": b"meanwhile"})
        return [each["metrics"]["fyke_shards"] for each in admin.status()["workers"]] == [256, 256]

    wait_until(is_shared, "the shards to move")
    assert client.stats()["evictions"] == 0


def test_a_large_value_is_in_memory_once_for_all_its_slow_readers(server, client):
    admin = Admin(server)
    client.set({"large": b"v" * MAX_VALUE})
    readers = [Client(server.connect()) for _ in range(20)]
    for reader in readers:
        reader.stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
        reader.send(b"gets" + b" large" * 8 + b"\r\n")
        reader.stream.recv(1, socket.MSG_PEEK)

    def ticks():
        workers = admin.status()["workers"]
        return [worker["metrics"]["fyke_loop_lag_seconds"]["count"] for worker in workers]

    before = ticks()
    wait_until(lambda: all(now > then + 1 for now, then in zip(ticks(), before)), "new figures")
    metrics = admin.metrics()
    assert metrics["fyke_sent_bytes_total"] < 20 * 7 * MAX_VALUE
    assert MAX_VALUE < metrics["fyke_pool_used_bytes"] < 3 * MAX_VALUE
    assert all(reader.items()["large"].value == b"v" * MAX_VALUE for reader in readers)


def test_status_shows_each_workers_shards_calls_moves_and_losses(server, client, environment):
    def table():
        outcome = Commands("examples/kv", environment)("status", "--pid", server.pid)
        headings, total, *rows = map(str.split, outcome.out.split("\n\n")[-1].splitlines())
        at = headings.index("SHARDS")
        assert headings[at:at + 4] == ["SHARDS", "CALLS", "MOVED", "LOST"]
        return [" ".join(row[at - len(headings):][:4]) for row in [total, *rows]]

    assert server.reload() == "finished"
    workers = server.wait_for_workers(2)
    client.stats()
    assert table() == ["512 512 512 0", "256 256 256 0", "256 256 256 0"]
    os.kill(workers[0], signal.SIGKILL)
    wait_until(lambda: table()[0] == "512 512 512 256", "the loss")
    assert sorted(table()[1:]) == ["256 0 0 256", "256 256 256 0"]
