"""Several commands in one request: /pipeline and /multi-exec."""

import pytest

from support import wait_until
from support.admin import ADMIN, Admin
from support.gateway import (
    BusyClient,
    GatewayClient,
    error_of,
    json_of,
    result_of,
    to_json,
)

MEBIBYTE = 1024 * 1024
BAD_COMMANDS = [[], ["NONSENSE"], ["SET", "k", None], ["SET", "k", [["deep"]]], "PING", {"a": 1}]

both_kinds = pytest.mark.parametrize("target", ["/pipeline", "/multi-exec"])


def results(values):
    return [{"result": value} for value in values]


@both_kinds
def test_commands_run_in_order_and_each_has_its_outcome(client, target):
    commands = [["SET", "k", "v"], ["INCR", "k"], ["APPEND", "k", "w"], ["MGET", "k", "absent"]]
    assert json_of(client.post(target, commands)) == [
        {"result": "OK"},
        {"error": "ERR value is not an integer or out of range"},
        {"result": 2},
        {"result": ["vw", None]},
    ]


@both_kinds
def test_batch_that_is_not_json_to_its_end_runs_nothing(client, redis, target):
    start = b"[" + b'["INCR","n"],' * 5000
    for end in (b"", b"]", b'["PING"]', b'["PING"]] x', b'["ECHO","\xff"]]', b'[{"a":}]]'):
        error_of(client.post(target, start + end), 400)
    assert client.call("EXISTS", "n") == 0


@both_kinds
def test_batch_that_is_not_an_array_is_refused(client, target):
    for body in (b"", b"{}", b'"PING"', b"null"):
        error_of(client.post(target, body), 400)


@both_kinds
def test_empty_batch_leaves_the_connection_in_step(client, target):
    requests = client.format("POST", target, b"[]"), client.format("GET", "/ping")
    empty, ping = client.together(*requests)
    assert json_of(empty) == []
    assert result_of(ping) == "PONG"


@both_kinds
def test_ten_thousand_commands_are_answered_in_order(gateway, client, target):
    with BusyClient(gateway):
        response = client.post(target, [["INCR", "n"]] * 10_000)
    assert json_of(response) == results(range(1, 10_001))


def test_bad_command_in_a_pipeline_fails_alone(client):
    commands = [["INCR", "n"]]
    for bad in [*BAD_COMMANDS, ["GET"], ["SELECT", 1], ["CONFIG", "GET", "port"]]:
        commands += [bad, ["INCR", "n"]]
    outcomes = json_of(client.post("/pipeline", commands))

    assert len(outcomes) == len(commands)
    assert outcomes[::2] == results(range(1, commands.count(["INCR", "n"]) + 1))
    assert all(list(outcome) == ["error"] and outcome["error"] for outcome in outcomes[1::2])


def test_pipeline_of_nothing_but_bad_commands_is_answered(client):
    outcomes = json_of(client.post("/pipeline", [["NONSENSE"]] * 10_000))
    assert [list(outcome) for outcome in outcomes] == [["error"]] * 10_000


def test_request_behind_a_long_pipeline_runs_after_all_of_it(client):
    long = client.format("POST", "/pipeline", to_json([["INCR", "n"]] * 5000))
    first, between, second = client.together(long, client.format("GET", "/incr/n"), long)
    assert json_of(first) == results(range(1, 5001))
    assert result_of(between) == 5001
    assert json_of(second) == results(range(5002, 10_002))


def test_pipeline_with_more_replies_than_memory_arrives_whole(start_gateway, redis):
    values = [letter * (MEBIBYTE // 4) for letter in "abc"]
    redis.call("RPUSH", "list", *values)
    client = GatewayClient(start_gateway(redis.url, "--memory", "64M"))

    outcomes = json_of(client.post("/pipeline", [["LINDEX", "list", i % 3] for i in range(300)]))
    assert [values.index(outcome.get("result", outcome)) for outcome in outcomes] == [0, 1, 2] * 100


def test_reply_beyond_the_memory_budget_is_that_commands_error_alone(start_gateway, redis):
    redis.call("SETRANGE", "huge", 48 * MEBIBYTE, "x")
    gateway = start_gateway(redis.url, "--memory", "32M")
    client = GatewayClient(gateway)

    with BusyClient(gateway):
        commands = [["INCR", "n"], ["GET", "huge"], ["INCR", "n"]]
        before, huge, after = json_of(client.post("/pipeline", commands))
        assert (before, list(huge), after) == ({"result": 1}, ["error"], {"result": 2})
        error_of(client.get("/get/huge"), 503)
        assert client.call("INCR", "n") == 3


def test_client_that_never_reads_its_pipeline_holds_up_nobody(start_gateway, redis):
    redis.call("SET", "k", "x" * MEBIBYTE)
    gateway = start_gateway(redis.url, *ADMIN, "--memory", "64M")
    admin, client = Admin(gateway), GatewayClient(gateway)

    def used():
        return admin.status()["workers"][0]["pool"]["used_bytes"]

    commands = [*[["GET", "k"]] * 500, ["INCR", "finished"]]
    with BusyClient(gateway):
        client.connection.send(client.format("POST", "/pipeline", to_json(commands)))
        wait_until(lambda: used() > MEBIBYTE, "replies to pile up")
    assert used() < 16 * MEBIBYTE and not redis.call("EXISTS", "finished")

    client.connection.close()
    wait_until(lambda: redis.call("EXISTS", "finished"), "the pipeline to run on")
    wait_until(lambda: used() < MEBIBYTE, "the memory to return")


def test_small_replies_do_not_let_in_more_large_ones_than_fit(start_gateway, redis):
    redis.call("SET", "k", "x" * MEBIBYTE)
    gateway = start_gateway(redis.url, "--memory", "64M")
    slow, other = GatewayClient(gateway), GatewayClient(gateway)
    commands = [["PING"]] * 32 + [["GET", "k"]] * 100
    slow.connection.send(slow.format("POST", "/pipeline", to_json(commands)))
    wait_until(lambda: b"cmdstat_get" in redis.call("INFO", "commandstats"), "the first GET")
    assert len(other.call("GET", "k")) == MEBIBYTE
    assert all("result" in outcome for outcome in json_of(slow.connection.response()))


def test_transaction_has_nothing_of_a_busy_client_in_between(gateway, client):
    with BusyClient(gateway):
        for size in [2] * 200 + [5000]:
            outcomes = json_of(client.post("/multi-exec", [["INCR", "busy"]] * size))
            first = outcomes[0]["result"]
            assert outcomes == results(range(first, first + size))


def test_bad_command_in_a_transaction_runs_nothing(gateway, client, redis):
    with BusyClient(gateway):
        for bad in BAD_COMMANDS:
            error_of(client.post("/multi-exec", [["INCR", "n"], bad, ["INCR", "n"]]), 400)
    assert redis.call("EXISTS", "n") == 0


def test_discarded_transaction_names_the_cause(client, redis):
    response = client.post("/multi-exec", [["INCR", "n"], ["GET"], ["INCR", "n"]])
    assert "wrong number of arguments" in error_of(response, 400)
    assert client.call("INCR", "n") == 1


def test_transaction_that_redis_discards_names_the_cause(client, redis):
    redis.call("CONFIG", "SET", "maxmemory", 1)
    assert "OOM" in error_of(client.post("/multi-exec", [["PING"], ["SET", "k", "v"]]), 400)
    assert client.call("GET", "k") is None


def test_blocking_commands_work_in_a_transaction_where_they_do_not_block(client):
    commands = [["RPUSH", "list", "a"], ["BLPOP", "list", 0], ["BLPOP", "list", 0]]
    assert json_of(client.post("/multi-exec", commands)) == results([1, ["list", "a"], None])
