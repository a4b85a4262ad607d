"""Both sides of the limits in docs/limits.md, on servers that have little memory to hide behind."""

import resource
from types import SimpleNamespace

import pytest

from support.gateway import (
    TOKEN,
    EventStream,
    GatewayClient,
    error_of,
    json_of,
    result_of,
    subscribed,
)
from support.processes import limited
from support.tls import HttpsConnection, make_identity, trusting

# AddressSanitizer needs terabytes of addresses.
pytestmark = pytest.mark.plain

KIB, MIB = 1 << 10, 1 << 20
MAX_ELEMENTS = 1 << 20
CHUNKED = b"POST /echo HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer %b\r\n" % TOKEN.encode()
CHUNKED += b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
def start(serve, redis):
    """The pool is shared memory, so the cap on data holds all that is outside its budget."""

    def start(*arguments):
        options = ["--redis", redis.url, "--token", TOKEN, "--workers", 1, "--memory", "64M"]
        cap = limited(resource.RLIMIT_DATA, 48 * MIB)
        return serve("fyke", "serve", *options, *arguments, preexec_fn=cap)

    return start


@pytest.fixture
def gateway(start):
    server = start()
    workers = server.wait_for_workers(1)
    yield server
    assert GatewayClient(server).call("PING") == "PONG"
    assert server.workers == workers


def answer_to(server, request):
    connection = server.http()
    connection.send(request)
    return connection.response()


@pytest.mark.parametrize(
    "start_of_it, filler, size, status, cause",
    [
        (b"", b"G", 33, 400, "method"),
        (b"", b"\r\n", 5, 400, "method"),
        (b"GET /", b"t", 32 * KIB, 414, "target is too long"),
        (b"GET / HTTP/1.1\r\nName: ", b"v", 32 * KIB, 431, "headers are too large"),
        (b"GET / HTTP/1.1\r\n", b"a:b\r\n", 101, 431, "too many headers"),
        (CHUNKED + b"1;", b"x", KIB, 400, "extensions are too long"),
        (CHUNKED, b"0", KIB + 1, 400, "extensions are too long"),
        (CHUNKED + b"0\r\n", b"a:bc\r\n", 8 * KIB + 1, 431, "trailers are too large"),
        (CHUNKED, b"4000001\r\n", 1, 413, "body is too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_request_is_refused_without_waiting_for_its_end(
    gateway, start_of_it, filler, size, status, cause
):
    assert cause in error_of(answer_to(gateway, start_of_it + filler * size), status)


def test_body_within_its_limit_but_beyond_the_memory_is_refused_unread(client):
    headers = {"Content-Length": str(64 * MIB), "Expect": "100-continue"}
    assert "memory" in error_of(client.request("POST", "/set/k", None, headers), 503)


def test_body_in_chunks_of_one_byte_is_put_together(gateway):
    request = CHUNKED + b"1\r\nx\r\n" * 200_000 + b"0\r\n\r\n"
    assert result_of(answer_to(gateway, request)) == "x" * 200_000


def test_command_has_a_million_words_at_most(client):
    assert result_of(client.post("/", b'["EXISTS"' + b",0" * (MAX_ELEMENTS - 1) + b"]")) == 0
    too_long = b'["EXISTS"' + b",0" * MAX_ELEMENTS + b"]"
    assert str(MAX_ELEMENTS) in error_of(client.post("/", too_long), 413)


def test_batch_of_over_a_million_commands_runs_nothing(client):
    batch = b'[["SET","k","v"]' + b",[0]" * MAX_ELEMENTS + b"]"
    assert str(MAX_ELEMENTS) in error_of(client.post("/pipeline", batch), 413)
    assert client.call("GET", "k") is None


def test_batch_whose_errors_outgrow_the_memory_is_refused(client):
    """Two bytes of it make some fifty of error."""
    batch = b'[["SET","k","v"]' + b",0" * (MAX_ELEMENTS - 1) + b"]"
    assert "memory" in error_of(client.post("/pipeline", batch), 503)
    assert client.call("GET", "k") is None


def test_json_nests_64_deep_at_most(client):
    deepest = b"[" * 64 + b"]" * 64
    [outcome] = json_of(client.post("/pipeline", b'[["ECHO",%b]]' % deepest))
    assert "is an array" in outcome["error"]
    for depth in (65, MIB):
        assert "64 deep" in error_of(client.post("/", b'["ECHO",' + b"[" * depth), 400)


def test_stream_has_as_many_channels_as_its_target_holds(gateway, redis):
    count = 2400
    stream = EventStream(gateway, "/subscribe?" + "&".join(f"channel={n}" for n in range(count)))
    for number in range(count):
        assert stream.next() == f"subscribe,{number},{number + 1}"
    assert redis.call("PUBLISH", str(count - 1), "last") == 1
    assert stream.next() == f"message,{count - 1},last"


def test_tls_subscriber_that_never_reads_is_cut_like_a_plain_one(start, redis, tmp_path, cleanup):
    authority = make_identity(tmp_path, "authority")
    server = start(*make_identity(tmp_path, "server", authority).options)
    secure = SimpleNamespace(
        http=lambda: cleanup.enter_context(HttpsConnection(server.address, trusting(authority)))
    )
    stalled, eager = subscribed(secure, "c"), subscribed(secure, "c")
    with redis.client() as publisher:
        for number in range(300):
            payload = f"{number:08}" * (32 * KIB)
            publisher.call("PUBLISH", "c", payload)
            assert eager.next() == f"message,c,{payload}"

    *messages, last = iter(stalled.raw, None)
    assert [int(message[-8:]) for message in messages] == list(range(len(messages)))
    assert last.startswith(b"data: error,c,") and b"slowly" in last
