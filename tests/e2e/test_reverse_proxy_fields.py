"""What RFC 9110 asks of a proxy for targets, trailers, Max-Forwards and Expect."""

import pytest

from support import format_request
from support.upstream import CHUNKED, OK, Upstream


@pytest.fixture
def upstream(cleanup):
    return cleanup.enter_context(Upstream())


@pytest.fixture
def connect(serve, upstream):
    arguments = "examples/reverse-proxy", "--workers", 1, "--upstream", upstream.address
    return lambda *options: serve(*arguments, *options).http()


@pytest.mark.parametrize("prefix", ["", "/base"])
def test_a_target_keeps_its_question_mark(serve, upstream, prefix):
    url = f"http://{upstream.address}{prefix}"
    client = serve("examples/reverse-proxy", "--workers", 1, "--upstream", url).http()
    far = None
    for target in ["/x?", "/x", "/x?", "/?", "/x??", "/x?a", "http://a/x?"]:
        client.send(format_request("GET", target))
        far = far or upstream.accept()
        assert far.next_request().line == f"GET {prefix}{target.removeprefix('http://a')} HTTP/1.1"
        far.send(OK)
        assert client.response().status == 200


def test_128_trailers_are_passed_on_and_no_more(connect, upstream):
    client, far = connect(), None
    for count in [128, 129, 3000]:
        trailers = b"".join(b"t%d:1\r\n" % n for n in range(count))
        client.send(format_request("POST", "/", None, {"Transfer-Encoding": "chunked"}))
        client.send(b"0\r\n" + trailers + b"\r\n")
        far = far or upstream.accept()
        far.next_request()
        assert (far._line(), far._fields()) == ("0", {f"t{n}": "1" for n in range(128)})
        far.send(OK)
        assert client.response().status == 200


def test_trailers_lose_the_fields_that_a_head_would(connect, upstream):
    client = connect()
    client.send(format_request("POST", "/", None, {"Transfer-Encoding": "chunked"}))
    far = upstream.accept()
    far.next_request()
    client.send(
        b"0\r\nX-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\nConnection: a\r\nA: 1\r\n"
        b"Proxy-Authorization: Basic eA==\r\nDigest: up\r\n\r\n"
    )
    assert (far._line(), far._fields()) == ("0", {"digest": "up"})
    far.send(CHUNKED + b"0\r\nConnection: close\r\nDigest: down\r\nKeep-Alive: max=1\r\n\r\n")
    assert client.head().status == 200
    assert (client._line(), client._fields()) == ("0", {"digest": "down"})


def test_max_forwards_counts_down_for_options_and_trace(connect, upstream):
    client = connect()
    for method, status in [("OPTIONS", 204), ("TRACE", 501)]:
        assert client.request(method, "/", None, {"Max-Forwards": "0"}).status == status
    far = None
    for method, given, passed in [
        ("OPTIONS", "1", "0"),
        ("TRACE", "10", "9"),
        ("OPTIONS", "9" * 30, "255"),
        ("OPTIONS", "none", "none"),
        ("GET", "0", "0"),
    ]:
        client.send(format_request(method, "/", None, {"Max-Forwards": given}))
        far = far or upstream.accept()
        assert far.next_request().headers["max-forwards"] == passed
        far.send(OK)
        assert client.response().status == 200


def test_an_upstream_that_never_says_whether_to_continue_is_504(connect, upstream):
    client = connect("--upstream-timeout", "200ms")
    expecting = {"Expect": "100-continue", "Content-Length": "4"}
    client.send(format_request("PUT", "/", None, expecting))
    assert client.response().status == 504
