"""Each kind of link meets a Redis that sends garbage, too much, too little or odd shapes."""

import pytest

from support import wait_until
from support.gateway import GatewayClient, error_of, json_of, result_of, subscribed
from support.unruly_redis import UnrulyRedis

BUSY = b"BUSY Redis is busy running a script.\r\n"

# After these the link cannot be trusted. Each has whether Redis then hangs up.
BROKEN = [
    (b"HTTP/1.1 400 Bad Request\r\n\r\n", False),
    (b"$5\r\ntoo long\r\n", False),
    (b"*99999999999999999999\r\n", False),
    (b"%1\r\n+a\r\n+b\r\n", False),
    (b"$9\r\nhalf", True),
    (b"*2\r\n:1\r\n", True),
    (b"$9000000000000000000\r\nhalf", True),
]
ODD = [
    b"+\r\n",
    b"-\r\n",
    b":-1\r\n",
    b"$-1\r\n",
    b"$0\r\n\r\n",
    b"*-1\r\n",
    b"*0\r\n",
    b"*2\r\n*0\r\n*1\r\n*-1\r\n",
    b"*1\r\n*3\r\n:-5\r\n:99999\r\n:7\r\n",
    b"*1\r\n" * 300 + b":1\r\n",
]
ODD_MESSAGES = [
    b"*1\r\n$7\r\nmessage\r\n",
    b"*2\r\n$8\r\npmessage\r\n*0\r\n",
    b"*3\r\n$7\r\nmessage\r\n$-1\r\n*1\r\n*1\r\n:1\r\n",
    b"*3\r\n$7\r\nmessage\r\n$8\r\nstranger\r\n$1\r\nx\r\n",
]


@pytest.fixture
def unruly(cleanup, redis):
    proxy = UnrulyRedis(redis)
    cleanup.callback(proxy.close)
    return proxy


@pytest.fixture
def start(start_gateway, unruly):
    """Also demands that the worker lives to the end of the test."""
    started = []

    def start(*options):
        gateway = start_gateway(unruly.url, *options)
        started.append((gateway, gateway.wait_for_workers(1)))
        return gateway

    yield start
    assert all(gateway.workers == workers for gateway, workers in started)


def assert_in_step(gateway):
    for text in "one", "two":
        assert GatewayClient(gateway).call("ECHO", text) == text


@pytest.mark.parametrize("target", ["/get/{}", "/blpop/{}/0", "/subscribe/{}"])
def test_broken_reply_is_a_503_and_the_next_request_has_a_new_link(start, unruly, target):
    gateway = start()
    client = GatewayClient(gateway)
    for number, (reply, hang_up) in enumerate(BROKEN):
        bait = f"bait{number}"  # or the last round's UNSUBSCRIBE could take it
        unruly.misanswer(bait, reply, hang_up)
        error_of(client.get(target.format(bait)), 503)
        assert unruly.has_lied
        assert_in_step(gateway)
    client.call("RPUSH", "list", "a")
    assert client.call("BLPOP", "list", 0) == ["list", "a"]
    subscribed(gateway, "c")


@pytest.mark.parametrize("target", ["/get/bait", "/blpop/bait/0.1", "/subscribe/bait"])
def test_half_a_reply_and_then_silence_is_a_504(start, unruly, target):
    client = GatewayClient(start("--redis-timeout", "1s"))
    wait_until(lambda: client.get("/ping").status == 200, "a link")
    unruly.misanswer("bait", b"$1000000\r\nhalf")
    error_of(client.get(target), 504)


@pytest.mark.parametrize("command", [["LPOP", "bait"], ["BLPOP", "bait", 0]])
def test_reply_that_nobody_asked_for_goes_to_nobody(start, unruly, redis, command):
    gateway = start()
    client = GatewayClient(gateway)
    unruly.misanswer("bait", b"+asked\r\n+unasked\r\n")
    assert client.call(*command) == "asked"
    gateway.wait_for_log("nobody asked")
    assert_in_step(gateway)
    redis.call("RPUSH", "list", "a")
    assert client.call("BLPOP", "list", 0) == ["list", "a"]


def test_stream_survives_odd_messages_and_hears_of_a_broken_link(start, unruly, redis):
    gateway = start()
    stream, client = subscribed(gateway, "c"), GatewayClient(gateway)
    unruly.misanswer("bait", b"".join(ODD_MESSAGES) + b"-ERR no\r\n")
    error_of(client.get("/subscribe/bait"), 400)
    redis.call("PUBLISH", "c", "x")
    assert stream.next() == "message,c,x"

    unruly.misanswer("lure", b"-ERR no\r\n+unasked\r\n")
    error_of(client.get("/subscribe/lure"), 400)
    assert stream.next().startswith("error,c,")
    redis.call("PUBLISH", "c", "y")
    assert stream.next() == "message,c,y"


@pytest.mark.parametrize(
    "word, command",
    [
        ("bait", "GET bait"),
        ("bait", "MGET hot:a hot:b bait"),
        ("PTTL", "MGET hot:a cold"),
        ("bait", "SCRIPT LOAD bait"),
        ("bait", "BLPOP bait 0"),
        ("ID", "BLPOP list 0.01"),
        ("XREVRANGE", "XREAD BLOCK 10 STREAMS stream $"),
        ("PUBLISH", "WAIT 0 0"),
    ],
)
def test_odd_shape_is_answered_in_json(start, unruly, redis, word, command):
    gateway = start("--cache", "hot:")
    client = GatewayClient(gateway)
    wait_until(lambda: redis.call("PUBSUB", "CHANNELS"), "the cache's link")
    for reply in ODD:
        unruly.misanswer(word, reply)

        def is_answered_with_the_lie():
            response = client.post("/", command.split())
            assert (response.status, *response.json()) in [(200, "result"), (400, "error")]
            return unruly.has_lied

        wait_until(is_answered_with_the_lie, "the lie")
    assert_in_step(gateway)


def test_reply_to_exec_that_does_not_fit_the_commands_is_a_503(start, unruly):
    client = GatewayClient(start())
    client.call("PING")
    for reply in b"*-1\r\n", b"+OK\r\n", b"*0\r\n", b"*2\r\n:1\r\n:2\r\n":
        unruly.misanswer("MULTI", b"+OK\r\n")
        unruly.misanswer("EXEC", reply)
        assert "EXEC" in error_of(client.post("/multi-exec", [["PING"]]), 503)


@pytest.mark.parametrize("word", ["HELLO", "COMMAND", "TRACKING", "__redis__:invalidate"])
def test_gateway_recovers_from_a_bad_answer_to_its_own_questions(start, unruly, redis, word):
    gateway = start("--cache", "hot:")
    client = GatewayClient(gateway)
    for reply, hang_up in [BROKEN[0], BROKEN[4], (b"-\r\n", False), (ODD[-2], False)]:
        wait_until(lambda: client.get("/ping").status == 200, "a link")
        wait_until(lambda: redis.call("PUBSUB", "CHANNELS"), "the cache's link")
        unruly.misanswer(word, reply, hang_up)
        redis.restart()
        wait_until(lambda: unruly.has_lied, "the lie")
    wait_until(lambda: client.get("/ping").status == 200, "a link")
    client.call("SET", "hot:k", "v")
    assert result_of(client.get("/get/hot:k")) == "v"
    assert_in_step(gateway)


@pytest.mark.parametrize("reply", [ODD[6], ODD[7], ODD[8]])
def test_odd_map_of_slots_gives_errors_and_no_crash(start, unruly, reply):
    unruly.misanswer("SLOTS", reply)
    client = GatewayClient(start())
    for target in "/get/k", "/dbsize", "/scan/0", "/blpop/k/0":
        error_of(client.get(target), 503)


def test_table_of_commands_that_never_fits_in_memory_is_a_503(start, unruly):
    unruly.repeats_lies = True
    unruly.misanswer("COMMAND", b"$20000000\r\n" + bytes(20_000_000) + b"\r\n")
    assert "memory" in error_of(GatewayClient(start("--memory", "16M")).get("/ping"), 503)


def test_busy_script_does_not_end_a_stream(start, unruly, redis):
    stream = subscribed(start(), "c")
    unruly.misanswer("SUBSCRIBE", b"-" + BUSY)
    redis.restart()
    assert "may have been missed" in stream.next()
    assert unruly.has_lied
    redis.call("PUBLISH", "c", "x")
    assert stream.next() == "message,c,x"


def test_busy_script_is_not_taken_for_a_ban_on_transactions(start, unruly):
    unruly.misanswer("MULTI", b"+OK\r\n")
    unruly.misanswer("EXEC", b"-EXECABORT Transaction discarded because of: " + BUSY)
    client = GatewayClient(start())
    assert json_of(client.post("/multi-exec", [["INCR", "n"]])) == [{"result": 1}]
