"""How Redis's replies come back: as JSON, as base64 or as they are."""

from base64 import b64encode
from collections import Counter

import pytest

from support.gateway import BusyClient, error_of, json_of, result_of
from support.redis import server_version

BASE64 = {"Upstash-Encoding": "base64"}
RESP2 = {"Upstash-Response-Format": "resp2"}
ALL_BYTES = bytes(range(256))


def encoded(data):
    return b64encode(data).decode()


def as_json(reply):
    """What the gateway should make of a reply that RedisClient has read."""
    if isinstance(reply, list):
        return [as_json(item) for item in reply]
    return reply.decode() if isinstance(reply, bytes) else reply


def leaves(reply, depth=0):
    """Counts each value in a reply, with how deep it lies."""
    if not isinstance(reply, list):
        return Counter([(depth, reply)])
    total = Counter()
    for item in reply:
        total.update(leaves(item, depth + 1))
    return total


def test_each_kind_of_reply_has_its_json_type(client):
    assert client.call("SET", "k", "7") == "OK"
    assert client.call("GET", "k") == "7"
    assert client.call("INCR", "k") == 8
    assert client.call("GET", "absent") is None
    assert client.call("LPOP", "absent", 2) is None
    assert client.call("SMEMBERS", "absent") == []
    assert client.call("MGET", "k", "absent") == ["8", None]


@pytest.mark.parametrize("number", [2**63 - 1, -(2**63), 2**53 + 1])
def test_integer_keeps_all_64_bits(client, redis, number):
    redis.call("SET", "n", number)
    assert client.call("INCRBY", "n", 0) == number


def test_any_text_survives_as_json(client, redis):
    text = "".join(map(chr, range(0x300))) + "€\u2028\uffff😀\U0010ffff"
    redis.call("SET", "k", text)
    assert client.call("GET", "k") == text


def test_invalid_utf8_becomes_the_replacement_character(client, redis):
    redis.call("RPUSH", "list", b"a\xffb", b"caf\xe9", b'\xc3"', b"\x80\xc3\xa9")
    expected = ["a\ufffdb", "caf\ufffd", '\ufffd"', "\ufffdé"]
    assert client.call("LRANGE", "list", 0, -1) == expected

    for forbidden in (b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf0\x9f\x98"):
        redis.call("SET", "k", forbidden)
        assert set(client.call("GET", "k")) == {"\ufffd"}


def test_nested_replies_arrive_whole_while_another_client_reads(gateway, client, redis):
    redis.call("XADD", "stream", "1-1", "field", "value")
    table = "return " + "{" * 20 + "'core'" + "}" * 20
    commands = [
        ("SCAN", 0, "MATCH", "stream"),
        ("XRANGE", "stream", "-", "+"),
        ("EVAL", table, 0),
    ]
    with BusyClient(gateway):
        for command in commands:
            assert client.call(*command) == as_json(redis.call(*command))
        # Redis lists commands and subcommands in an order that can change between two calls.
        docs = ("COMMAND", "DOCS") if server_version() >= (7,) else ("COMMAND",)
        assert leaves(client.call(*docs)) == leaves(as_json(redis.call(*docs)))


def test_arrays_nest_to_any_depth(client):
    script = "local t = 'core' for i = 1, 2000 do t = {t, i} end return t"
    expected = b"[" * 2000 + b'"core"' + b"".join(b",%d]" % i for i in range(1, 2001))
    assert client.post("/", ["EVAL", script, 0]).body == b'{"result":%s}' % expected


def test_redis_error_is_a_400_with_its_text(client):
    client.call("SET", "k", "text")
    assert error_of(client.get("/incr/k"), 400) == "ERR value is not an integer or out of range"
    assert error_of(client.get("/lpop/k"), 400).startswith("WRONGTYPE")


def test_error_text_stays_text(client):
    text = 'ODD "quotes" \\ and é'
    assert error_of(client.post("/", ["EVAL", "return {err=ARGV[1]}", 0, text]), 400) == text
    error_of(client.get("/%22%5C%00%FF%0D%0A"), 400)


def test_error_inside_an_array_is_a_string(client):
    command = ["EVAL", "return {1, {err='INNER trouble'}}", 0]
    assert client.call(*command) == [1, "INNER trouble"]
    assert result_of(client.post("/", command, BASE64)) == [1, encoded(b"INNER trouble")]


def test_base64_carries_any_bytes(client, redis):
    values = [b"", b"a", b"ab", b"abc", ALL_BYTES, ALL_BYTES * 4001]
    redis.call("RPUSH", "list", *values)
    assert result_of(client.get("/lrange/list/0/-1", BASE64)) == [encoded(v) for v in values]


def test_base64_spares_only_the_commands_own_ok(client):
    assert result_of(client.get("/set/k/OK", BASE64)) == "OK"
    assert result_of(client.get("/get/k", BASE64)) == encoded(b"OK")
    assert result_of(client.get("/ping", BASE64)) == encoded(b"PONG")
    nested = ["EVAL", "return {{ok='OK'}, {{ok='OK'}}}", 0]
    assert result_of(client.post("/", nested, BASE64)) == [encoded(b"OK"), [encoded(b"OK")]]


def test_base64_leaves_integers_null_and_errors_alone(client):
    assert result_of(client.get("/incr/n", BASE64)) == 1
    assert result_of(client.get("/get/absent", BASE64)) is None
    assert error_of(client.get("/lpop/n", BASE64), 400).startswith("WRONGTYPE")


@pytest.mark.parametrize("target", ["/pipeline", "/multi-exec"])
def test_base64_treats_each_command_of_a_batch_as_its_own(client, target):
    commands = [["SET", "k", "OK"], ["GET", "k"], ["INCR", "k"]]
    assert json_of(client.post(target, commands, BASE64)) == [
        {"result": "OK"},
        {"result": encoded(b"OK")},
        {"error": "ERR value is not an integer or out of range"},
    ]


def test_resp2_is_what_redis_sent(client):
    for target, reply in [
        ("/set/k/%FF", b"+OK\r\n"),
        ("/incr/n", b":1\r\n"),
        ("/mget/k/absent", b"*2\r\n$1\r\n\xff\r\n$-1\r\n"),
    ]:
        response = client.get(target, RESP2)
        assert (response.status, response.body) == (200, reply)
        assert response.headers["content-type"] == "application/octet-stream"


def test_resp2_error_is_a_400(client):
    client.call("SET", "k", "v")
    response = client.get("/lpop/k", RESP2)
    assert response.status == 400
    assert response.body.startswith(b"-WRONGTYPE") and response.body.endswith(b"\r\n")


def test_resp2_pipeline_is_one_reply_for_each_command(client):
    response = client.post("/pipeline", [["INCR", "n"], ["NO\r\n+SUCH"], ["GET", "n"]], RESP2)
    assert response.status == 200
    first, refusal, *rest = response.body.split(b"\r\n")
    assert (first, refusal[:1], rest) == (b":1", b"-", [b"$1", b"1", b""])


def test_transaction_answers_in_json_even_if_resp2_is_asked_for(client):
    assert json_of(client.post("/multi-exec", [["INCR", "n"]], RESP2)) == [{"result": 1}]


def test_json_format_can_be_asked_for(client):
    assert result_of(client.get("/ping", {"Upstash-Response-Format": "json"})) == "PONG"


@pytest.mark.parametrize("headers", [{**RESP2, **BASE64}, {"Upstash-Response-Format": "resp3"}])
def test_format_that_cannot_be_given_runs_nothing(client, redis, headers):
    error_of(client.get("/set/k/v", headers), 400)
    assert redis.call("DBSIZE") == 0


@pytest.mark.parametrize("headers", [BASE64, {"Upstash-Sync-Token": ""}])
def test_sync_token_is_returned_and_changes(client, headers):
    responses = [
        client.get("/incr/n", headers),
        client.post("/", ["INCR", "n"], headers),
        client.post("/pipeline", [["INCR", "n"]], headers),
        client.post("/multi-exec", [["INCR", "n"]], headers),
    ]
    tokens = {response.headers["upstash-sync-token"] for response in responses}
    assert len(tokens) == len(responses) and all(tokens)


def test_sync_token_is_not_sent_unasked(client):
    assert "upstash-sync-token" not in client.get("/incr/n").headers
