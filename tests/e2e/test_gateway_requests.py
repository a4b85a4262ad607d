"""The forms in which one command reaches the gateway, and the bytes that Redis then sees."""

from urllib.parse import quote

import pytest

from support.gateway import TOKEN, GatewayClient, error_of, json_of, result_of

ALL_BYTES = bytes(range(256))


def test_json_array_is_a_command(client, redis):
    assert result_of(client.post("/", ["SET", "k", "v", "EX", 900])) == "OK"
    assert redis.call("GET", "k") == b"v"
    assert 0 < redis.call("TTL", "k") <= 900


def test_path_is_a_command(client, redis):
    assert result_of(client.get("/set/k/v/EX/900")) == "OK"
    assert redis.call("GET", "k") == b"v"
    assert 0 < redis.call("TTL", "k") <= 900


def test_command_names_match_in_any_case(client):
    for name in ("ping", "PING", "pInG"):
        assert client.call(name) == "PONG"
        assert result_of(client.get(f"/{name}")) == "PONG"


@pytest.mark.parametrize(
    "segment, argument",
    [
        ("+4412", b"+4412"),
        ("a%2Fb", b"a/b"),
        ("a%2fb", b"a/b"),
        ("a%20b%3Fc%23d", b"a b?c#d"),
        ("%2541", b"%41"),
        ("a%00b", b"a\0b"),
        ("a%0D%0APING%0D%0A", b"a\r\nPING\r\n"),
        ("caf%C3%A9", "café".encode()),
        ("..", b".."),
        pytest.param(quote(ALL_BYTES, safe=""), ALL_BYTES, id="all bytes"),
    ],
)
def test_path_is_split_first_and_decoded_after(client, redis, segment, argument):
    assert result_of(client.get(f"/rpush/list/{segment}/last")) == 2
    assert redis.call("LRANGE", "list", 0, -1) == [argument, b"last"]


def test_empty_segment_is_an_empty_argument(client, redis):
    assert result_of(client.get("/rpush/list//last")) == 2
    assert redis.call("LRANGE", "list", 0, -1) == [b"", b"last"]


def test_broken_percent_escape_is_refused(client, redis):
    for target in ("/set/k/%", "/set/k/%4", "/set/k/%zz", "/set/k/v?EX=%"):
        error_of(client.get(target), 400)
    assert redis.call("DBSIZE") == 0


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_body_comes_after_the_path_and_before_the_query(client, redis, method):
    response = client.request(method, f"/rpush/list/a?b=c&_token={TOKEN}&d&%26=%3D", ALL_BYTES)
    assert result_of(response) == 7
    assert redis.call("LRANGE", "list", 0, -1) == [b"a", ALL_BYTES, b"b", b"c", b"d", b"&", b"="]


def test_query_gives_options_with_and_without_values(client, redis):
    assert result_of(client.post("/set/k?EX=900&NX", b"first")) == "OK"
    assert result_of(client.post("/set/k?EX=900&NX", b"second")) is None
    assert redis.call("GET", "k") == b"first"
    assert 0 < redis.call("TTL", "k") <= 900


def test_body_after_a_path_is_not_parsed(client, redis):
    assert result_of(client.post("/set/k", b'["GET", "other"]')) == "OK"
    assert redis.call("GET", "k") == b'["GET", "other"]'


def test_empty_body_is_an_argument_only_if_the_command_lacks_one(client, redis):
    assert result_of(client.post("/set/empty", b"")) == "OK"
    assert result_of(client.post("/set/expiring?EX=900", b"")) == "OK"
    assert result_of(client.post("/set/k/v", b"")) == "OK"
    assert result_of(client.post("/get/k", b"")) == "v"
    assert result_of(client.post("/ping", b"")) == "PONG"
    assert redis.call("MGET", "empty", "expiring") == [b"", b""]
    assert redis.call("TTL", "expiring") > 0


def test_get_without_a_value_does_not_store_an_empty_one(client, redis):
    redis.call("SET", "k", "precious")
    assert "wrong number of arguments" in error_of(client.get("/set/k"), 400)
    assert redis.call("GET", "k") == b"precious"


def test_exact_bytes_are_stored_and_read_back(client, redis):
    client.call("SET", "nul", "a\0b")
    result_of(client.post("/set/all", ALL_BYTES))
    result_of(client.get("/set/phone/+4412"))
    result_of(client.get("/set/a%2Fb/slash"))
    client.call("SET", "empty", "")
    stored = {"nul": b"a\0b", "all": ALL_BYTES, "phone": b"+4412", "a/b": b"slash", "empty": b""}

    raw = {"Upstash-Response-Format": "resp2"}
    bulks = [b"$%d\r\n%s\r\n" % (len(value), value) for value in stored.values()]
    assert redis.call("MGET", *stored) == list(stored.values())
    assert [client.get(f"/get/{quote(key, safe='')}", raw).body for key in stored] == bulks
    assert client.post("/", ["MGET", *stored], raw).body == b"*5\r\n" + b"".join(bulks)
    assert client.call("MGET", "nul", "phone", "a/b", "empty") == ["a\0b", "+4412", "slash", ""]


@pytest.mark.parametrize(
    "text, argument",
    [
        (rb'"\"\\\/\b\f\n\r\t"', b'"\\/\b\f\n\r\t'),
        (rb'"a\u0000b"', b"a\0b"),
        (rb'"\u00e9\u20AC\ud83d\ude00"', "é€😀".encode()),
        ('"é€😀"'.encode(), "é€😀".encode()),
        (rb'"a\ud83db"', "a\ufffdb".encode()),
        (rb'"\ude00\ud83d"', "\ufffd\ufffd".encode()),
        (rb'"\ud83d\u0041"', "\ufffdA".encode()),
        (b'""', b""),
        (b"true", b"true"),
        (b"false", b"false"),
    ],
)
def test_json_value_becomes_its_bytes(client, redis, text, argument):
    assert result_of(client.post("/", b'["SET","k",%s]' % text)) == "OK"
    assert redis.call("GET", "k") == argument


def test_number_is_its_text_exactly_as_written(client, redis):
    numbers = b"0 -0 1.0 1.50 1e3 1E+400 -2.5e-7 9223372036854775807 123456789012345678901".split()
    result_of(client.post("/", b'["RPUSH","list",%s]' % b",".join(numbers)))
    assert redis.call("LRANGE", "list", 0, -1) == numbers


def test_byte_order_mark_and_white_space_are_skipped(client):
    assert result_of(client.post("/", b'\xef\xbb\xbf \t[\r\n"ECHO" , "hi"\n]\n')) == "hi"


@pytest.mark.parametrize("value", [None, ["v"], {"a": "v"}], ids=repr)
def test_argument_that_is_not_a_scalar_is_refused_by_position(client, redis, value):
    command = ["RPUSH", "list", "a", "b", "c", "d", "e"]
    assert "7" in error_of(client.post("/", [*command, value]), 400)
    assert "8" in error_of(client.post("/", [*command, "f", value, "g"]), 400)
    assert redis.call("DBSIZE") == 0


NOT_JSON = [
    b"SET k v",
    b'["SET","k","v"',
    b'["SET","k","v',
    b'["SET","k","v",]',
    b'["SET","k" "v"]',
    b'["SET","k","v"]]',
    b'["SET","k","v"] ["PING"]',
    b'["SET","k","v"]\0',
    b"['SET','k','v']",
    b'["SET","k","line\nbreak"]',
    rb'["SET","k","\x41"]',
    rb'["SET","k","\u12"]',
    *(b'["SET","k",%s]' % word for word in b"01 +1 1. .5 1e - NaN tru True".split()),
    b"[" * 100_000,
]
NOT_UTF8 = [b"\xff", b"caf\xe9", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82"]


def test_body_that_is_not_json_runs_nothing(client, redis):
    for body in NOT_JSON:
        error_of(client.post("/", body), 400)
    assert redis.call("DBSIZE") == 0


def test_body_that_is_not_utf8_runs_nothing(client, redis):
    for text in NOT_UTF8:
        assert "UTF-8" in error_of(client.post("/", b'["SET","k","%s"]' % text), 400)
    assert redis.call("DBSIZE") == 0


def test_json_that_is_not_a_command_is_refused(client):
    for body in (b"", b" ", b"[]", b"{}", b'"PING"', b"null", b"1", b'[""]', b'[["PING"]]'):
        error_of(client.post("/", body), 400)
    error_of(client.get("/"), 400)
    assert client.call("PING") == "PONG"


def test_content_type_and_unknown_upstash_headers_are_ignored(client):
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Upstash-Telemetry-Sdk": "x"}
    assert result_of(client.post("/", ["ECHO", "a=b&c+d"], headers)) == "a=b&c+d"


def test_head_gets_the_headers_of_get_and_no_body(client):
    head, get = client.request("HEAD", "/echo/hi"), client.get("/echo/hi")
    assert head.status == 200
    assert int(head.headers["content-length"]) == len(get.body)
    assert result_of(get) == "hi"


def test_other_methods_are_not_allowed(client, redis):
    for method in ("DELETE", "PATCH", "OPTIONS", "TRACE"):
        response = client.request(method, "/set/k/v")
        error_of(response, 405)
        assert set(response.headers["allow"].split(", ")) == {"GET", "HEAD", "POST", "PUT"}
    assert redis.call("DBSIZE") == 0


def test_chunked_body_is_put_together(client):
    head = client.format("POST", "/", None, {"Transfer-Encoding": "chunked"})
    (response,) = client.together(head + b'4\r\n["EC\r\n9\r\nHO","hi"]\r\n0\r\n\r\n')
    assert result_of(response) == "hi"


def test_client_that_expects_100_is_told_to_continue(client):
    client.connection.send(
        client.format("POST", "/echo", None, {"Expect": "100-continue", "Content-Length": "2"})
    )
    assert client.connection.response().status == 100
    (response,) = client.together(b"hi")
    assert result_of(response) == "hi"


def test_requests_in_one_write_are_answered_in_order(client):
    """The gateway knows the answer to every second one before Redis has answered the first."""
    targets = ["/incr/n", "/select/1", "/incr/n", "/nonsense", "/incr/n", "/subscribe"] * 100
    responses = client.together(*(client.format("GET", target) for target in targets))
    assert [response.status for response in responses] == [200, 403, 200, 400, 200, 400] * 100
    assert [result_of(response) for response in responses[::2]] == list(range(1, 301))


def test_large_value_goes_there_and_back(client, redis):
    value = "0123456789abcde\n" * 512 * 1024
    assert client.call("SET", "k", value) == "OK"
    assert redis.call("STRLEN", "k") == len(value)
    assert client.call("GET", "k") == value


def test_body_over_the_limit_gets_413(start_gateway, redis):
    client = GatewayClient(start_gateway(redis.url, "--max-body", "1k"))
    assert result_of(client.post("/set/k", b"x" * 1024)) == "OK"
    error_of(client.post("/set/k", b"y" * 1025), 413)
    assert redis.call("GET", "k") == b"x" * 1024


def test_overlong_target_gets_414(client):
    error_of(client.get("/get/" + "k" * 100_000), 414)


def test_overlong_headers_get_431(client):
    error_of(client.get("/ping", {"Padding": "x" * 100_000}), 431)


def test_malformed_http_gets_a_json_error(client):
    (response,) = client.together(b"*1\r\n$4\r\nPING\r\n\r\n")
    error_of(response, 400)


def test_endpoints_are_in_any_case_and_only_whole_names_are_endpoints(client):
    for target in ("/PIPELINE", "/Pipeline/", "/Multi-Exec", "/multi-exec/"):
        assert json_of(client.post(target, [["ECHO", "a"]])) == [{"result": "a"}]
    for target in ("/SUBSCRIBE/a/long/name/of/a/channel", "/PSubscribe?channel=a"):
        assert client.request("HEAD", target).headers["content-type"] == "text/event-stream"
    for target in ("/pipelines", "/pipeline/a", "/multi-exec/a-long-way-on", "/subscribers"):
        assert "unknown command" in error_of(client.get(target), 400)
    assert result_of(client.get("/echo/..")) == ".."
