"""The HTTP codec over real sockets, through the hello example."""

import email.utils
import http.client
import random
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import DEADLINE, format_request, wait_until

GREETING = b"Hello, World!"
MIB = 1 << 20


@pytest.fixture
def hello(serve):
    return serve("examples/hello", "--workers", 1)


def noise(size):
    return random.Random(size).randbytes(size)


def run(*command, stdin=b""):
    return subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, check=True, timeout=DEADLINE
    ).stdout


def assert_refused(client, status, cause):
    response = client.response()
    assert (response.status, response.json()) == (status, {"error": cause})
    assert response.headers["connection"] == "close"
    assert client.at_end()


def test_one_connection_serves_many_requests(hello):
    client = hello.http()
    response = client.request("GET", "/")
    assert (response.status, response.body) == (200, GREETING)
    assert response.headers["content-type"] == "text/plain"
    assert client.request("HEAD", "/").headers["content-length"] == str(len(GREETING))
    assert client.request("POST", "/", b"mine").body == b"mine"


def test_the_date_follows_the_clock(hello):
    client = hello.http()

    def date():
        text = client.request("GET", "/").headers["date"]
        return email.utils.parsedate_to_datetime(text).timestamp()

    before = time.time()
    first = date()
    assert before - 2 <= first <= time.time()
    wait_until(lambda: date() > first, "a later date")


@pytest.mark.parametrize(
    "options",
    [[], ["--http1.0"], ["--http2"], ["-H", "Transfer-Encoding: chunked"]],
    ids=["plain", "1.0", "offers-upgrade", "chunked"],
)
def test_curl_gets_its_upload_back(hello, options):
    body = noise(3 * MIB)
    command = ["curl", "-fsS", "--noproxy", "*", "--expect100-timeout", "600", *options]
    assert run(*command, "--data-binary", "@-", f"http://{hello.address}/", stdin=body) == body


def test_fetch_gets_its_streamed_upload_back(hello):
    script = """
        const body = new Blob(["one ", "two"]).stream();
        fetch(process.argv[1], { method: "POST", body, duplex: "half" })
            .then(response => response.text())
            .then(text => process.stdout.write(text, () => process.exit()));
    """
    assert run("node", "-e", script, f"http://{hello.address}/") == b"one two"


def test_a_body_of_the_largest_size_comes_back(hello):
    body = noise(MIB) * 64
    assert hello.http().request("POST", "/", body).body == body


def test_a_client_that_sends_too_much_before_it_reads_still_gets_the_413(hello, cleanup):
    client = http.client.HTTPConnection(hello.address, timeout=DEADLINE)
    cleanup.callback(client.close)
    client.request("POST", "/", bytes(64 * MIB + 1))
    response = client.getresponse()
    assert (response.status, response.read()) == (413, b'{"error":"the body is too large"}')


def test_an_upload_is_refused_while_another_has_the_memory(serve):
    hello = serve("examples/hello", "--workers", 1, "--memory", "32M")
    body = noise(MIB) * 16
    fields = {"Content-Length": str(len(body)), "Expect": "100-continue"}
    head = format_request("POST", "/", None, fields)
    first, second = hello.http(), hello.http()
    first.send(head)
    assert first.response().status == 100
    first.send(body[:-1])
    second.send(head)
    assert_refused(second, 503, "the server is out of memory")
    first.send(body[-1:])
    assert first.response().body == body


def test_a_long_pipeline_is_answered_in_full_after_a_half_close(hello):
    bodies = [b"%d," % number * (1 + number % 500) for number in range(10_000)]
    client = hello.http()

    def send():
        client.send(b"".join(format_request("POST", "/", body) for body in bodies))
        client.socket.shutdown(socket.SHUT_WR)

    with ThreadPoolExecutor() as threads:
        sending = threads.submit(send)
        for body in bodies:
            assert client.response().body == body
        sending.result()
    assert client.at_end()


def test_conflicting_framing_ends_that_connection_alone(hello):
    client, other = hello.http(), hello.http()
    conflict = format_request("POST", "/", b"0\r\n\r\n", {"Transfer-Encoding": "chunked"})
    client.send(format_request("GET", "/") + conflict + format_request("GET", "/") * 1000)
    assert client.response().body == GREETING
    assert_refused(client, 400, "Content-Length conflicts with Transfer-Encoding")
    assert other.request("GET", "/").body == GREETING


def test_the_default_limits_on_a_head(hello):
    limit = 32 * 1024
    client = hello.http()
    assert client.request("GET", "/" * limit, headers={"A": "a" * (limit - 100)}).status == 200
    client.send(format_request("GET", "/" * (limit + 1)))
    assert_refused(client, 414, "the request target is too long")

    client = hello.http()
    client.send(format_request("GET", "/", headers={"A": "a" * limit}))
    assert_refused(client, 431, "the headers are too large")


def test_a_request_that_is_cut_short_is_refused(hello):
    client = hello.http()
    client.send(format_request("POST", "/", b"whole")[:-1])
    client.socket.shutdown(socket.SHUT_WR)
    assert_refused(client, 400, "the input ended in the middle of a request")


def test_a_stop_closes_idle_connections_and_finishes_an_upload(hello):
    idle, busy = hello.http(), hello.http()
    idle.request("GET", "/")
    busy.send(format_request("POST", "/", None, {"Content-Length": "4", "Expect": "100-continue"}))
    assert busy.response().status == 100

    hello.signal(signal.SIGTERM)
    assert idle.at_end()
    busy.send(b"late")
    response = busy.response()
    assert (response.body, response.headers["connection"]) == (b"late", "close")
    assert busy.at_end()
    idle.close()
    busy.close()
    assert hello.wait() == 0
