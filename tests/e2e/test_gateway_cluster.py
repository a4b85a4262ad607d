"""The gateway in front of a real Redis Cluster: routing, resharding and failure."""

import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_until
from support.cluster import RedisCluster, slot_of
from support.gateway import GatewayClient, error_of, json_of, result_of, subscribed, to_json
from support.redis import is_supported, server_version
from test_gateway_sdk import run_cases  # noqa: F401 (a fixture)

KEYS = [f"key:{number}" for number in range(200)]
PATIENT = ("--redis-timeout", "10m")


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """Its nodes wait long before they take a busy machine for a failure."""
    options = ["--cluster-node-timeout", 8000]
    with RedisCluster(tmp_path_factory.mktemp("cluster"), options) as cluster:
        yield cluster.start(replicated=True)


@pytest.fixture
def cluster(shared_cluster):
    """Three empty masters and their replicas. Tests may move slots, but must end no node."""
    for master in shared_cluster.masters:
        master.call("FLUSHALL")
        master.call("CONFIG", "RESETSTAT")
    return shared_cluster


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A master with all the slots, and one with none. Tests must leave them so."""
    with RedisCluster(tmp_path_factory.mktemp("pair"), ["--cluster-node-timeout", 8000]) as cluster:
        cluster.start(masters=1).add_master()
        yield cluster


@pytest.fixture
def new_cluster(cleanup, tmp_path_factory):
    def new_cluster(*options, **shape):
        folder = tmp_path_factory.mktemp("cluster")
        return cleanup.enter_context(RedisCluster(folder, options)).start(**shape)

    return new_cluster


@pytest.fixture
def gateway(start_gateway, cluster):
    return start_gateway(cluster.masters[0].url, *PATIENT)


def outcomes(client, *commands, path="/pipeline"):
    return json_of(client.post(path, commands))


def results(client, *commands, path="/pipeline"):
    answers = outcomes(client, *commands, path=path)
    assert all("result" in answer for answer in answers), answers
    return [answer["result"] for answer in answers]


def errors_sent(node, code):
    found = re.search(rf"errorstat_{code}:count=(\d+)", node.call("INFO", "errorstats").decode())
    return int(found[1]) if found else 0


def retries_asked_for(cluster):
    """Redis 7 says TRYAGAIN at a slot's old master, and Redis 6 at its new one."""
    return sum(errors_sent(master, "TRYAGAIN") for master in cluster.masters)


def fill(client):
    results(client, *(["SET", key, key] for key in KEYS))


def test_pipeline_is_split_by_node_and_answered_in_order(client, cluster):
    commands = [command for key in KEYS for command in (["SET", key, key], ["APPEND", key, "!"])]
    assert results(client, *commands) == [each for key in KEYS for each in ("OK", len(key) + 1)]
    assert results(client, *(["GET", key] for key in KEYS)) == [f"{key}!" for key in KEYS]
    assert all(master.call("DBSIZE") > 0 for master in cluster.masters)
    assert [errors_sent(master, "MOVED") for master in cluster.masters] == [0, 0, 0]


def test_bad_command_does_not_take_its_slot_with_it(client):
    answers = outcomes(client, ["INCR", "n"], ["GET", "n", "n"], ["LPOP", "n"], ["INCR", "n"])
    assert [answer.get("result") for answer in answers] == [1, None, None, 2]
    assert "wrong number" in answers[1]["error"] and "WRONGTYPE" in answers[2]["error"]


def test_requests_of_a_connection_keep_their_order(client):
    commands = [["SET", "a", 1], ["FLUSHDB"], ["INCR", "a"], ["DBSIZE"], ["INCR", "b"]]
    responses = client.together(*(client.format("POST", "/", to_json(each)) for each in commands))
    assert [result_of(response) for response in responses] == ["OK", "OK", 1, 1, 1]
    assert results(client, *commands) == ["OK", "OK", 1, 1, 1]


def test_movable_keys_are_found_without_a_redirect(client, cluster):
    library = "#!lua name=lib\nredis.register_function('first', function(keys) return keys[1] end)"
    if is_supported("FUNCTION"):
        assert client.call("FUNCTION", "LOAD", "REPLACE", library) == "lib"
    for master in cluster.masters:
        tag = cluster.key_on(master)
        a, b, c, d = (f"{{{tag}}}{name}" for name in "abcd")
        for command, expected in [
            (["EVAL", "return KEYS[1]", 1, a], a),
            (["FCALL", "first", 1, a], a),
            (["ZADD", a, 1, "x"], 1),
            (["ZUNIONSTORE", b, 1, a], 1),
            (["ZINTER", 2, a, b], ["x"]),
            (["RPUSH", c, 2, 1], 2),
            (["SORT", c, "STORE", b], 2),
            (["LMPOP", 1, b, "LEFT"], [b, ["1"]]),
            (["XGROUP", "CREATE", d, "streams", 0, "MKSTREAM"], "OK"),
            (["XREAD", "COUNT", 1, "STREAMS", d, 0], None),
            (["XREADGROUP", "GROUP", "streams", "me", "STREAMS", d, ">"], None),
            (["OBJECT", "REFCOUNT", a], 1),
        ]:
            if is_supported(command):
                assert client.call(*command) == expected
    assert [errors_sent(master, "MOVED") for master in cluster.masters] == [0, 0, 0]


def test_commands_of_many_keys_span_slots(client):
    fill(client)
    assert client.call("MGET", "none", *KEYS, KEYS[0]) == [None, *KEYS, KEYS[0]]
    assert client.call("EXISTS", "none", *KEYS, KEYS[0]) == 201
    assert client.call("TOUCH", "none", *KEYS) == 200
    commands = [["DEL", *KEYS[:50], KEYS[0]], ["GET", KEYS[0]], ["unlink", *KEYS], ["DBSIZE"]]
    assert results(client, *commands) == [50, None, 150, 0]
    assert "wrong number" in error_of(client.post("/", ["DEL"]), 400)


def test_commands_of_the_whole_database_cover_every_master(client, cluster):
    assert client.call("RANDOMKEY") is None
    for flush in ("FLUSHDB", "FLUSHALL"):
        fill(client)
        assert client.call("DBSIZE") == len(KEYS)
        assert sorted(client.call("KEYS", "*")) == sorted(KEYS)
        assert client.call(flush) == "OK"
        assert [master.call("DBSIZE") for master in cluster.masters] == [0, 0, 0]
    key = cluster.key_on(cluster.masters[1])
    assert results(client, ["SET", key, 1], ["RANDOMKEY"]) == ["OK", key]


def test_script_commands_cover_every_master(client, cluster):
    digest = client.call("SCRIPT", "LOAD", "return 7")
    for master in cluster.masters:
        assert client.call("EVALSHA", digest, 1, cluster.key_on(master)) == 7
    assert client.call("SCRIPT", "EXISTS", digest, "0" * 40) == [1, 0]
    cluster.masters[2].call("SCRIPT", "FLUSH")
    assert client.call("SCRIPT", "EXISTS", digest) == [0]
    assert client.call("SCRIPT", "FLUSH") == "OK"
    assert cluster.masters[1].call("SCRIPT", "EXISTS", digest) == [0]
    assert "NOTBUSY" in error_of(client.post("/", ["SCRIPT", "KILL"]), 400)


def test_scan_goes_on_through_another_gateway(client, cluster, start_gateway):
    fill(client)
    clients = [client, GatewayClient(start_gateway(cluster.replicas[1].url))]
    cursor, found = "0", set()
    while True:
        clients.reverse()
        cursor, page = clients[0].call("SCAN", cursor, "MATCH", "key:1*", "COUNT", 7)
        found.update(page)
        if cursor == "0":
            break
    assert found == {key for key in KEYS if key.startswith("key:1")}
    for bad in ("x", "", "-1", f"{2**64}0000000"):
        assert "invalid cursor" in error_of(client.post("/", ["SCAN", bad]), 400)


def test_scan_that_could_miss_keys_is_ended(client, cluster):
    fill(client)
    cursor, _ = client.call("SCAN", 0, "COUNT", 1000)
    source, target = cluster.masters[1], cluster.masters[0]
    cluster.move_slot(slot_of(cluster.key_on(source)), source, target)
    assert "has changed" in error_of(client.post("/", ["SCAN", cursor]), 400)


@pytest.mark.parametrize("command", [["DBSIZE"], ["KEYS", "*"], ["SCAN", 0], ["FLUSHALL"]])
def test_key_on_its_way_to_a_new_master_is_not_missed_in_silence(start_gateway, pair, command):
    old, new = pair.masters
    client = GatewayClient(start_gateway(old.url))
    client.call("SET", "k", "v")
    pair.begin_move(slot_of("k"), old, new)
    pair.move_key("k", old, new)
    assert "slots are moving" in error_of(client.post("/", command), 503)
    pair.finish_move(slot_of("k"), old, new)
    assert client.call("KEYS", "*") == ["k"]
    pair.move_slot(slot_of("k"), new, old)


def test_last_page_of_a_scan_notices_a_slot_that_has_left(start_gateway, pair):
    old, new = pair.masters
    client = GatewayClient(start_gateway(old.url))
    fill(client)
    cursor, page = client.call("SCAN", 0, "COUNT", 1)
    slot = slot_of(next(key for key in KEYS if key not in page))
    pair.move_slot(slot, old, new)
    response = client.post("/", ["SCAN", cursor, "COUNT", 1000])
    pair.move_slot(slot, new, old)
    assert re.search("slots are moving|has changed", response.json()["error"])


def test_nothing_answers_for_one_node(client):
    for command in (["INFO"], ["PUBSUB", "CHANNELS"], ["MEMORY", "STATS"], ["LASTSAVE"]):
        assert "refused on a cluster" in error_of(client.post("/", command), 400)
    assert "one node" in error_of(client.post("/multi-exec", [["DBSIZE"]]), 400)
    assert results(client, ["PING"], ["ECHO", "a"], ["EVAL", "return 1", 0]) == ["PONG", "a", 1]


def test_what_is_atomic_needs_one_slot(client):
    for command in (["MSET", "a", 1, "b", 2], ["RENAME", "a", "b"], ["EVAL", "", 2, "a", "b"]):
        assert "CROSSSLOT" in error_of(client.post("/", command), 400)
    for second in (["INCR", "b"], ["DEL", "a", "b"], ["MSET", "a", 1, "b", 2]):
        assert "CROSSSLOT" in error_of(client.post("/multi-exec", [["INCR", "a"], second]), 400)
    assert client.call("DBSIZE") == 0
    commands = [["PING"], ["MSET", "{a}1", 1, "{a}2", 2], ["DEL", "{a}1", "{a}2"]]
    assert results(client, *commands, path="/multi-exec") == ["PONG", "OK", 2]


def test_script_that_returns_a_redirect_runs_once(client, cluster):
    text = f"MOVED {slot_of('n')} {cluster.masters[0].address}"
    script = "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1])"
    assert error_of(client.post("/", ["EVAL", script, 1, "n", text]), 400) == text
    assert client.call("GET", "n") == "1"


def test_half_moved_slot_is_served_in_order(client, cluster):
    source, target, _ = cluster.masters
    tag = cluster.key_on(source, "half")
    stays, goes = f"{{{tag}}}stays", f"{{{tag}}}goes"
    client.call("MSET", stays, 0, goes, 0)
    cluster.begin_move(slot_of(tag), source, target)
    cluster.move_key(goes, source, target)

    assert results(client, *[["INCR", goes], ["INCR", stays]] * 2) == [1, 1, 2, 2]
    assert results(client, ["INCR", goes], ["INCR", goes], path="/multi-exec") == [3, 4]
    assert client.call("EVAL", "return redis.call('INCR', KEYS[1])", 1, goes) == 5

    # The MSET cannot run before the move ends, and the INCR behind it could.
    before = retries_asked_for(cluster)
    body = to_json([["MSET", stays, 10, goes, 10], ["INCR", stays]])
    client.connection.send(client.format("POST", "/pipeline", body))
    wait_until(lambda: retries_asked_for(cluster) > before + 2, "the gateway to try again")
    cluster.finish_move(slot_of(tag), source, target)
    assert json_of(client.connection.response()) == [{"result": "OK"}, {"result": 11}]


def test_move_that_never_ends_is_given_up(start_gateway, cluster):
    source, target, _ = cluster.masters
    client = GatewayClient(start_gateway(source.url, "--redis-timeout", "1s"))
    tag = cluster.key_on(source, "stuck")
    source.call("SET", tag, 1)
    cluster.begin_move(slot_of(tag), source, target)
    assert "still moving" in error_of(client.post("/", ["RENAME", tag, f"{{{tag}}}2"]), 503)
    cluster.finish_move(slot_of(tag), source, target)


def test_resharding_under_load_gives_no_error_and_no_wrong_count(start_gateway, cluster):
    gateway = start_gateway(cluster.masters[0].url, *PATIENT, workers=2)
    tags = [cluster.key_on(cluster.masters[0], f"load{number}:") for number in range(8)]
    stop = threading.Event()
    rounds = Counter()

    def count(name, path):
        client, counts = GatewayClient(gateway), Counter()
        while not stop.is_set():
            keys = [f"{{{tag}}}{name}" for tag in tags]
            for batch in [keys * 3] if path == "/pipeline" else [[key] * 2 for key in keys]:
                values = results(client, *(["INCR", key] for key in batch), path=path)
                for key, value in zip(batch, values, strict=True):
                    counts[key] += 1
                    assert value == counts[key]
            assert client.call("MGET", *keys) == [str(counts[key]) for key in keys]
            rounds[name] += 1

    def let_clients_run():
        goal = min(rounds[name] for name in range(3)) + 2
        wait_until(lambda: all(rounds[name] >= goal or loads[name].done() for name in range(3)))

    with ThreadPoolExecutor() as pool:
        paths = ["/pipeline", "/pipeline", "/multi-exec"]
        loads = [pool.submit(count, name, path) for name, path in enumerate(paths)]
        try:
            for source, target in zip(cluster.masters, cluster.masters[1:] + cluster.masters[:1]):
                for tag in tags:
                    cluster.begin_move(slot_of(tag), source, target)
                    for name in (0, 2):
                        cluster.move_key(f"{{{tag}}}{name}", source, target)
                    let_clients_run()
                    cluster.finish_move(slot_of(tag), source, target)
        finally:
            stop.set()
    for load in loads:
        load.result()
    assert all(errors_sent(master, "ASK") > 0 for master in cluster.masters)
    assert sum(errors_sent(master, "MOVED") for master in cluster.masters) > 0


@pytest.mark.skipif(server_version() < (7,), reason="Redis 6 announces only addresses")
@pytest.mark.parametrize("endpoint", ["hostname", "unknown-endpoint"])
def test_credentials_reach_nodes_however_they_are_named(start_gateway, cluster, cleanup, endpoint):
    for node in cluster.masters + cluster.replicas:
        node.call("ACL", "SETUSER", "app", "on", ">p@ss", "~*", "+@all")
        node.call("CONFIG", "SET", "cluster-announce-hostname", "localhost")
    for node in cluster.masters:
        wait_until(lambda: node.call("CLUSTER", "NODES").count(b",localhost") == 6, "the names")
        node.call("CONFIG", "SET", "cluster-preferred-endpoint-type", endpoint)
        cleanup.callback(node.call, "CONFIG", "SET", "cluster-preferred-endpoint-type", "ip")
    source, target, _ = cluster.masters
    client = GatewayClient(start_gateway(f"redis://app:p@ss@{source.address}/0"))
    fill(client)
    key = cluster.key_on(source, "key:")
    cluster.move_slot(slot_of(key), source, target)
    assert client.call("GET", key) == key
    assert all(b"user=app" in master.call("CLIENT", "LIST") for master in cluster.masters)


def test_user_who_may_not_see_the_slots_is_told(start_gateway, cluster):
    seed = cluster.masters[0]
    seed.call("ACL", "SETUSER", "blind", "on", ">secret", "~*", "+@all", "-cluster")
    client = GatewayClient(start_gateway(f"redis://blind:secret@{seed.address}"))
    assert "+cluster|slots" in error_of(client.get("/dbsize"), 503)
    for node in cluster.masters:
        node.call("ACL", "SETUSER", "blind", "on", ">secret", "+@all", "-cluster", "+cluster|slots")
    assert "+cluster|nodes" in error_of(client.get("/dbsize"), 503)


def test_stock_clients_work(run_cases, start_gateway, cluster):  # noqa: F811
    run_cases("cluster", start_gateway(cluster.masters[0].url, workers=2), ENCODING="base64")


def test_death_of_the_seed_fails_only_its_slots_and_heals(start_gateway, new_cluster):
    options = ["--cluster-require-full-coverage", "no", "--cluster-replica-no-failover", "yes"]
    cluster = new_cluster(*options, "--cluster-replica-validity-factor", 0, replicated=True)
    seed, replica = cluster.masters[0], cluster.replicas[0]
    lost, *kept = keys = [cluster.key_on(master) for master in cluster.masters]
    client = GatewayClient(start_gateway(seed.url, *PATIENT))
    assert results(client, *(["INCR", key] for key in keys)) == [1, 1, 1]
    wait_until(lambda: replica.call("DBSIZE") == 1, "replication")

    seed.stop()
    assert error_of(client.post("/", ["GET", lost]), 503)
    assert "unreachable" in error_of(client.post("/", ["INCR", lost]), 503)
    assert "in part" in error_of(client.post("/", ["DBSIZE"]), 503)
    answers = outcomes(client, *(["INCR", key] for key in keys * 40))
    expected = [each for count in range(2, 42) for each in (None, count, count)]
    assert [answer.get("result") for answer in answers] == expected
    assert client.call("PING") == "PONG"

    replica.call("CONFIG", "SET", "cluster-replica-no-failover", "no")
    wait_until(lambda: client.post("/", ["GET", lost]).status == 200, "the failover")
    assert client.call("MGET", lost, *kept) == ["1", "41", "41"]


def test_silent_master_times_out_and_nothing_is_sent_twice(start_gateway, cluster, cleanup):
    healthy, frozen, _ = cluster.masters
    near, far = cluster.key_on(healthy), cluster.key_on(frozen)
    client = GatewayClient(start_gateway(healthy.url, "--redis-timeout", "1s"))
    assert results(client, ["INCR", near], ["INCR", far]) == [1, 1]
    cleanup.callback(frozen.thaw)
    frozen.freeze()
    assert "may have run" in error_of(client.post("/", ["INCR", far]), 504)
    assert "stopped answering" in error_of(client.post("/", ["INCR", far]), 503)
    assert client.call("INCR", near) == 2
    frozen.thaw()
    wait_until(lambda: client.post("/", ["GET", far]).status == 200, "the master to be back")
    assert client.call("GET", far) == "2"


def test_node_that_joins_is_covered_and_its_link_closes_when_it_leaves(start_gateway, new_cluster):
    cluster = new_cluster(masters=1)
    (old,) = cluster.masters
    client = GatewayClient(start_gateway(old.url, *PATIENT))
    fill(client)
    new = cluster.add_master()
    cluster.move_slot(slot_of(KEYS[0]), old, new)
    assert client.call("DBSIZE") == len(KEYS)
    wait_until(lambda: new.statistic("connected_clients") == 2, "one link, and the one that asks")

    cluster.move_slot(slot_of(KEYS[0]), new, old)

    def link_is_closed():
        assert client.call("DBSIZE") == len(KEYS)
        return new.statistic("connected_clients") == 1

    wait_until(link_is_closed, "the link to close")

    old.call("CLUSTER", "DELSLOTS", slot_of(KEYS[1]))
    assert "CLUSTERDOWN" in error_of(client.post("/", ["GET", KEYS[1]]), 503)


def test_user_without_transactions_is_served_one_command_at_a_time(start_gateway, cluster):
    for node in cluster.masters:
        node.call("ACL", "SETUSER", "plain", "on", ">secret", "~*", "+@all", "-multi")
    client = GatewayClient(start_gateway(f"redis://plain:secret@{cluster.masters[0].address}"))
    assert results(client, *[["INCR", "n"]] * 3, ["EVAL", "return 4", 1, "n"]) == [1, 2, 3, 4]


def test_stop_ends_a_command_that_waits_for_its_slot(start_gateway, cluster):
    source, target, _ = cluster.masters
    gateway = start_gateway(source.url, *PATIENT, "--drain-timeout", "100ms")
    client = GatewayClient(gateway)
    tag = cluster.key_on(source, "left")
    source.call("SET", tag, 1)
    cluster.begin_move(slot_of(tag), source, target)
    body = to_json([["RENAME", tag, f"{{{tag}}}2"], ["DBSIZE"], ["GET", "a"]])
    client.connection.send(client.format("POST", "/pipeline", body))
    wait_until(lambda: retries_asked_for(cluster), "the command to be put off")
    gateway.stop()
    cluster.finish_move(slot_of(tag), source, target)
    assert target.call("GET", tag) == b"1"


def block(gateway, master, *command):
    """A client whose command has come to wait on that master."""
    client = GatewayClient(gateway)
    client.connection.send(client.format("POST", "/", to_json(command)))
    wait_until(lambda: b"blocked_clients:1" in master.call("INFO", "clients"), "it to block")
    return client.connection


def test_blocking_commands_wait_on_the_master_of_their_key(gateway, client, cluster):
    for master in cluster.masters:
        key = cluster.key_on(master)
        waiter = block(gateway, master, "BLPOP", key, 0)
        client.call("RPUSH", key, "job")
        assert result_of(waiter.response()) == [key, "job"]
        waiter = block(gateway, master, "XREAD", "BLOCK", 0, "STREAMS", key, "$")
        client.call("XADD", key, "1-1", "a", "b")
        assert result_of(waiter.response()) == [[key, [["1-1", ["a", "b"]]]]]
    assert "CROSSSLOT" in error_of(client.post("/", ["BLPOP", "a", "b", 0]), 400)
    assert "refused on a cluster" in error_of(client.post("/", ["WAIT", 1, 0]), 400)


def test_blocking_command_follows_its_slot(gateway, client, cluster):
    _, source, target = cluster.masters
    key = cluster.key_on(source, "queue")
    waiter = block(gateway, source, "BLPOP", key, 0)
    cluster.move_slot(slot_of(key), source, target)
    client.call("RPUSH", key, "moved")
    assert result_of(waiter.response()) == [key, "moved"]

    cluster.begin_move(slot_of(key), target, source)
    client.call("RPUSH", key, "asked")
    assert client.call("BLPOP", key, 0) == [key, "asked"]
    cluster.finish_move(slot_of(key), target, source)


def test_consumer_of_a_group_follows_its_stream(gateway, client, cluster):
    _, source, target = cluster.masters
    key = cluster.key_on(source, "stream")
    client.call("XGROUP", "CREATE", key, "g", "$", "MKSTREAM")
    waiter = block(gateway, source, *f"XREADGROUP GROUP g c BLOCK 0 STREAMS {key} >".split())
    cluster.move_slot(slot_of(key), source, target)
    client.call("XADD", key, "1-1", "a", "b")
    assert result_of(waiter.response()) == [[key, [["1-1", ["a", "b"]]]]]


def test_stream_moves_to_another_node_when_its_own_dies(start_gateway, new_cluster):
    cluster = new_cluster("--cluster-require-full-coverage", "no")
    seed, survivor, _ = cluster.masters
    gateway = start_gateway(seed.url, *PATIENT)
    stream = subscribed(gateway, "news")
    client = GatewayClient(gateway)
    assert client.call("PUBLISH", "news", "before") == 1
    assert stream.next() == "message,news,before"

    seed.stop()
    wait_until(lambda: survivor.call("PUBSUB", "NUMSUB", "news")[1], "the stream to move")
    assert client.call("PUBLISH", "news", "after") == 1
    between = list(iter(stream.next, "message,news,after"))
    assert between and all(event.startswith("error,news,") for event in between)


def test_blocking_command_and_stream_outlive_a_reload(gateway, cluster):
    master = cluster.masters[2]
    key = cluster.key_on(master)
    waiter = block(gateway, master, "BLPOP", key, 0)
    stream = subscribed(gateway, "news")
    (old,) = gateway.workers
    gateway.reload()
    wait_until(lambda: old not in gateway.workers, "the old worker to leave")
    master.call("RPUSH", key, "job")
    master.call("PUBLISH", "news", "hello")
    assert result_of(waiter.response()) == [key, "job"]
    assert stream.next() == "message,news,hello"


def test_blocking_command_outlives_a_planned_failover(start_gateway, new_cluster):
    cluster = new_cluster(masters=1, replicated=True)
    (old,), (replica,) = cluster.masters, cluster.replicas
    waiter = block(start_gateway(old.url), old, "BLPOP", "queue", 0)
    replica.call("CLUSTER", "FAILOVER")
    wait_until(lambda: replica.call("ROLE")[0] == b"master", "the failover")
    replica.call("RPUSH", "queue", "job")
    assert result_of(waiter.response()) == ["queue", "job"]


def test_new_worker_finds_the_cluster_while_the_seed_is_dead(start_gateway, new_cluster):
    cluster = new_cluster(replicated=True)
    seed, key = cluster.masters[0], cluster.key_on(cluster.masters[0])
    gateway = start_gateway(seed.url)
    client = GatewayClient(gateway)
    client.call("PING")
    seed.stop()
    wait_until(lambda: client.get(f"/set/{key}/v").status == 200, "the failover")

    (old,) = gateway.workers
    gateway.reload()
    wait_until(lambda: old not in gateway.workers, "the old worker to leave")
    assert client.call("GET", key) == "v"


def test_cache_is_refused(launch, cluster):
    options = "--listen", "127.0.0.1:0", "--redis", cluster.masters[0].url, "--cache", "a"
    run = launch("fyke", "serve", *options)
    assert run.wait() == 2
    assert "--cache does not work with a Redis Cluster" in run.log
