"""--cache: GET and MGET from shared memory, on four workers."""

import os
import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import is_running, wait_until
from support.gateway import GatewayClient, error_of, json_of, to_json
from support.redis import server_version
from support.untracked_proxy import UntrackedProxy

WORKERS = 4
MEBIBYTE = 1024 * 1024


def calls(redis, name):
    found = re.search(rf"cmdstat_{name}:calls=(\d+)", redis.call("INFO", "commandstats").decode())
    return int(found[1]) if found else 0


def wait_for_tracking(redis, links=WORKERS):
    def subscribed():
        return redis.call("PUBSUB", "NUMSUB", "__redis__:invalidate")[1] == links

    wait_until(subscribed, "every worker to track keys")


def is_hit(redis, client, key):
    before = calls(redis, "get")
    client.call("GET", key)
    return calls(redis, "get") == before


def warm(redis, clients, key):
    wait_until(lambda: all(is_hit(redis, client, key) for client in clients), f"{key} to be cached")


def one_for_each_worker(gateway, *token):
    clients = []
    for _ in gateway.workers:
        clients.append(GatewayClient(gateway, *token))
        clients[-1].call("PING")
    return clients


@pytest.fixture
def start(start_gateway):
    def start(url, *options):
        return start_gateway(url, "--dispatch", "round-robin", *options, workers=WORKERS)

    return start


@pytest.fixture
def gateway(start, redis):
    redis.call("MSET", "hot:k", "v", "hot:other", "w", "cold", "c")
    return start(redis.url, "--cache", "hot:*", "--cache", "hot:nested")


@pytest.fixture
def clients(gateway, redis):
    clients = one_for_each_worker(gateway)
    wait_for_tracking(redis)
    for client in clients:
        client.call("PING")  # so the worker has had a turn since
    return clients


def test_value_that_one_worker_fetched_is_a_hit_on_all(clients, redis):
    assert {clients[i % WORKERS].call("GET", "hot:k") for i in range(160)} == {"v"}
    assert calls(redis, "get") == 1


def test_other_keys_are_not_cached(clients, redis):
    assert {clients[0].call("GET", "cold") for _ in range(5)} == {"c"}
    assert calls(redis, "get") == 5


def test_mget_and_pipelines_share_entries_and_absence_is_cached(clients, redis):
    keys = "hot:k", "hot:absent", "hot:other"
    for client in clients:
        assert client.call("MGET", *keys) == ["v", None, "w"]
        commands = [["GET", "hot:k"], ["ECHO", "e"], ["GET", "hot:absent"], ["MGET", "hot:other"]]
        outcomes = json_of(client.post("/pipeline", commands))
        assert [outcome["result"] for outcome in outcomes] == ["v", "e", None, ["w"]]
    assert (calls(redis, "mget"), calls(redis, "get")) == (1, 0)
    assert clients[0].call("MGET", "hot:k", "cold") == ["v", "c"]


def test_hit_looks_like_a_miss_in_every_format(clients, redis):
    for number, headers in enumerate(
        [{}, {"Upstash-Encoding": "base64"}, {"Upstash-Response-Format": "resp2"}]
    ):
        redis.call("SET", f"hot:{number}", bytes(range(256)))
        first = clients[0].get(f"/get/hot:{number}", headers)
        warm(redis, clients, f"hot:{number}")
        assert clients[1].get(f"/get/hot:{number}", headers).body == first.body


def test_null_for_another_type_is_not_taken_for_absence(clients, redis):
    redis.call("RPUSH", "hot:list", "a")
    for client in clients:
        assert client.call("MGET", "hot:list") == [None]
        assert "WRONGTYPE" in error_of(client.get("/get/hot:list"), 400)


WRITE_UNDECLARED = "return redis.call('SET', 'hot:' .. 'k', 'new')"
WRITES = {
    "set": ("/", ["SET", "hot:k", "new"], "new"),
    "delete": ("/", ["DEL", "absent", "hot:k"], None),
    "rename": ("/", ["RENAME", "cold", "hot:k"], "c"),
    "flush": ("/", ["FLUSHALL"], None),
    "script": ("/", ["EVAL", WRITE_UNDECLARED, 0], "new"),
    "transaction": ("/multi-exec", [["GET", "hot:k"], ["APPEND", "hot:k", "2"]], "v2"),
}


@pytest.mark.parametrize("name", WRITES)
def test_write_is_read_through_any_worker_without_help_from_redis(start, redis, name):
    """Redis's invalidations are cut off, so this sees only the gateway's own."""
    redis.call("MSET", "hot:k", "v", "cold", "c")
    with UntrackedProxy(redis) as proxy:
        clients = one_for_each_worker(start(proxy.url, "--cache", "hot:"))
        warm(redis, clients, "hot:k")
        target, body, value = WRITES[name]
        json_of(clients[0].post(target, body))
        assert [client.call("GET", "hot:k") for client in reversed(clients)] == [value] * WORKERS


def test_write_is_read_inside_its_pipeline_and_by_the_request_behind_it(clients, redis):
    client = clients[0]
    for number in range(50):
        warm(redis, [client], "hot:k")
        commands = [["GET", "hot:k"], ["SET", "hot:k", number], ["GET", "hot:k"]]
        assert json_of(client.post("/pipeline", commands))[2] == {"result": str(number)}
        warm(redis, [client], "hot:k")
        requests = client.format("GET", "/append/hot:k/x"), client.format("GET", "/get/hot:k")
        assert client.together(*requests)[1].json() == {"result": f"{number}x"}


@pytest.mark.parametrize("command, value", [(["SET", "hot:k", "new"], "new"), (["FLUSHALL"], None)])
def test_write_of_another_client_of_redis_is_noticed(clients, redis, command, value):
    warm(redis, clients, "hot:k")
    redis.call(*command)
    wait_until(lambda: clients[0].call("GET", "hot:k") == value, "the invalidation")


def test_entry_ends_with_its_key_though_redis_has_not_noticed(start_redis, start):
    redis = start_redis(*(["--enable-debug-command", "yes"] if server_version() >= (7,) else []))
    redis.call("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    client = GatewayClient(start(redis.url, "--cache", "hot:"))

    def cached_briefly():
        client.call("SET", "hot:k", "v", "PX", 1000)
        return client.call("GET", "hot:k") and is_hit(redis, client, "hot:k")

    wait_until(cached_briefly, "a hit")

    def now():
        seconds, microseconds = map(int, redis.call("TIME"))
        return seconds * 1000 + microseconds // 1000

    deadline = redis.call("PTTL", "hot:k") + now()
    wait_until(lambda: now() > deadline, "the key's time")
    assert client.call("GET", "hot:k") is None


def test_it_stops_answering_when_redis_falls_silent_or_restarts(start, redis):
    redis.call("SET", "hot:k", "v")
    clients = one_for_each_worker(start(redis.url, "--cache", "hot:", "--redis-timeout", "2s"))
    warm(redis, clients, "hot:k")
    redis.freeze()
    wait_until(lambda: clients[1].get("/get/hot:k").status == 504, "the lease to end")

    redis.restart()
    wait_for_tracking(redis)
    warm(redis, clients, "hot:k")
    assert {client.call("GET", "hot:k") for client in clients} == {None}


def test_entry_never_crosses_databases_or_users(serve, redis, tmp_path):
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "~hot:app:*", "&*", "+@all")
    (tmp_path / "fyke.conf").write_text(
        f"redis = {redis.url}\ntoken = main\ncache = hot:\n"
        f"[token db]\ntoken = db\nrole = full\nredis = {redis.url}/1\n"
        f"[token app]\ntoken = app\nrole = full\nredis = redis://app:secret@{redis.address}\n"
    )
    gateway = serve("fyke", "serve", "--config", tmp_path / "fyke.conf", "--workers", 1)
    main, database, app = (GatewayClient(gateway, name) for name in ("main", "db", "app"))
    main.call("MSET", "hot:k", "secret", "hot:app:k", "old")
    warm(redis, [main], "hot:k")
    assert database.call("GET", "hot:k") is None
    assert "NOPERM" in error_of(app.get("/get/hot:k"), 400)

    warm(redis, [main], "hot:app:k")
    app.call("SET", "hot:app:k", "new")
    assert main.call("GET", "hot:app:k") == "new"


@pytest.mark.skipif(server_version() < (7,), reason="Redis 6 cannot deny one subcommand")
def test_redis_that_refuses_tracking_means_no_cache_and_one_line(start, redis):
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all", "-client|tracking")
    gateway = start(f"redis://app:secret@{redis.address}", "--cache", "hot:")
    clients = one_for_each_worker(gateway)
    wait_until(lambda: redis.statistic("total_error_replies") >= 2 * WORKERS, "the refusals")
    assert not any(is_hit(redis, client, "hot:k") for client in clients * 3)
    gateway.stop()
    assert gateway.log.count("--cache is off") == 1


def test_more_values_than_memory_push_the_oldest_out(start_gateway, redis):
    client = GatewayClient(start_gateway(redis.url, "--cache", "*", "--memory", "32M"))
    warm(redis, [client], "first")
    for number in range(200):
        redis.call("SETRANGE", number, MEBIBYTE // 2, "x")
    for number in range(200):
        assert len(client.get(f"/get/{number}", {"Upstash-Response-Format": "resp2"}).body) > 2**19
    assert is_hit(redis, client, 199) and not is_hit(redis, client, 0)


def test_death_of_the_worker_that_fetched_costs_one_miss(gateway, clients, redis):
    warm(redis, clients, "hot:k")
    victims = gateway.workers
    for pid in victims:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, victims)), "the workers to die")
    gateway.wait_for_workers(WORKERS)
    newcomers = one_for_each_worker(gateway)
    assert {client.call("GET", "hot:k") for client in newcomers} == {"v"}
    warm(redis, newcomers, "hot:k")


def test_no_hits_while_a_worker_without_the_cache_is_left(serve, redis, tmp_path):
    config = tmp_path / "fyke.conf"
    config.write_text(f"redis = {redis.url}\ntoken = main\n")
    gateway = serve("fyke", "serve", "--config", config, "--workers", 1)
    (old,) = gateway.workers
    lingerer = GatewayClient(gateway, "main")
    redis.call("SET", "large", "x" * MEBIBYTE)
    lingerer.connection.send(lingerer.format("POST", "/pipeline", to_json([["GET", "large"]] * 99)))
    wait_until(lambda: calls(redis, "get"), "the pipeline to start")

    config.write_text(f"redis = {redis.url}\ntoken = main\ncache = hot:\n")
    gateway.signal(signal.SIGHUP)
    wait_for_tracking(redis, 1)
    gateway.wait_for_log("makes way")
    client = GatewayClient(gateway, "main")
    before = calls(redis, "pttl")
    wait_until(lambda: client.call("GET", "hot:k") or calls(redis, "pttl") >= before + 5, "misses")
    assert is_running(old)

    json_of(lingerer.connection.response())
    warm(redis, [client], "hot:k")


def test_concurrent_clients_never_read_behind_an_acknowledged_write(gateway, clients, redis):
    keys = [f"hot:{number}" for number in range(4)]
    acknowledged = [dict.fromkeys(keys, 0) for _ in range(8)]

    def increment(client, key, form):
        if form == 0:
            return client.call("INCR", key)
        if form == 1:
            return client.call("EVAL", "return redis.call('INCR', ARGV[1])", 0, key)
        return json_of(client.post("/multi-exec", [["INCR", key]]))[0]["result"]

    def work(seed):
        generator, client, reads = random.Random(seed), GatewayClient(gateway), 0
        for _ in range(1000):
            key = generator.choice(keys)
            if generator.random() < 0.1:
                acknowledged[seed][key] = increment(client, key, generator.randrange(3))
            else:
                least = max(seen[key] for seen in acknowledged)
                assert int(client.call("GET", key) or 0) >= least
                reads += 1
        return reads

    with ThreadPoolExecutor(len(acknowledged)) as pool:
        reads = sum(pool.map(work, range(len(acknowledged))))
    assert calls(redis, "get") < reads * 0.9, "there were hardly any hits"
