"""Clients that stop inside a TLS handshake or record stay within --memory, and others get in."""

import contextlib
import functools
import os
import re
import resource
import select
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import DEADLINE, connect, wait_until
from support.tls import HttpsConnection, make_identity, trusting

MEMORY = 16 << 20
ILLEGAL_PARAMETER = b"\x15\x03\x03\x00\x02\x02\x2f"


@pytest.fixture(autouse=True)
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.fixture
def authority(tmp_path):
    return make_identity(tmp_path, "authority")


@pytest.fixture
def context(authority):
    return trusting(authority)


@pytest.fixture
def start(serve, tmp_path, authority):
    options = [*make_identity(tmp_path, "server", authority).options, "--memory", MEMORY]
    return functools.partial(serve, "examples/hello", "--workers", 1, *options)


def is_served(server, context):
    with HttpsConnection(server.address, context) as client:
        return client.request("GET", "/").status == 200


def peak_memory(server):
    status = Path(f"/proc/{server.workers[0]}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


def in_records(message, size=16384):
    parts = [message[at:at + size] for at in range(0, len(message), size)]
    return b"".join(b"\x16\x03\x01" + len(part).to_bytes(2, "big") + part for part in parts)


def start_of_hello(length, sent):
    return b"\x01" + length.to_bytes(3, "big") + bytes(sent)


def whole_hello(context):
    output = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), output, server_hostname="localhost").do_handshake()
    return output.read()


def hello_without_a_key():
    """A TLS 1.3 hello with no key share, to which the server answers by asking for another."""
    extensions = bytes.fromhex("002b0003020304 000a00040002001d 000d000400020403 003300020000")
    body = b"\x03\x03" + bytes(32) + bytes.fromhex("00 00021301 0100")
    body += len(extensions).to_bytes(2, "big") + extensions
    return in_records(start_of_hello(len(body), 0) + body)


STALLS = {
    "inside a huge hello": lambda _: in_records(start_of_hello(130_000, 120_000)),
    "inside a large hello": lambda _: in_records(start_of_hello(32_000, 30_000)),
    "after a whole hello": whole_hello,
    "inside a retried hello": lambda _: hello_without_a_key()
    + in_records(start_of_hello(130_000, 120_000)),
}


@pytest.mark.plain
@pytest.mark.parametrize("stall", STALLS)
def test_stalled_handshakes_stay_within_memory_and_a_client_gets_in(start, context, cleanup, stall):
    server, opening = start(), STALLS[stall](context)
    assert is_served(server, context)
    before = peak_memory(server)
    for _ in range(600):
        stream = cleanup.enter_context(connect(server.address))
        stream.setblocking(False)
        with contextlib.suppress(ConnectionError):
            stream.send(opening)
    assert is_served(server, context)
    assert peak_memory(server) - before < MEMORY + (2 << 20)  # and the connections' own state


def test_a_burst_of_handshakes_that_does_not_fit_waits_and_is_served(start, context, cleanup):
    server, clients = start(), []
    for _ in range(200):
        stream = context.wrap_socket(
            connect(server.address), server_hostname="localhost", do_handshake_on_connect=False)
        clients.append(cleanup.enter_context(stream))
    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(ssl.SSLSocket.do_handshake, clients))
    assert all(client.cipher() for client in clients)


@pytest.mark.parametrize(
    "opening",
    [in_records(start_of_hello(32 * 1024 + 1, 0)), in_records(start_of_hello(130_000, 0), 1),
     in_records(start_of_hello(500, 124), 1)],
    ids=["too large", "with its header in pieces", "in too many records"],
)
def test_a_hello_past_the_limit_is_refused_at_once(start, opening):
    stream = start().connect()
    stream.sendall(opening)
    assert stream.recv(100) == ILLEGAL_PARAMETER


def test_a_retried_hello_has_the_same_limit(start):
    stream = start().connect()
    stream.sendall(hello_without_a_key() + in_records(start_of_hello(32 * 1024 + 1, 0)))
    with stream.makefile("rb") as file:
        answer = file.read()
    assert answer.startswith(b"\x16") and answer.endswith(ILLEGAL_PARAMETER)


def test_a_client_that_has_to_retry_its_hello_is_served(start, tmp_path):
    config = tmp_path / "openssl.cnf"
    config.write_text("openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n"
                      "[c]\nGroups = P-256\n")
    server = start(env={"OPENSSL_CONF": str(config)})
    command = ["openssl", "s_client", "-connect", server.address, "-ign_eof", "-msg"]
    result = subprocess.run([*command, "-groups", "X25519:P-256"], capture_output=True,
                            input=b"GET / HTTP/1.0\r\n\r\n", timeout=DEADLINE)
    assert result.stdout.count(b"ClientHello") == 2 and b"Hello, World!" in result.stdout


def test_a_hello_may_come_in_small_records(start, context):
    stream = start().connect()
    stream.sendall(in_records(whole_hello(context)[5:], 16))
    assert stream.recv(1) == b"\x16"


def test_the_oldest_partial_records_make_way(start, context, cleanup):
    server, streams = start(), []
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    for _ in range(700):
        with HttpsConnection(server.address, context) as client:
            assert client.request("GET", "/").status == 200
            stream = socket.socket(fileno=os.dup(client.socket.fileno()))
        streams.append(cleanup.enter_context(stream))
        stream.send(b"\x17\x03\x03\x40\x00 and no more")
    server.wait_for_log("dropped the .* oldest unfinished")
    watcher = select.poll()
    watcher.register(streams[0], select.POLLRDHUP)
    wait_until(lambda: watcher.poll(0), "the oldest to be dropped")
    assert is_served(server, context)


@pytest.mark.parametrize(
    "extra, names, is_admitted", [(9, 1, True), (10, 1, False), (1, 1000, False)],
    ids=["10 certificates", "11 certificates", "over 32 KiB"],
)
def test_a_clients_chain_is_limited(start, context, authority, tmp_path, extra, names, is_admitted):
    server = start("--tls-client-ca", authority.certificate)
    client = make_identity(tmp_path, "client", authority)
    padding = make_identity(tmp_path, "padding", hosts=",".join([f"DNS:{'x' * 40}"] * names))
    chain = tmp_path / "chain"
    chain.write_text(client.certificate.read_text() + padding.certificate.read_text() * extra)
    context.load_cert_chain(chain, client.key)
    with contextlib.nullcontext() if is_admitted else pytest.raises(ssl.SSLError):
        assert is_served(server, context)
