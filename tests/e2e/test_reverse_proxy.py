"""The reverse-proxy example, in front of upstreams whose every step the test takes."""

import contextlib
import os
import signal
import socket
import ssl
import threading
import time

import pytest

from support import format_request, free_port, wait_until
from support.admin import ADMIN, Admin
from support.processes import suspend
from support.tls import HttpsConnection, make_identity, trusting
from support.upstream import CHUNKED, OK, Accepted, Upstream, chunk

UPGRADE = {"Connection": "Upgrade", "Upgrade": "chat"}
SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\n"
IN_CHUNKS = {"Transfer-Encoding": "chunked"}
MIB = 2**20


@pytest.fixture
def start_proxy(serve):
    def start_proxy(*arguments):
        return serve("examples/reverse-proxy", "--workers", 1, "--upstream", *arguments)

    return start_proxy


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def proxy(start_proxy, upstream):
    return start_proxy(upstream.address)


@pytest.fixture
def authority(tmp_path):
    return make_identity(tmp_path, "authority")


@pytest.fixture
def identity(tmp_path, authority):
    return make_identity(tmp_path, "server", authority)


def showing(identity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.certificate, identity.key)
    return context


@pytest.fixture(params=["http", "https"])
def either(request, start_proxy, authority, identity):
    """A proxy and its upstream, with and without TLS between them."""
    with Upstream(showing(identity) if request.param == "https" else None) as upstream:
        url = f"{request.param}://{upstream.address}"
        yield start_proxy(url, "--upstream-ca", authority.certificate), upstream


def begin(client, upstream, *request):
    """Sends a request that takes a new connection, and returns that with the request's head."""
    client.send(format_request(*(request or ("GET", "/"))))
    far = upstream.accept()
    return far, far.next_request()


def warm_up(client, upstream):
    """Leaves a connection in the pool."""
    far, _ = begin(client, upstream)
    far.send(OK)
    assert client.response().body == b"ok"
    return far


def is_cut_short(client):
    with pytest.raises((AssertionError, ConnectionResetError)):
        for _ in iter(client.chunk, b""):
            pass
    return True


def test_hop_by_hop_fields_stay_on_their_hop(proxy, upstream):
    client = proxy.http()
    fields = {
        "Host": "example.test",
        "Connection": "keep-alive, X-Private ,x-forwarded-proto",
        "X-Private": "1",
        "Keep-Alive": "timeout=5",
        "Proxy-Authorization": "Basic eA==",
        "Proxy-Connection": "keep-alive",
        "TE": "gzip, trailers",
        "Upgrade": "chat",
        "X-Forwarded-For": "192.0.2.1",
        "x-forwarded-for": "192.0.2.2",
        "X-Forwarded-Proto": "https",
        "Via": "1.0 earlier",
        "Accept": "*/*",
    }
    far, request = begin(client, upstream, "GET", "/a%2Fb?c=d", None, fields)
    assert request.line == "GET /a%2Fb?c=d HTTP/1.1"
    assert request.headers == {
        "host": "example.test",
        "accept": "*/*",
        "x-forwarded-for": "192.0.2.1, 192.0.2.2, 127.0.0.1",
        "x-forwarded-proto": "http",
        "via": "1.0 earlier, 1.1 fyke",
        "te": "trailers",
        "connection": "TE",
    }
    far.send(
        b"HTTP/1.1 404 Nope\r\nConnection: close, X-Private\r\nX-Private: 1\r\nDate: then\r\n"
        b"Set-Cookie: a=1\r\nKeep-Alive: max=1\r\nSet-Cookie: b=2\r\nContent-Length: 2\r\n\r\nno"
    )
    response = client.response()
    assert response.headers.pop("date").endswith("GMT")
    assert response.headers == {"set-cookie": "a=1, b=2", "content-length": "2"}
    assert (response.status, response.body) == (404, b"no")
    assert far.is_dropped()


def test_the_upstream_learns_of_tls(start_proxy, upstream, authority, identity):
    proxy = start_proxy(upstream.address, *identity.options)
    with HttpsConnection(proxy.address, trusting(authority)) as client:
        far, request = begin(client, upstream)
        far.send(OK)
        assert (request.headers["x-forwarded-proto"], client.response().body) == ("https", b"ok")


def test_a_trusted_proxy_may_name_the_scheme(start_proxy, upstream):
    client = start_proxy(upstream.address, "--trusted-proxy", "127.0.0.1").http()
    far, request = begin(client, upstream, "GET", "/", None, {"X-Forwarded-Proto": "https"})
    far.send(OK)
    assert (request.headers["x-forwarded-proto"], client.response().body) == ("https", b"ok")


def test_clients_share_a_kept_connection_and_pipelined_requests_keep_their_order(either):
    proxy, upstream = either
    far, client = warm_up(proxy.http(), upstream), proxy.http()
    client.send(b"".join(format_request("POST", f"/{n}", b"%d" % n) for n in range(5)))
    for n in range(5):
        assert (far.next_request().line, far.read(1)) == (f"POST /{n} HTTP/1.1", b"%d" % n)
        far.send(CHUNKED + chunk(b"%d" % n) + chunk(b""))
    assert [client.response().body for _ in range(5)] == [b"0", b"1", b"2", b"3", b"4"]
    assert not upstream.has_caller()


def test_responses_without_a_body_keep_their_framing(proxy, upstream):
    client = proxy.http()
    far = warm_up(client, upstream)
    for method, head, length in [
        ("HEAD", b"200 OK\r\nContent-Length: 30000000", "30000000"),
        ("HEAD", b"200 OK\r\nContent-Length: 0", "0"),
        ("HEAD", b"200 OK\r\nTransfer-Encoding: chunked", None),
        ("GET", b"304 Not Modified\r\nContent-Length: 9", None),
        ("GET", b"204", None),
    ]:
        client.send(format_request(method, "/"))
        far.next_request()
        far.send(b"HTTP/1.1 " + head + b"\r\n\r\n")
        response = client.response(method)
        assert (response.status, response.headers.get("content-length")) == (int(head[:3]), length)


def test_http_1_0_on_both_sides(proxy, upstream):
    client = proxy.http()
    client.send(b"GET / HTTP/1.0\r\n\r\n")
    far = upstream.accept()
    headers = far.next_request().headers
    assert (headers["host"], headers["via"]) == (upstream.address, "1.0 fyke")
    far.send(b"HTTP/1.0 200 OK\r\n\r\nuntil the end")
    far.close()
    assert client.response().body == b"until the end"


def test_bodies_stream_both_ways_with_their_trailers(proxy, upstream):
    client = proxy.http()
    far, _ = begin(client, upstream, "POST", "/", None, IN_CHUNKS)
    far.send(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n" + CHUNKED)
    assert (client.head().headers["link"], client.head().status) == ("</a.css>", 200)
    for word in (b"one", b"two"):
        client.send(chunk(word))
        far.send(chunk(far.chunk().upper()))
        assert client.chunk() == word.upper()
    client.send(b"0\r\nDigest: up\r\n\r\n")
    assert (far._line(), far._fields()) == ("0", {"digest": "up"})
    far.send(b"0\r\nDigest: down\r\n\r\n")
    assert (client._line(), client._fields()) == ("0", {"digest": "down"})


def test_the_upstream_says_whether_to_continue(proxy, upstream):
    client, expecting = proxy.http(), {"Expect": "100-continue", "Content-Length": "4"}
    far, request = begin(client, upstream, "PUT", "/", None, expecting)
    assert request.headers["expect"] == "100-continue"
    far.send(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert client.response().status == 100
    client.send(b"body")
    assert far.read(4) == b"body"
    far.send(OK)
    assert client.response().status == 200

    client.send(format_request("PUT", "/", None, expecting))
    far.next_request()
    far.send(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
    assert client.response().status == 413
    assert client.at_end() and far.is_dropped()

    client = proxy.http()
    far, _ = begin(client, upstream, "PUT", "/", None, expecting)
    far.send(CHUNKED.replace(b"200", b"401") + chunk(b"who?") + chunk(b""))
    refusal = client.response()
    assert (refusal.status, refusal.headers["connection"], refusal.body) == (401, "close", b"who?")


BAD_RESPONSES = {
    b"SSH-2.0-OpenSSH\r\n": "status line",
    b"HTTP/2.0 200 OK\r\n\r\n": "status line",
    b"HTTP/1.1 099 Low\r\n\r\n": "status line",
    b"HTTP/1.1 2000 OK\r\n\r\n": "status line",
    b"HTTP/1.1 200 OK\nContent-Length: 0\n\n": "CRLF",
    b"HTTP/1.1 200 OK\r\nA: b\r\n c\r\n\r\n": "white space",
    b"HTTP/1.1 200 OK\r\nContent-Length : 0\r\n\r\n": "not a token",
    b"HTTP/1.1 200 OK\r\nA: \0\r\n\r\n": "control character",
    b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n": "not a decimal",
    b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab": "repeated",
    b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n" + CHUNKED[17:] + chunk(b""): "conflicts",
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n": "not just chunked",
    b"HTTP/1.0" + CHUNKED[8:] + chunk(b""): "HTTP/1.0 has no",
    CHUNKED + b"1\r\nab\r\n": "longer than its size",
    CHUNKED + b"0\r\nContent-Length: 1\r\n\r\n": "trailer is malformed",
    b"HTTP/1.1 100 Continue\r\nContent-Length: 3\r\n\r\n": "announces a body",
    b"HTTP/1.1 200 OK\r\nA: " + b"a" * 33000: "too large",
    SWITCHING: "without being asked",
}


def test_a_bad_response_gets_502_and_its_connection_is_never_used_again(proxy, upstream):
    client = proxy.http()
    for text, cause in BAD_RESPONSES.items():
        far = warm_up(client, upstream)
        client.send(format_request("GET", "/"))
        far.next_request()
        far.send(text)
        response = client.response()
        assert response.status == 502 and "upstream's response" in response.json()["error"]
        assert far.is_dropped() and not upstream.has_caller()
        assert f"{upstream.address}: " in proxy.complaints[-1] and cause in proxy.complaints[-1]


def test_what_follows_a_response_is_never_taken_for_the_next(proxy, upstream):
    client, forged = proxy.http(), b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"
    far, _ = begin(client, upstream)
    far.send(OK + forged)
    assert client.response().body == b"ok" and far.is_dropped()

    far = warm_up(client, upstream)
    far.send(forged)
    assert far.is_dropped()
    warm_up(client, upstream)


def test_a_connection_that_was_authenticated_serves_nobody_else(proxy, upstream):
    client = proxy.http()
    for credentials in ("NTLM eA==", "negotiate eA=="):
        far, _ = begin(client, upstream, "GET", "/", None, {"Authorization": credentials})
        far.send(OK)
        assert client.response().body == b"ok"
        client.send(format_request("GET", "/"))
        assert far.is_dropped()
        far = upstream.accept()
        far.next_request()
        far.send(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        assert client.response().status == 204


def test_no_path_leaves_that_of_the_upstream(start_proxy, upstream):
    client = start_proxy(f"http://{upstream.address}/public").http()
    far, request = begin(client, upstream, "GET", "/a../.../..b/.?c=/../")
    far.send(OK)
    assert request.line == "GET /public/a../.../..b/.?c=/../ HTTP/1.1"
    assert client.response().status == 200
    for path in ("/..", "/a/../../b", "/%2E./b", "/a%2f..%2F../b", "/..\\b", "/.%2e%5cb", "/..;/b"):
        assert client.request("POST", path, b"body").status == 400, path
    assert far.is_dropped()


def test_an_http_1_0_client_can_tell_that_a_response_was_cut_short(proxy, upstream):
    with Accepted(proxy.connect()) as client:
        client.send(b"GET / HTTP/1.0\r\n\r\n")
        far = upstream.accept()
        far.next_request()
        far.send(CHUNKED + chunk(b"start"))
        assert (client.head().status, client.read(5)) == (200, b"start")
        far.close()
        with pytest.raises(ConnectionResetError):
            client.at_end()


@pytest.mark.parametrize("fault", [Accepted.close, lambda far: far.send(b"zz\r\n")])
def test_a_fault_in_a_response_that_has_begun_cuts_it_short(proxy, upstream, fault):
    client = proxy.http()
    far, _ = begin(client, upstream)
    far.send(CHUNKED + chunk(b"start"))
    assert (client.head().status, client.chunk()) == (200, b"start")
    fault(far)
    assert is_cut_short(client)


@pytest.mark.parametrize("die", [Accepted.close, Accepted.reset])
def test_only_a_safe_request_is_sent_again_and_only_once(proxy, upstream, die):
    client = proxy.http()

    def on_a_dying_connection(method, answer=b""):
        far = warm_up(client, upstream)
        client.send(format_request(method, "/x", None, IN_CHUNKS) + chunk(b"body") + chunk(b""))
        assert far._body(far.next_request().headers) == b"body"
        far.send(answer)
        die(far)

    for method, answer in [("POST", b""), ("PATCH", b""), ("PUT", b"HTTP/1.1 2")]:
        on_a_dying_connection(method, answer)
        assert client.response().status == 502 and not upstream.has_caller()

    on_a_dying_connection("PUT")
    again = upstream.accept()
    again.next_request()
    die(again)
    assert client.response().status == 502 and not upstream.has_caller()

    on_a_dying_connection("PUT")
    again = upstream.accept()
    request = again.next_request()
    assert (request.line, again._body(request.headers)) == ("PUT /x HTTP/1.1", b"body")
    again.send(OK)
    assert client.response().body == b"ok"


@pytest.mark.parametrize("size, status", [(60_000, 200), (66_000, 502)])
def test_only_64_kib_of_a_streamed_body_is_kept_for_a_retry(proxy, upstream, size, status):
    client = proxy.http()
    far = warm_up(client, upstream)
    client.send(format_request("PUT", "/x", None, IN_CHUNKS) + chunk(bytes(size)) + chunk(b""))
    assert far._body(far.next_request().headers) == bytes(size)
    far.close()
    if status == 200:
        again = upstream.accept()
        assert again._body(again.next_request().headers) == bytes(size)
        again.send(OK)
    assert client.response().status == status and not upstream.has_caller()


@pytest.mark.soak
def test_a_dead_upstream_is_tried_again_after_10_seconds(start_proxy, upstream):
    dead = f"127.0.0.1:{free_port()}"
    proxy = start_proxy(dead, "--upstream", upstream.address)
    client, began = proxy.http(), time.monotonic()
    far = warm_up(client, upstream)

    def was_tried_again():
        client.send(format_request("GET", "/"))
        far.next_request()
        far.send(OK)
        return client.response().body == b"ok" and len(proxy.complaints) > 1

    wait_until(was_tried_again, "another attempt")
    assert time.monotonic() - began >= 10


def test_upstreams_take_turns_and_a_dead_one_is_passed_over(start_proxy, upstream):
    dead, body = f"127.0.0.1:{free_port()}", os.urandom(20_000)
    with Upstream() as second:
        proxy = start_proxy(dead, "--upstream", upstream.address, "--upstream", second.address)
        client = proxy.http()
        for turn in [upstream, second] * 2:
            far, _ = begin(client, turn, "POST", "/", body)
            assert far.read(len(body)) == body
            far.send(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
            assert client.response().status == 204
    assert [dead in line for line in proxy.complaints] == [True]


def test_no_upstream_is_502_and_a_silent_one_504(start_proxy, upstream):
    response = start_proxy(f"127.0.0.1:{free_port()}").http().request("GET", "/")
    assert (response.status, response.json()) == (502, {"error": "the upstream cannot be reached"})

    client = start_proxy(upstream.address, "--upstream-timeout", "200ms").http()
    far, _ = begin(client, upstream)
    assert client.response().status == 504 and far.is_dropped()


def test_a_certificate_that_does_not_verify_gets_no_request(start_proxy, authority, identity):
    elsewhere = make_identity(identity.key.parent, "elsewhere", authority, "DNS:elsewhere.test")
    for shown, trust, cause in [
        (identity, [], "issuer"),
        (elsewhere, ["--upstream-ca", authority.certificate], "mismatch"),
    ]:
        with Upstream(showing(shown)) as upstream:
            proxy = start_proxy(f"https://{upstream.address}", *trust)
            client = proxy.http()
            client.send(format_request("GET", "/"))
            with pytest.raises((ssl.SSLError, ConnectionResetError)):
                upstream.accept()
            assert client.response().status == 502 and cause in proxy.complaints[-1]


def test_a_client_that_leaves_takes_its_unfinished_request_along(proxy, upstream):
    client = Accepted(proxy.connect())
    far, _ = begin(client, upstream, "POST", "/", None, IN_CHUNKS)
    client.reset()
    assert far.is_dropped()


def open_tunnel(proxy, upstream):
    """Each side sends its first bytes with its head."""
    client = Accepted(proxy.connect())
    client.send(format_request("GET", "/", None, UPGRADE) + b"early")
    far = upstream.accept()
    headers = far.next_request().headers
    assert (headers["connection"], headers["upgrade"]) == ("Upgrade", "chat")
    far.send(SWITCHING + b"hello")
    response = client.head()
    assert (response.status, response.headers["upgrade"]) == (101, "chat")
    assert (client.read(5), far.read(5)) == (b"hello", b"early")
    return client, far


@pytest.mark.parametrize("first", [0, 1])
def test_a_tunnel_passes_a_half_close_on(proxy, upstream, first):
    ends = open_tunnel(proxy, upstream)
    with ends[first] as one, ends[not first] as other:
        one.send(b"bye")
        one.socket.shutdown(socket.SHUT_WR)
        assert other.read(3) == b"bye" and other.at_end()
        other.send(b"last")
        other.close()
        assert one.read(4) == b"last" and one.at_end()


def test_a_declined_upgrade_stays_http_and_h2c_is_not_offered(proxy, upstream):
    client = proxy.http()
    far, _ = begin(client, upstream, "GET", "/", None, UPGRADE)
    far.send(OK)
    assert client.response().body == b"ok"
    client.send(format_request("GET", "/", None, {**UPGRADE, "Upgrade": "chat, H2C"}))
    assert not {"upgrade", "connection"} & far.next_request().headers.keys()
    far.send(OK)
    assert client.response().body == b"ok"


def reload(proxy):
    """The old worker has gone, so whatever still works has moved."""
    [old] = proxy.workers
    assert proxy.reload() == "finished"
    wait_until(lambda: old not in proxy.workers, "the old worker to go")


def test_an_exchange_comes_through_a_reload_at_each_of_its_steps(either):
    proxy, upstream = either
    client = proxy.http()
    far, _ = begin(client, upstream, "POST", "/", None, {"Content-Length": "6"})
    client.send(b"one")
    assert far.read(3) == b"one"
    reload(proxy)
    client.send(b"two" + format_request("GET", "/next"))
    assert far.read(3) == b"two"
    far.send(CHUNKED[:20])
    reload(proxy)
    far.send(CHUNKED[20:] + b"8\r\nhalf")
    assert (client.head().status, client.chunk()) == (200, b"half")
    reload(proxy)
    far.send(b"more\r\n" + chunk(b""))
    assert (client.chunk(), client.chunk()) == (b"more", b"")

    far = upstream.accept()
    assert far.next_request().line == "GET /next HTTP/1.1"
    far.send(OK)
    assert client.response().body == b"ok" and proxy.complaints == []


def test_a_tunnel_comes_through_reloads(either):
    proxy, upstream = either
    client, far = open_tunnel(proxy, upstream)
    with client:
        for word in (b"one", b"two"):
            reload(proxy)
            client.send(word)
            far.send(far.read(3).upper())
            assert client.read(3) == word.upper()
        far.close()
        assert client.at_end() and proxy.complaints == []


@contextlib.contextmanager
def sending(connection, block, count):
    """Another thread sends the block so many times. Yields once the peer has stopped taking it."""
    sent = []
    thread = threading.Thread(
        target=lambda: [sent.append(connection.send(block)) for _ in range(count)], daemon=True
    )

    def is_stalled():
        before = len(sent)
        thread.join(0.1)
        return len(sent) == before

    thread.start()
    wait_until(is_stalled, "back-pressure")
    assert len(sent) < count / 2
    yield
    thread.join()


@pytest.mark.parametrize("mib", [96, pytest.param(1024, marks=pytest.mark.soak)])
@pytest.mark.parametrize("way", ["download", "upload"])
def test_a_large_body_holds_under_1_mib_and_comes_through_a_reload(start_proxy, upstream, way, mib):
    proxy, block = start_proxy(upstream.address, *ADMIN), os.urandom(MIB)
    admin, length = Admin(proxy), {"Content-Length": str(mib * MIB)}
    with Accepted(proxy.connect()) as client:
        far, _ = begin(client, upstream, "PUT", "/", None, length if way == "upload" else None)
        source, sink = (client, far) if way == "upload" else (far, client)
        if way == "download":
            far.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (mib * MIB))
            assert client.head().headers["content-length"] == str(mib * MIB)

        def held():
            return max(worker["pool"]["used_bytes"] for worker in admin.status()["workers"])

        with sending(source, block, mib):
            wait_until(lambda: held() > 32 * 1024, "the worker to publish what it holds")
            assert held() < MIB
            reload(proxy)
            for n in range(mib):
                assert sink.read(MIB) == block
                assert n % 16 or held() < MIB
        if way == "upload":
            far.send(OK)
            assert client.response().body == b"ok"


def test_an_early_answer_arrives_although_the_upstream_resets(proxy, upstream):
    client, [worker] = proxy.http(), proxy.workers
    far, _ = begin(client, upstream, "PUT", "/", None, {"Content-Length": str(96 * MIB)})
    with sending(client, bytes(MIB), 96):
        suspend(worker)  # so that it finds the answer and the reset together
        far.send(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        far.reset()
        os.kill(worker, signal.SIGCONT)
        assert client.response().status == 413


def test_a_missing_or_bad_upstream_is_a_usage_error(launch):
    for arguments, cause in [
        ([], "--upstream is required"),
        (["--upstream", "ftp://host"], "HOST:PORT"),
        (["--upstream", "http://user:secret@host"], "Authorization"),
    ]:
        server = launch("examples/reverse-proxy", "--listen", "127.0.0.1:0", *arguments)
        assert server.wait() == 2 and cause in server.log
