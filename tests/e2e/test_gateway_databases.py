"""Tokens on different databases stay out of each other's."""

import pytest

from support import wait_until
from support.cluster import RedisCluster
from support.gateway import GatewayClient, error_of, json_of, result_of
from support.redis import server_version


@pytest.fixture
def serve_tokens(serve, tmp_path):
    """A client for each URL. None is the private Redis, whose folder is tmp_path/data."""

    def serve_tokens(first, second, *options):
        (tmp_path / "fyke.conf").write_text(
            (f"redis = {first}\n" if first else f"data-dir = {tmp_path}/data\n")
            + f"token = first\n[token second]\ntoken = second\nrole = full\nredis = {second}\n"
        )
        config = ["--config", tmp_path / "fyke.conf", "--workers", 1]
        gateway = serve("fyke", "serve", *config, *options)
        return GatewayClient(gateway, "first"), GatewayClient(gateway, "second")

    return serve_tokens


@pytest.fixture
def neighbours(serve_tokens, redis):
    """The server is spelt in two ways."""
    urls = f"{redis.url}/1", f"redis://localhost:{redis.port}/2"
    first, second = serve_tokens(*urls, "--allow", "swapdb")
    first.call("SET", "k", "first")
    second.call("SET", "k", "second")
    return first, second


def test_flushall_covers_the_own_database_in_every_form(neighbours):
    first, second = neighbours
    for send in (
        lambda: second.post("/", ["FLUSHALL"]),
        lambda: second.post("/", ["flushAll", "ASYNC"]),
        lambda: second.get("/flushall"),
        lambda: second.post("/flushall/sync", b""),
        lambda: second.post("/pipeline", [["FLUSHALL"]]),
        lambda: second.post("/multi-exec", [["FLUSHALL"]]),
    ):
        second.call("SET", "k", "second")
        assert send().status == 200
        assert (first.call("GET", "k"), second.call("GET", "k")) == ("first", None)


def test_commands_around_flushall_are_unharmed(neighbours):
    _, second = neighbours
    text = "$8\r\nFLUSHALL\r\n"
    batch = [["ECHO", "FLUSHALL"], ["FLUSHALL"], [None], ["SET", "k", text], ["GET", "k"]] * 300
    results = [each.get("result") for each in json_of(second.post("/pipeline", batch))]
    assert results == ["FLUSHALL", "OK", None, "OK", text] * 300


def test_commands_that_reach_another_database_are_refused(neighbours):
    first, second = neighbours
    for command in (
        ["MOVE", "k", 1],
        ["COPY", "k", "k", "DB", 1, "REPLACE"],
        ["COPY", "k", "k", "REPLACE", "db\0", 1],
        ["SWAPDB", 1, 2],
        ["EVAL", "return redis.call('FLUSHALL')", 0],
        ["EVAL", 'redis.pcall ( "select", 1) return redis.call("DEL", "k")', 0],
        ["EVAL", "return pcall(redis.call, 'swapdb', 1, 2)", 0],
        ["EVAL", "return redis.call('COPY', KEYS[1], 'k', 'DB', 1, 'REPLACE')", 1, "k"],
        ["SCRIPT", "LOAD", "return redis.call('MOVE', KEYS[1], 1)"],
    ):
        assert "database" in error_of(second.post("/", command), 403)
        error_of(second.post("/multi-exec", [command]), 403)
        assert list(json_of(second.post("/pipeline", [command]))[0]) == ["error"]
    assert (first.call("GET", "k"), second.call("GET", "k")) == ("first", "second")


@pytest.mark.skipif(server_version() < (7,), reason="Redis 6 has no functions")
def test_library_that_reaches_another_database_is_refused(neighbours):
    body = "redis.register_function('f', function() return redis.call('FLUSHALL') end)"
    error_of(neighbours[1].post("/", ["FUNCTION", "LOAD", "REPLACE", f"#!lua name=a\n{body}"]), 403)


def test_copies_and_scripts_inside_the_database_work(neighbours):
    _, second = neighbours
    assert second.call("COPY", "k", "db") == 1
    assert second.call("EVAL", "redis.call('COPY', 'db', 'c') return 'select'", 0) == "select"
    assert second.call("GET", "c") == "second"


def test_private_redis_counts(serve_tokens, tmp_path):
    first, second = serve_tokens(None, f"unix://{tmp_path}/data/redis.sock?db=2")
    first.call("SET", "k", "first")
    wait_until(lambda: second.get("/ping").status == 200, "the second token's link")
    assert second.call("FLUSHALL") == "OK"
    assert first.call("GET", "k") == "first"


def test_tokens_of_one_database_keep_the_whole_server(serve_tokens, redis):
    first, _ = serve_tokens(f"{redis.url}/1", f"redis://localhost:{redis.port}/1")
    first.call("SET", "k", "v")
    assert result_of(first.get("/move/k/0")) == 1
    assert redis.call("GET", "k") == b"v"
    first.call("FLUSHALL")
    assert redis.call("GET", "k") is None


def test_acl_user_of_the_manual_stops_a_script_that_hides_its_commands(serve_tokens, redis):
    rules = "~* &* +@all -select +select|2 -flushall -move -copy -swapdb -migrate".split()
    redis.call("ACL", "SETUSER", "app", "on", ">secret", *rules)
    first, second = serve_tokens(redis.url, f"redis://app:secret@{redis.address}/2")
    first.call("SET", "k", "first")
    for words in (["SELECT", 0], ["FLUSHALL"]):
        error_of(second.post("/", ["EVAL", "return redis.call(unpack(ARGV))", 0, *words]), 400)
    assert second.call("FLUSHALL") == "OK"
    assert first.call("GET", "k") == "first"


@pytest.mark.skipif(server_version("valkey") < (9,), reason="other clusters have one database")
def test_flushall_on_a_cluster_covers_the_own_database(serve_tokens, cleanup, tmp_path):
    cluster = cleanup.enter_context(RedisCluster(tmp_path, ["--cluster-databases", 4])).start(2)
    first, second = serve_tokens(*(f"{each.url}/{n}" for n, each in enumerate(cluster.masters)))
    for key in map(cluster.key_on, cluster.masters):
        first.call("SET", key, "v")
        second.call("SET", key, "v")
    assert second.call("FLUSHALL") == "OK"
    assert (first.call("DBSIZE"), second.call("DBSIZE")) == (2, 0)


def test_cache_sees_what_a_token_with_another_url_does(serve_tokens, redis):
    options = ["--cache", "*", "--allow", "swapdb"]
    first, second = serve_tokens(redis.url, f"redis://localhost:{redis.port}", *options)

    def is_cached():
        before = redis.statistic("keyspace_hits")
        return first.call("GET", "k") == "v" and redis.statistic("keyspace_hits") == before

    for command in (["MOVE", "k", 1], ["FLUSHALL"], ["SWAPDB", 0, 1]):
        first.call("SET", "k", "v")
        wait_until(is_cached, "the key to be cached")
        second.call(*command)
        assert first.call("GET", "k") is None
