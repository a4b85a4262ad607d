"""Scripts and libraries written for Upstash, on any server and through any gateway."""

from hashlib import sha1

import pytest

from support.cluster import RedisCluster
from support.gateway import TOKEN, GatewayClient, error_of, json_of
from support.redis import server_version

BODY = "\nreturn redis.call('INCR', KEYS[1])"
SCRIPT = "#!lua flags=allow-key-locking" + BODY
SWEEP = """
for _, key in ipairs(redis.call('SCAN', 0, 'MATCH', KEYS[1], 'COUNT', 1000)[2]) do
    redis.call('DEL', key)
end"""


def hash_of(script):
    return sha1(script.encode()).hexdigest()


@pytest.fixture
def cluster(cleanup, tmp_path):
    return cleanup.enter_context(RedisCluster(tmp_path)).start(2)


@pytest.mark.parametrize("target", ["/pipeline", "/multi-exec"])
def test_scripts_loaded_through_one_gateway_run_through_another(start_gateway, redis, target):
    first, second = (GatewayClient(start_gateway(redis.url)) for _ in range(2))
    scripts = [SCRIPT, BODY, SCRIPT + " + 10"]
    for script in scripts:
        assert first.call("SCRIPT", "LOAD", script) == hash_of(script)
    batch = [["SET", "n", 0], *(["EVALSHA", hash_of(each), 1, "n"] for each in scripts)]
    batch += [["SCRIPT", "EXISTS", "0" * 40, hash_of(SCRIPT)], ["GET", "n"]]
    results = [each["result"] for each in json_of(second.post(target, batch))]
    assert results == ["OK", 1, 2, 13, [0, 1], "3"]
    assert redis.call("KEYS", "*") == [b"n"]


def test_one_request_looks_up_32_hashes(start_gateway, redis):
    first, second = (GatewayClient(start_gateway(redis.url)) for _ in range(2))
    hashes = [first.call("SCRIPT", "LOAD", f"{SCRIPT} + {number}") for number in range(33)]
    batch = [["EVALSHA", each, 1, "n"] for each in hashes]
    *results, last = json_of(second.post("/pipeline", batch))
    assert all("result" in each for each in results) and "NOSCRIPT" in last["error"]
    assert all("result" in each for each in json_of(second.post("/pipeline", batch)))


def test_loaded_script_outlasts_the_gateway_but_not_a_flush(start_gateway, redis):
    gateway = start_gateway(redis.url)
    GatewayClient(gateway).call("SCRIPT", "LOAD", SCRIPT)
    gateway.stop()
    command = ["EVALSHA", hash_of(SCRIPT), 1, "n"]
    assert GatewayClient(start_gateway(redis.url)).call(*command) == 1
    redis.call("SCRIPT", "FLUSH")
    assert "NOSCRIPT" in error_of(GatewayClient(start_gateway(redis.url)).post("/", command), 400)


@pytest.mark.parametrize("rule", ["+@all", "-script"])
def test_redis_is_asked_about_a_hash_once(start_gateway, redis, rule):
    redis.call("SCRIPT", "LOAD", BODY)
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", rule)
    client = GatewayClient(start_gateway(f"redis://app:secret@{redis.address}"))
    assert client.call("EVALSHA", hash_of(BODY), 1, "n") == 1
    redis.call("CONFIG", "RESETSTAT")
    assert client.call("EVALSHA", hash_of(BODY), 1, "n") == 2
    assert b"cmdstat_script" not in redis.call("INFO", "commandstats")


def test_token_cannot_choose_the_script_that_another_runs(serve, redis, tmp_path):
    (tmp_path / "fyke.conf").write_text(
        f"redis = {redis.url}\ntoken = {TOKEN}\n[token other]\ntoken = other\nrole = full\n"
    )
    gateway = serve("fyke", "serve", "--config", tmp_path / "fyke.conf", "--workers", 1)
    other = GatewayClient(gateway, "other")
    digits = other.call("SCRIPT", "LOAD", "return 'forged'")
    name = hash_of(hash_of("other") + hash_of(SCRIPT))
    for index in range(161):
        if index == 160 or int(digits[index // 4], 16) >> index % 4 & 1:
            other.call("SCRIPT", "LOAD", f"-- fyke {name} {index}")
    command = ["EVALSHA", hash_of(SCRIPT), 1, "n"]
    assert other.call(*command) == "forged"
    assert "NOSCRIPT" in error_of(GatewayClient(gateway).post("/", command), 400)


def test_script_loaded_on_a_cluster_runs_through_another_gateway(start_gateway, cluster):
    first, second = (GatewayClient(start_gateway(each.url)) for each in cluster.masters)
    assert first.call("SCRIPT", "LOAD", SCRIPT) == hash_of(SCRIPT)
    for key in map(cluster.key_on, cluster.masters):
        assert second.call("EVALSHA", hash_of(SCRIPT), 1, key) == 1


def test_script_that_would_search_one_node_of_a_cluster_is_refused(start_gateway, cluster):
    client = GatewayClient(start_gateway(cluster.masters[0].url))
    client.call("SCRIPT", "LOAD", SWEEP)
    for pattern in ("limit:user:*", r"limit:\[::1\]", r"limit:{\[::1\]}:*"):
        by_hash = client.post("/", ["EVALSHA", hash_of(SWEEP), 1, pattern])
        assert "NOSCRIPT" in error_of(by_hash, 400)
        assert "hash tag" in error_of(client.post("/", ["EVAL", SWEEP, 1, pattern]), 400)
    error_of(client.post("/", ["EVAL", "return redis.call('KEYS', '*')", 0]), 400)

    for key, pattern in [("limit:{user}:1", "limit:{user}:*"), ("limit:user", "limit:user")]:
        client.call("SET", key, 1)
        client.call("EVALSHA", hash_of(SWEEP), 1, pattern)
        assert client.call("EXISTS", key) == 0
    assert client.call("EVAL", BODY, 1, "a key that ends in *") == 1


@pytest.mark.parametrize("rest", ["", " script_name=a-b", " script_name=a flags=allow-key-locking"])
def test_first_line_that_asks_nothing_of_redis_works_on_every_server(client, rest):
    script = f"#!lua{rest}{BODY}"
    assert client.call("EVAL", script, 1, "n") == 1
    assert client.call("EVALSHA", hash_of(script), 1, "n") == 2


def test_no_writes_is_never_ignored(client, redis):
    error_of(client.post("/", ["EVAL", "#!lua flags=no-writes" + BODY, 1, "n"]), 400)
    assert redis.call("GET", "n") is None


@pytest.mark.skipif(server_version() < (7,), reason="Redis 6 has no functions")
@pytest.mark.parametrize(
    "flags",
    ["'allow-key-locking'", '"allow-key-locking",\n"no-writes"', "'no-writes','allow-key-locking'"],
)
def test_function_may_ask_for_key_locking(client, flags):
    library = (
        "#!lua name=library\nredis.register_function{function_name='f', flags = { %s },"
        "callback=function() return {'allow-key-locking'} end}" % flags
    )
    assert client.call("FUNCTION", "LOAD", "REPLACE", library) == "library"
    assert client.call("FCALL", "f", 0) == ["allow-key-locking"]
    assert (client.post("/", ["FCALL_RO", "f", 0]).status == 200) == ("no-writes" in flags)
