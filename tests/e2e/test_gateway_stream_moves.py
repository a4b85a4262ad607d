"""A stream has no gap and no repeat, or says so, whatever happens to workers and to Redis."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from support import is_running, wait_until
from support.cluster import RedisCluster, slot_of
from support.gateway import TOKEN, EventStream, GatewayClient, error_of, subscribed

CALM = ("--cluster-node-timeout", 8000)
NOTIFYING = (*CALM, "--notify-keyspace-events", "E$x")
SETS = "__keyevent@0__:set"


@pytest.fixture
def new_cluster(cleanup, tmp_path):
    return lambda *options, **shape: cleanup.enter_context(RedisCluster(tmp_path, options)).start(
        **shape
    )


def reload(gateway):
    old = gateway.workers
    gateway.reload()
    wait_until(lambda: not any(map(is_running, old)), "the old workers to leave")


@contextmanager
def repeating(redis, command):
    """Sends command(1), command(2) and so on. Yields the list of the numbers sent."""
    stop, sent = threading.Event(), []

    def repeat():
        with redis.client() as client:
            while not sent or not stop.wait(0.0005):
                client.call(*command(len(sent) + 1))
                sent.append(len(sent) + 1)

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(repeat)
        try:
            yield sent
        finally:
            stop.set()
        outcome.result()


def publishing(redis, name):
    return repeating(redis, lambda number: ("PUBLISH", "c", f"{name} {number}"))


def assert_each_in_order(stream, senders):
    """Payloads are "NAME NUMBER", and `senders` has the numbers that each name was sent with."""
    heard = {name: [] for name in senders}
    for _ in range(sum(map(len, senders.values()))):
        event = stream.next()
        assert not event.startswith("error,")
        name, number = event.rsplit(",", 1)[1].split()
        heard[name].append(int(number))
    assert heard == senders


def fail_over(gateway, master, replica):
    """Returns once every worker has the new map."""
    key = next(f"k{n}" for n in range(1000) if slot_of(f"k{n}") < 100)
    master.call("SET", key, 1)
    replica.call("CLUSTER", "FAILOVER")
    wait_until(lambda: master.call("ROLE")[0] == b"slave", "the failover")
    for _ in range(2 * len(gateway.workers)):
        assert GatewayClient(gateway).call("GET", key) == "1"


def listeners(node, channel):
    return node.call("PUBSUB", "NUMSUB", channel)[1]


def test_reload_after_a_failover_loses_and_repeats_nothing(start_gateway, new_cluster):
    cluster = new_cluster(*CALM, masters=2, replicated=True)
    (first, other), successor = cluster.masters, cluster.replicas[0]
    gateway = start_gateway(other.url, "--dispatch", "round-robin", workers=2)
    streams = [subscribed(gateway, "c") for _ in range(10)]
    fail_over(gateway, first, successor)

    with publishing(first, "a") as a, publishing(successor, "b") as b, publishing(other, "c") as c:
        reload(gateway)
        reload(gateway)
    late = subscribed(gateway, "later")
    with repeating(other, lambda number: ("PUBLISH", "later", f"d {number}")) as d:
        reload(gateway)
    other.call("PUBLISH", "c", "end")
    for stream in streams:
        assert_each_in_order(stream, {"a": a, "b": b, "c": c})
        assert stream.next() == "message,c,end"
    assert_each_in_order(late, {"d": d})


def test_stream_leaves_a_node_that_has_left_the_cluster(start_gateway, new_cluster):
    cluster = new_cluster(*CALM, masters=2, replicated=True)
    first, successor = cluster.masters[0], cluster.replicas[0]
    gateway = start_gateway(successor.url, "--redis-timeout", "2s")
    stream = subscribed(gateway, "c")
    fail_over(gateway, first, successor)
    for node in cluster.masters[1], *cluster.replicas:
        node.call("CLUSTER", "FORGET", cluster.id_of(first))
    first.call("CLUSTER", "RESET")

    assert stream.next().startswith("error,c,")
    successor.call("PUBLISH", "c", "x")
    assert stream.next() == "message,c,x"


def test_move_to_another_server_is_a_gap_though_it_passes_the_marker_on(
    serve, start_redis, tmp_path
):
    primary = start_redis("--repl-diskless-sync-delay", 0)
    replica = start_redis("--replicaof", "127.0.0.1", primary.port)
    wait_until(lambda: b"link_status:up" in replica.call("INFO"), "the replica")
    config = tmp_path / "fyke.conf"
    config.write_text(f"redis = {replica.url}\ntoken = {TOKEN}\n")
    gateway = serve("fyke", "serve", "--config", config, "--workers", 1, "--redis-timeout", "2s")
    stream = subscribed(gateway, "c")

    config.write_text(f"redis = {primary.url}\ntoken = {TOKEN}\n")
    primary.call("CONFIG", "RESETSTAT")
    reload(gateway)
    assert stream.next().startswith("error,c,")
    assert b"cmdstat_publish" not in primary.call("INFO", "commandstats")
    primary.call("PUBLISH", "c", "x")
    assert stream.next() == "message,c,x"


def test_what_a_move_sends_does_not_grow_with_the_streams(start_gateway, redis):
    gateway = start_gateway(redis.url)
    streams = [subscribed(gateway, "c") for _ in range(300)]
    filler = "x" * 100_000

    # Every PUBLISH waits, and these go first: they come while streams are between the workers.
    redis.call("CLIENT", "PAUSE", 60_000, "WRITE")
    with ThreadPoolExecutor(1) as pool:
        script = "for n = 1, 3 do redis.call('publish', 'c', n .. ARGV[1]) end"
        published = pool.submit(redis.call, "EVAL", script, 0, filler)
        wait_until(lambda: redis.statistic("blocked_clients") == 1, "the messages to wait")
        before = redis.statistic("total_net_input_bytes")
        gateway.reload()
        wait_until(lambda: redis.statistic("blocked_clients") == 2, "a marker to wait")
        redis.call("CLIENT", "UNPAUSE")
        published.result()

    for stream in streams:
        assert [stream.next() for _ in "123"] == [f"message,c,{n}{filler}" for n in "123"]
    assert redis.statistic("total_net_input_bytes") - before < 20 * 3 * len(filler)


def test_more_than_a_move_can_hold_is_an_error_event(gateway, redis):
    stream = subscribed(gateway, "c")
    redis.call("CLIENT", "PAUSE", 60_000, "WRITE")
    with ThreadPoolExecutor(1) as pool:
        published = pool.submit(redis.call, "PUBLISH", "c", "x" * 9 * 1024 * 1024)
        wait_until(lambda: redis.statistic("blocked_clients") == 1, "the message to wait")
        gateway.reload()
        wait_until(lambda: redis.statistic("blocked_clients") == 2, "a marker to wait")
        redis.call("CLIENT", "UNPAUSE")
        published.result()
    assert stream.next().startswith("error,c,")
    redis.call("PUBLISH", "c", "x")
    assert stream.next() == "message,c,x"


def test_scaling_loses_and_repeats_nothing(start_gateway, redis):
    gateway = start_gateway(redis.url, workers=2)
    streams = [subscribed(gateway, "c") for _ in range(30)]
    with publishing(redis, "a") as sent:
        for count, step in (3, signal.SIGTTIN), (2, signal.SIGTTOU), (1, signal.SIGTTOU):
            gateway.signal(step)
            wait_until(lambda: listeners(redis, "c") == count, "the streams to move")
    for stream in streams:
        assert_each_in_order(stream, {"a": sent})


def test_keyspace_notifications_come_once_from_every_master(start_gateway, new_cluster):
    cluster = new_cluster(*NOTIFYING)
    gateway = start_gateway(cluster.masters[0].url, workers=2)
    by_channel = subscribed(gateway, SETS)
    by_pattern, everything = (EventStream(gateway, f"/psubscribe/{p}") for p in ("__key*", "*"))
    assert (by_pattern.next(), everything.next()) == ("psubscribe,__key*,1", "psubscribe,*,1")

    keys = {}
    with ExitStack() as stack:
        for master in cluster.masters:
            tag = "{%s}" % cluster.key_on(master)
            keys[tag] = stack.enter_context(
                repeating(master, lambda number, tag=tag: ("SET", f"{tag} {number}", 1))
            )
        messages = stack.enter_context(publishing(cluster.masters[1], "a"))
        reload(gateway)
        reload(gateway)
    assert_each_in_order(by_channel, keys)
    assert_each_in_order(by_pattern, keys)
    assert_each_in_order(everything, {**keys, "a": messages})
    assert "NOPERM" in error_of(GatewayClient(gateway).post("/", ["PUBLISH", SETS, "k"]), 403)


def test_keyspace_notifications_follow_a_failover(start_gateway, new_cluster):
    cluster = new_cluster(*NOTIFYING, masters=2, replicated=True)
    (first, other), successor = cluster.masters, cluster.replicas[0]
    gateway = start_gateway(other.url)
    stream = subscribed(gateway, SETS)
    fail_over(gateway, first, successor)
    while not stream.next().startswith(f"error,{SETS},"):
        pass

    wait_until(lambda: listeners(first, SETS) == 1, "only the link for messages to stay")
    for master in successor, other, successor:
        key = cluster.key_on(master)
        master.call("SET", key, 1)
        assert stream.next() == f"message,{SETS},{key}"


def test_keyspace_notifications_come_from_an_added_master(start_gateway, new_cluster):
    cluster = new_cluster(*NOTIFYING, masters=1)
    gateway = start_gateway(cluster.masters[0].url)
    stream, client = subscribed(gateway, SETS), GatewayClient(gateway)
    cluster.move_slot(slot_of("k"), cluster.masters[0], cluster.add_master())
    assert client.call("GET", "k") is None

    assert stream.next().startswith(f"error,{SETS},")
    client.call("SET", "k", 1)
    assert stream.next() == f"message,{SETS},k"


def test_stream_opens_without_a_dead_master_and_says_so(start_gateway, new_cluster):
    cluster = new_cluster(*NOTIFYING, "--cluster-require-full-coverage", "no", masters=2)
    live, dead = cluster.masters
    gateway = start_gateway(live.url)
    dead.stop()
    stream = subscribed(gateway, SETS)
    assert stream.next().startswith(f"error,{SETS},")
    live.call("SET", key := cluster.key_on(live), 1)
    assert stream.next() == f"message,{SETS},{key}"


def test_stream_is_told_when_another_master_is_lost(start_gateway, new_cluster):
    cluster = new_cluster(*CALM)
    first, _, last = cluster.masters
    gateway = start_gateway(first.url)
    stream = subscribed(gateway, "c")
    GatewayClient(gateway).call("SET", cluster.key_on(last), 1)
    last.stop()
    assert stream.next().startswith("error,c,")
    first.call("PUBLISH", "c", "x")
    assert stream.next() == "message,c,x"


def test_no_message_is_lost_at_a_master_that_has_just_restarted(start_gateway, new_cluster):
    first = new_cluster(*CALM).masters[0]
    gateway = start_gateway(first.url)
    stream, client = subscribed(gateway, "c"), GatewayClient(gateway)
    client.call("PING")
    first.stop()
    assert stream.next().startswith("error,c,")
    first.start()
    sent = []

    def publishes_at_the_first_again():
        sent.append(f"message,c,{len(sent)}")
        client.call("PUBLISH", "c", len(sent) - 1)
        return b"cmdstat_publish" in first.call("INFO", "commandstats")

    wait_until(publishes_at_the_first_again, "the restarted master to be used")
    assert sorted(stream.next() for _ in sent) == sorted(sent)
