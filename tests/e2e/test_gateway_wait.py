"""What WAIT and WAITAOF promise, and how tokens share the links of blocking commands."""

import select

import pytest

from support import wait_until
from support.gateway import TOKEN, GatewayClient, error_of, json_of, result_of, to_json
from support.redis import server_version

needs_waitaof = pytest.mark.skipif(server_version() < (7, 2), reason="WAITAOF came with Redis 7.2")


@needs_waitaof
@pytest.mark.parametrize("fsync, synced", [("no", 0), ("always", 1)])
def test_waitaof_confirms_only_what_is_on_disk(start_gateway, start_redis, fsync, synced):
    redis = start_redis("--appendonly", "yes", "--appendfsync", fsync)
    client = GatewayClient(start_gateway(redis.url))
    wait = ["WAITAOF", 1, 0, 0 if synced else 100]
    outcomes = json_of(client.post("/pipeline", [["SET", "k", 1], wait]))
    assert outcomes == [{"result": "OK"}, {"result": [synced, 0]}]
    redis.call("SET", "k", 2)
    assert client.call(*wait) == [synced, 0]
    assert redis.call("KEYS", "*") == [b"k"]


@needs_waitaof
def test_waitaof_fails_if_its_link_may_not_write(start_gateway, start_redis):
    redis = start_redis("--appendonly", "yes", "--appendfsync", "no")
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "+@all", "~app:*", "&*")
    client = GatewayClient(start_gateway(f"redis://app:secret@{redis.address}"))
    client.call("SET", "app:k", 1)
    assert "NOPERM" in error_of(client.get("/waitaof/1/0/100"), 400)


def test_wait_is_refused_in_a_transaction_where_it_would_promise_nothing(client, redis):
    response = client.post("/multi-exec", [["SET", "k", 1], ["WAIT", 0, 0]])
    assert "WAIT" in error_of(response, 400)
    assert redis.call("DBSIZE") == 0


def test_no_token_can_take_all_the_links_for_blocking(start_gateway, redis):
    gateway = start_gateway(redis.url, "--max-blocking", 4, "--read-only-token", "reader")
    targets = {"reader": "/xread/BLOCK/0/STREAMS/stream/$", TOKEN: "/blpop/list/0"}

    def block(token):
        client, before = GatewayClient(gateway, token), redis.statistic("blocked_clients")
        client.connection.send(client.format("GET", targets[token]))
        wait_until(lambda: redis.statistic("blocked_clients") > before, "the command to block")
        return client

    def assert_refused(token):
        assert "--max-blocking" in error_of(GatewayClient(gateway, token).get(targets[token]), 503)

    for _ in range(4):
        block("reader")
    for _ in range(2):  # the second time, the full token's links lie idle
        assert_refused("reader")
        writers = [block(TOKEN), block(TOKEN)]
        assert_refused(TOKEN)
        redis.call("RPUSH", "list", "a", "a")
        assert [result_of(each.connection.response()) for each in writers] == [["list", "a"]] * 2


def block_with_a_megabyte_until_refused(gateway, redis, token):
    """Returns how many requests block."""
    commands = [["XREAD", "BLOCK", 0, "STREAMS", "stream", "$"], ["ECHO", "x" * 1_000_000]]
    for count in range(64):
        client = GatewayClient(gateway, token)
        client.connection.send(client.format("POST", "/pipeline", to_json(commands)))

        def is_answered():
            return select.select([client.connection.socket], [], [], 0)[0]

        wait_until(lambda: is_answered() or redis.statistic("blocked_clients") > count, "its turn")
        if is_answered():
            assert "memory" in error_of(client.connection.response(), 503)
            return count
    pytest.fail("more blocks than fits in memory")


def test_no_token_can_fill_the_memory_with_requests_that_block(start_gateway, redis):
    gateway = start_gateway(redis.url, "--memory", "64M", "--read-only-token", "reader")
    assert block_with_a_megabyte_until_refused(gateway, redis, "reader") == 16
    assert GatewayClient(gateway).call("SET", "k", "x" * 2_000_000) == "OK"


def test_a_lone_token_has_all_the_memory(start_gateway, redis):
    gateway = start_gateway(redis.url, "--memory", "64M")
    assert block_with_a_megabyte_until_refused(gateway, redis, TOKEN) > 16
