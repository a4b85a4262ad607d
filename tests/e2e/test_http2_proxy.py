"""The reverse proxy between HTTP/2 and HTTP/1.1: RFC 9113's rules for an intermediary."""

import pytest

from support.http2_frames import (
    Code, FrameClient, Type, data, frame, head, headers, reset,
)
from support.upstream import CHUNKED, OK, Upstream, chunk

SMUGGLED = "GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n"


@pytest.fixture
def upstream(cleanup):
    return cleanup.enter_context(Upstream())


@pytest.fixture
def proxy(serve, upstream, cleanup):
    server = serve("examples/reverse-proxy", "--workers", 1, "--upstream", upstream.address)
    cleanup.callback(upstream.close)  # first, or the proxy would wait for its connections
    return server


@pytest.fixture
def peer(proxy):
    return FrameClient(proxy.connect())


def post(length, stream=1):
    return headers(head("POST") + [("content-length", str(length))], stream, end=False)


def test_8_1_1_and_10_3_no_malformed_request_is_passed_on(peer, upstream):
    malformed = [
        head(f"GET / HTTP/1.1\r\n\r\n{SMUGGLED}"),
        head(path=f"/ HTTP/1.1\r\n\r\n{SMUGGLED}"),
        head(authority=f"a\r\n\r\n{SMUGGLED}"),
        head() + [("a", f"b\r\n\r\n{SMUGGLED}")],
        head() + [("a", "b\ntransfer-encoding: chunked")],
        head() + [("cookie", "a\r\ncontent-length: 0")],
        head() + [("transfer-encoding: chunked\r\na", "b")],
        head() + [("transfer-encoding ", "chunked")],
        head() + [("Transfer-Encoding", "chunked")],
        head() + [("transfer-encoding", "chunked")],
        head() + [("connection", "x-forwarded-for")],
        head() + [("content-length", "0"), ("content-length", "35")],
        head() + [("host", "b")],
    ]
    for index, fields in enumerate(malformed):
        number = 2 * index + 1
        peer.send(headers(fields, number, end=False) + data(SMUGGLED.encode(), number))
        assert peer.outcome(number).reset == Code.PROTOCOL_ERROR, fields

    peer.send(headers(head(path="/first"), 99))
    assert upstream.accept().next_request().line == "GET /first HTTP/1.1"


@pytest.mark.parametrize("rest", [
    pytest.param(data(b"cd" + SMUGGLED.encode()), id="too long"),
    pytest.param(data(b"c"), id="too short"),
    pytest.param(headers([("a", "b")]), id="too short before trailers"),
    pytest.param(reset(), id="reset"),
])
def test_8_1_1_a_body_that_breaks_its_length_ends_the_upstream_connection(peer, upstream, rest):
    peer.send(post(4) + data(b"ab", end=False))
    first = upstream.accept()
    assert first.next_request().headers["content-length"] == "4" and first.read(2) == b"ab"
    peer.send(rest + headers(head(path="/next"), 3))
    assert first.is_dropped()
    assert upstream.accept().next_request().line == "GET /next HTTP/1.1"


@pytest.mark.parametrize("name", ["content-length", "transfer-encoding", "a\r\n\r\nb"])
def test_8_1_1_a_request_with_malformed_trailers_is_never_completed(peer, upstream, name):
    peer.send(headers(head("POST"), end=False) + data(b"ab", end=False))
    call = upstream.accept()
    call.next_request()
    assert call.read(len(chunk(b"ab"))) == chunk(b"ab")
    peer.send(headers([(name, "0")]))
    assert peer.outcome().reset == Code.PROTOCOL_ERROR and call.is_dropped()


@pytest.mark.parametrize("path", ["/x?", "/x"])
def test_8_3_1_an_empty_query_is_passed_on_as_it_came(peer, upstream, path):
    peer.send(headers(head(path=path)))
    assert upstream.accept().next_request().line == f"GET {path} HTTP/1.1"


def test_a_request_has_100_trailers_at_most(peer, upstream):
    trailers = [(f"t{n}", "1") for n in range(101)]
    peer.send(headers(head("POST"), end=False))
    call = upstream.accept()
    call.next_request()
    peer.send(headers(trailers[:100]))
    assert (call._line(), call._fields()) == ("0", dict(trailers[:100]))
    peer.send(headers(head("POST"), 3, end=False) + headers(trailers, 3))
    assert peer.outcome(3).statuses == [431]


def test_10_3_a_body_without_a_length_is_framed_even_for_get(peer, upstream):
    body = SMUGGLED.encode()
    peer.send(headers(head(), end=False) + data(body))
    call = upstream.accept()
    assert call.next_request().headers["content-length"] == str(len(body))
    assert call.read(len(body)) == body

    peer.send(headers(head(), 3, end=False))
    call = upstream.accept()
    assert call.next_request().headers["transfer-encoding"] == "chunked"
    peer.send(data(body, 3))
    assert call.read(len(chunk(body)) + 5) == chunk(body) + chunk(b"")


def test_8_2_3_and_8_3_1_cookies_are_joined_and_host_is_the_authority(peer, upstream):
    fields = [("cookie", "a=b"), ("host", "EXAMPLE"), ("cookie", "c=d; e=f"), ("cookie", "g=h")]
    peer.send(headers(head(authority="example") + fields))
    sent = upstream.accept().next_request().headers
    assert (sent["host"], sent["cookie"]) == ("example", "a=b; c=d; e=f; g=h")


def test_4_3_and_8_2_a_response_is_put_in_the_form_of_http2(peer, upstream):
    peer.send(headers(head()))
    call = upstream.accept()
    call.next_request()
    call.send(
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + CHUNKED[:-2]
        + b"Connection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nProxy-Connection: close\r\n"
        + b"Upgrade: h2c\r\nX-Large: \t" + b"x" * 20_000 + b" \r\n\r\n"
        + chunk(b"ok") + b"0\r\nX-Sum: 1\r\nKeep-Alive: 1\r\n\r\n"
    )
    stream = peer.outcome()
    assert (stream.statuses, stream.body, stream.reset) == ([103, 200], b"ok", None)
    assert [name for name, _ in stream.blocks[1]] == [":status", "x-large", "date"]
    assert stream.blocks[2] == [("x-sum", "1")]


@pytest.mark.parametrize("response", [
    pytest.param(b"HTTP/1.1 200 OK\r\nA: b\0c\r\nContent-Length: 0\r\n\r\n", id="8.2.1 a NUL"),
    pytest.param(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: a\r\n\r\n", id="8.6 a 101"),
])
def test_a_response_that_http2_cannot_carry_becomes_502(peer, upstream, response):
    peer.send(headers(head()))
    call = upstream.accept()
    call.next_request()
    call.send(response)
    assert peer.outcome().statuses == [502]


def test_8_1_1_a_response_that_is_cut_short_never_ends_its_stream(peer, upstream):
    peer.send(headers(head()))
    call = upstream.accept()
    call.next_request()
    call.send(OK[:-1])
    call.close()
    stream = peer.outcome()
    assert (stream.has_ended, stream.reset) == (False, Code.INTERNAL_ERROR)


def test_6_9_data_past_a_paused_streams_window_resets_only_that_stream(peer, upstream):
    peer.send(post(1 << 30))
    upstream.accept()  # and never read
    for _ in range(64):
        peer.exchange(frame(Type.DATA, 1, bytes(16384)) * 64)
        if peer.streams[1].reset:
            break
    assert (peer.streams[1].reset, peer.goaways) == (Code.FLOW_CONTROL_ERROR, [])


def test_the_answer_to_a_reset_stream_reaches_no_later_one(proxy, peer, upstream):
    peer.send(headers(head(path="/secret") + [("authorization", "secret")]))
    first = upstream.accept()
    first.next_request()
    peer.exchange(reset())

    other = FrameClient(proxy.connect())
    other.send(headers(head()))  # with the same id, and likely in the same memory
    second = upstream.accept()
    assert "authorization" not in second.next_request().headers
    assert first.is_dropped()
    second.send(OK)
    assert other.outcome().body == b"ok"
