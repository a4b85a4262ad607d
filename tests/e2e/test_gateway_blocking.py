"""Commands that block, each on a link of its own."""

import signal

import pytest

from support import wait_until
from support.gateway import GatewayClient, error_of, json_of, result_of, to_json
from support.redis import is_supported

ENTRY = [["stream", [["5-5", ["field", "value"]]]]]
PUSH, ADD, APPEND = "RPUSH list a", "ZADD set 1 a", "XADD stream 5-5 field value"


def wait_for_blocked(redis, count):
    wait_until(lambda: redis.statistic("blocked_clients") == count, f"{count} blocked clients")


def begin(client, redis, body, target="/"):
    """Sends a request, and waits until it blocks."""
    before = redis.statistic("blocked_clients")
    client.connection.send(client.format("POST", target, to_json(body)))
    wait_for_blocked(redis, before + 1)


def test_each_blocks_until_there_is_data_and_delays_nobody(gateway, client, redis):
    other = GatewayClient(gateway)
    for command, write, result in [
        ("BLPOP list 0", PUSH, ["list", "a"]),
        ("BRPOP absent list 600.5", PUSH, ["list", "a"]),
        ("BRPOPLPUSH list other 0", PUSH, "a"),
        ("BLMOVE list other LEFT LEFT 0", PUSH, "a"),
        ("BLMPOP 0 1 list LEFT", PUSH, ["list", ["a"]]),
        ("BZPOPMIN set 0", ADD, ["set", "a", "1"]),
        ("BZPOPMAX set 0", ADD, ["set", "a", "1"]),
        ("BZMPOP 0 1 set MIN", ADD, ["set", [["a", "1"]]]),
        ("XREAD COUNT 1 block 0 STREAMS old stream absent $ $ 0", APPEND, ENTRY),
        ("XREADGROUP GROUP streams reader BLOCK 0 STREAMS stream >", APPEND, ENTRY),
        ("XREAD BLOCK\0x 0 STREAMS\0 stream $", APPEND, ENTRY),
        ("XREADGROUP GROUP\0 streams reader BLOCK 0 STREAMS stream >", APPEND, ENTRY),
    ]:
        if not is_supported(command):
            continue
        redis.call("FLUSHALL")
        redis.call("XADD", "old", "9-9", "field", "value")
        redis.call("XGROUP", "CREATE", "stream", "streams", 0, "MKSTREAM")
        begin(client, redis, command.split())
        other.call(*write.split())
        assert result_of(client.connection.response()) == result


def test_responses_keep_their_order_and_another_client_is_served_at_once(gateway, client, redis):
    requests = client.format("GET", "/blpop/list/1"), client.format("GET", "/echo/after")
    assert [result_of(response) for response in client.together(*requests)] == [None, "after"]

    waiting = [GatewayClient(gateway) for _ in range(4)]
    for waiter in waiting:
        begin(waiter, redis, ["BLPOP", "list", 0])
    assert client.call("PING") == "PONG"
    client.call("RPUSH", "list", 0, 1, 2, 3)
    assert [result_of(waiter.connection.response())[1] for waiter in waiting] == list("0123")


def test_it_runs_in_its_place_among_the_commands_of_its_connection(client, redis):
    commands = [["RPUSH", "list", "a"], ["BLPOP", "list", 0], ["BLPOP", "list", 0], ["INCR", "n"]]
    begin(client, redis, commands, "/pipeline")
    client.connection.send(client.format("GET", "/incr/n"))
    assert redis.call("EXISTS", "n") == 0
    redis.call("RPUSH", "list", "b")
    outcomes = json_of(client.connection.response())
    assert [outcome["result"] for outcome in outcomes] == [1, ["list", "a"], ["list", "b"], 1]
    assert result_of(client.connection.response()) == 2


def test_its_own_timeout_comes_on_top_of_the_gateways(start_gateway, redis):
    client = GatewayClient(start_gateway(redis.url, "--redis-timeout", "1s"))
    assert client.call("BLPOP", "list", 1.5) is None
    begin(client, redis, ["BLPOP", "list", 1.5])
    redis.freeze()
    error_of(client.connection.response(), 504)
    error_of(client.get("/blpop/list/0"), 504)


@pytest.mark.parametrize("behind", [b"", b"GET /ping HTTP/1.1\r\nHost: a\r\n\r\n"])
def test_it_does_not_outlive_its_client(client, redis, behind):
    begin(client, redis, [["BLPOP", "list", 0], ["INCR", "n"]], "/pipeline")
    client.connection.send(behind)
    client.connection.close()
    wait_for_blocked(redis, 0)
    redis.call("RPUSH", "list", "kept")
    assert (redis.call("LLEN", "list"), redis.call("EXISTS", "n")) == (1, 0)


def test_links_are_bounded_and_used_again(start_gateway, redis):
    gateway = start_gateway(redis.url, "--max-blocking", 2)
    first, second, third = (GatewayClient(gateway) for _ in range(3))
    for _ in range(3):
        begin(first, redis, ["BLPOP", "list", 0])
        begin(second, redis, ["BLPOP", "list", 0])
        assert "--max-blocking" in error_of(third.get("/blpop/list/0"), 503)
        third.call("RPUSH", "list", "a", "b")
        assert result_of(first.connection.response()) and result_of(second.connection.response())
    assert redis.statistic("connected_clients") == 4  # with the shared link, and the one that asks


def test_errors_are_redis_own(client):
    client.call("SET", "text", "v")
    assert "WRONGTYPE" in error_of(client.get("/blpop/text/0"), 400)
    assert "WRONGTYPE" in error_of(client.get("/xread/BLOCK/0/STREAMS/text/$"), 400)
    assert "timeout" in error_of(client.get("/blpop/list/soon"), 400)
    assert "negative" in error_of(client.get("/blpop/list/-1"), 400)
    error_of(client.get("/blpop"), 400)
    error_of(client.get("/xread/BLOCK/0/STREAMS/a/b/$"), 400)


def test_lost_link_is_a_503_and_the_next_command_gets_a_new_one(client, redis):
    begin(client, redis, ["BLPOP", "list", 0])
    redis.restart()
    error_of(client.connection.response(), 503)
    redis.call("RPUSH", "list", "a")
    assert client.call("BLPOP", "list", 0) == ["list", "a"]


def test_xread_without_block_takes_the_shared_link(client, redis):
    client.call("XADD", "block", "1-1", "field", "value")
    client.call("XGROUP", "CREATE", "block", "block", 0)
    entries = [["block", [["1-1", ["field", "value"]]]]]
    assert client.call("XREAD", "COUNT", 1, "STREAMS", "block", 0) == entries
    assert client.call("XREADGROUP", "GROUP", "block", "block", "STREAMS", "block", ">") == entries
    assert redis.statistic("connected_clients") == 2


def test_wait_counts_only_replicas_that_have_the_clients_writes(client, redis, start_redis):
    redis.call("CONFIG", "SET", "repl-diskless-sync-delay", 0)
    replica = start_redis("--replicaof", "127.0.0.1", redis.port)
    client.call("SET", "k", 1)
    assert client.call("WAIT", 1, 0) == 1
    replica.freeze()
    client.call("SET", "k", 2)
    assert client.call("WAIT", 1, 100) == 0


def test_stopping_lets_it_finish_and_then_ends_it_like_a_timeout(start_gateway, redis):
    gateway = start_gateway(redis.url, "--drain-timeout", "9s")
    lucky, unlucky, idle = (GatewayClient(gateway) for _ in range(3))
    idle.call("PING")
    begin(lucky, redis, ["BLPOP", "list", 0])
    begin(unlucky, redis, ["BLPOP", "other", 0])

    gateway.signal(signal.SIGTERM)
    assert idle.connection.at_end()
    redis.call("RPUSH", "list", "a")
    assert result_of(lucky.connection.response()) == ["list", "a"]
    assert result_of(unlucky.connection.response()) is None
    for client in (lucky, unlucky, idle):
        client.connection.close()
    assert gateway.wait() == 0


def test_stopping_gives_a_whole_pipeline_one_grace(start_gateway, redis):
    gateway = start_gateway(redis.url, "--drain-timeout", "6s")
    client = GatewayClient(gateway)
    begin(client, redis, [["BLPOP", "list", 0]] * 4, "/pipeline")
    gateway.signal(signal.SIGTERM)
    assert json_of(client.connection.response()) == [{"result": None}] * 4
    client.connection.close()
    assert gateway.wait() == 0


def test_reload_answers_it_although_redis_is_frozen(start_gateway, redis):
    gateway = start_gateway(redis.url, "--drain-timeout", "5s")
    client = GatewayClient(gateway)
    begin(client, redis, ["BLPOP", "list", 0])
    redis.freeze()
    gateway.reload()
    assert "no longer blocks" in error_of(client.connection.response(), 503)


@pytest.mark.parametrize("rule, number", [("-@admin", signal.SIGHUP), ("-client", signal.SIGTERM)])
def test_what_redis_will_not_unblock_is_still_answered(start_gateway, redis, rule, number):
    """The SDK would send the INCR again if the connection were dropped."""
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", rule)
    gateway = start_gateway(f"redis://app:secret@{redis.address}", "--drain-timeout", "4s")
    client = GatewayClient(gateway)
    begin(client, redis, [["INCR", "n"], ["BLPOP", "list", 0]], "/pipeline")
    gateway.signal(number)
    first, second = json_of(client.connection.response())
    assert first == {"result": 1} and "no longer blocks" in second["error"]
    client.connection.close()
    if number == signal.SIGTERM:
        assert gateway.wait() == 0
