"""The benchmark's load generator counts right responses only, so errors cannot pass for speed."""

import socket
import subprocess
import time

import pytest

from support import BUILD, DEADLINE

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"content-length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"


@pytest.fixture
def generate(cleanup, tmp_path):
    """Starts the generator, which expects "hello", and gives it with the server's end."""

    def generate(protocol, program="generate", rate=1, milliseconds=1):
        if protocol == "udp":
            listener = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            listener.bind(("127.0.0.1", 0))
        else:
            listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(DEADLINE)
        (tmp_path / "request").write_text("?")
        (tmp_path / "body").write_text("hello")
        port = listener.getsockname()[1]
        arguments = map(str, [port, 1, rate, milliseconds, protocol, "request", "body"])
        process = subprocess.Popen(
            [BUILD / "tests/bench" / program, *arguments],
            cwd=tmp_path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        cleanup.enter_context(process)
        if protocol == "udp":
            listener.connect(listener.recvfrom(1, socket.MSG_PEEK)[1])
            return process, listener
        generate.accept = lambda: cleanup.enter_context(listener.accept()[0])
        return process, generate.accept()

    return generate


@pytest.mark.parametrize(
    "protocol, reply", [("bare", b"hello"), ("http", SIZED), ("http", CHUNKED)]
)
def test_right_responses_are_counted(protocol, reply, generate):
    process, server = generate(protocol)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    process.stdin.write(b"\n\n")
    process.stdin.flush()

    replies = 0
    while server.recv(1):
        replies += 1
        for byte in reply:
            server.send(bytes([byte]))

    output, errors = process.communicate(timeout=DEADLINE)
    assert process.returncode == 0, errors
    assert int(output.split()[1]) == replies - 1 > 0


def test_an_open_loop_counts_delays_reconnects_and_retries(generate):
    process, server = generate("http", "generate_paced", rate=1000, milliseconds=4)
    process.stdin.write(b"\n\n")
    process.stdin.flush()

    def answer(reply):
        assert server.recv(1) == b"?"
        server.sendall(reply)

    answer(SIZED)  # before the run
    answer(SIZED.replace(OK, OK + b"Connection: close\r\n"))
    server = generate.accept()
    answer(b"")
    time.sleep(0.1)  # The three requests that are left all fall due meanwhile.
    server.close()
    server = generate.accept()
    for _ in range(3):
        answer(SIZED)

    output, errors = process.communicate(timeout=DEADLINE)
    assert process.returncode == 0, errors
    responses, _, median, _, _, reconnects, retries = map(float, output.split()[1:])
    assert (responses, reconnects, retries) == (4, 2, 1)
    assert median > 0.09


@pytest.mark.parametrize(
    "status, echo, complaint",
    [(b"200", b"", "the status is not 101"), (b"101", b"hullo", "the body is wrong")],
)
def test_a_wrong_websocket_response_ends_the_run(status, echo, complaint, generate):
    process, server = generate("ws")
    assert b"Upgrade: websocket" in server.recv(1024)
    server.sendall(b"HTTP/1.1 " + status + b" \r\n\r\n")
    if server.recv(1):
        server.sendall(echo)
    assert process.wait(DEADLINE) == 1
    assert complaint in process.stderr.read().decode()


def http2_response(status, body):
    """The server's SETTINGS, and stream 1 with a status from HPACK's static table."""
    head = b"\0\0\0\4\0\0\0\0\0" + b"\0\0\1\1\4\0\0\0\1" + {200: b"\x88", 500: b"\x8e"}[status]
    return head + bytes([0, 0, len(body), 0, 1, 0, 0, 0, 1]) + body


@pytest.mark.parametrize(
    "reply, complaint",
    [
        (http2_response(200, b"hullo"), "the wrong body"),
        (http2_response(200, b"hell"), "not a whole 200"),
        (http2_response(500, b"hello"), "not a whole 200"),
    ],
)
def test_a_wrong_http2_response_ends_the_run(reply, complaint, generate):
    process, server = generate("h2")
    assert server.recv(3) == b"PRI"
    server.sendall(reply)
    assert process.wait(DEADLINE) == 1
    assert complaint in process.stderr.read().decode()


@pytest.mark.parametrize(
    "protocol, reply, complaint",
    [
        ("bare", b"hullo", "the body is wrong"),
        ("udp", b"hullo", "the body is wrong"),
        ("udp", b"hell", "a datagram has 4 bytes of 5"),
        ("http", SIZED.replace(b"200", b"503"), "the status is not 200"),
        ("http", SIZED.replace(b"hello", b"hullo"), "the body is wrong"),
        ("http", CHUNKED.replace(b"llo", b"lls"), "the body is wrong"),
        ("http", OK + b"Content-Length: 4\r\n\r\nhell", "the body has 4 bytes of 5"),
        ("http", OK + b"Content-Length: 6\r\n\r\nhello!", "the body is wrong"),
        ("http", SIZED * 2, "more responses than requests"),
        ("http", SIZED[:-1], "the server closed a connection"),
        ("http-close", b"", "the server closed a connection"),
    ],
)
def test_a_wrong_response_ends_the_run(protocol, reply, complaint, generate):
    process, server = generate(protocol)
    assert server.recv(1) == b"?"
    server.sendall(reply)
    server.close()

    output, errors = process.communicate(timeout=DEADLINE)
    assert (process.returncode, output) == (1, b"")
    assert complaint in errors.decode()
