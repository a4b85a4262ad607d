"""What must hold for TLS's keys when connections move, and for the clients that hold them."""

import collections
import contextlib
import errno
import os
import signal
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import is_running, wait_until
from support.faults import FaultPlan, preloading
from support.tls import HttpsConnection, connect_tls, make_identity, trusting

VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


@pytest.fixture
def authority(tmp_path):
    return make_identity(tmp_path, "authority")


@pytest.fixture
def identity(tmp_path, authority):
    return make_identity(tmp_path, "server", authority)


def reload(server):
    old = server.workers
    assert server.reload() == "finished"
    wait_until(lambda: not any(map(is_running, old)), "the old workers to go")


def sealed(log):
    """The process, key and nonce of each record in the log of preload/nonces.c."""
    keys = {}
    for line in log.read_text().split("\n")[:-1]:
        pid, context, key, nonce = line.split()
        if key != "-":
            keys[pid, context] = key
        if nonce != "-":
            yield pid, keys[pid, context], nonce


def echo_until(stop, address, context):
    """A killed worker takes its connections along, but no record may ever be wrong."""
    while not stop.is_set():
        try:
            with connect_tls(address, context) as stream:
                while not stop.wait(0.001):
                    message = os.urandom(100)
                    stream.sendall(message)
                    assert stream.recv(100) == message
        except ConnectionError:
            pass
        except ssl.SSLError as error:
            assert "EOF" in str(error)


def test_no_nonce_repeats_while_moves_fail_and_workers_are_killed(
    serve, tmp_path, identity, authority
):
    log, plan = tmp_path / "nonces", FaultPlan(tmp_path / "plan")
    log.touch()
    libraries = f"{plan.env['LD_PRELOAD']} {preloading('nonces')['LD_PRELOAD']}"
    env = {**plan.env, "LD_PRELOAD": libraries, "NONCE_LOG": str(log)}
    server = serve("examples/echo", *identity.options, "--workers", 2, env=env)
    plan.add("sendmmsg", errno.ENOBUFS, one_in=2)
    stop = threading.Event()

    def most_owners_of_a_key():
        owners = {(pid, key) for pid, key, _ in sealed(log)}
        return max(collections.Counter(key for _, key in owners).values(), default=0)

    def replace_a_worker(kill):
        size = log.stat().st_size
        wait_until(lambda: log.stat().st_size > size + 5000, "more records")
        leaving, other = server.wait_for_workers(2)
        os.kill(leaving, signal.SIGTERM)
        if kill:  # in the middle of its moves, or of the other's
            wait_until(lambda: len(server.workers) != 2 or not is_running(leaving), "the new one")
            with contextlib.suppress(ProcessLookupError):
                os.kill(leaving if kill == "leaving" else other, signal.SIGKILL)
        wait_until(lambda: not is_running(leaving), "the worker to go")

    with ThreadPoolExecutor(8) as pool:
        clients = []
        for version in VERSIONS * 4:
            context = trusting(authority)
            context.maximum_version = version
            clients.append(pool.submit(echo_until, stop, server.address, context))
        try:
            for kill in (None, "leaving", None, "other", None):
                replace_a_worker(kill)
            for _ in range(3):
                reload(server)
            wait_until(lambda: most_owners_of_a_key() >= 2, "a moved key to be used")
            assert plan.strikes()[0] > 0
        finally:  # a repeat also breaks the clients, and must not hide behind that
            stop.set()
            plan.clear()
            uses = collections.Counter((key, nonce) for _, key, nonce in sealed(log))
            assert [use for use, count in uses.items() if count > 1] == [], "nonces repeat"
    for client in clients:
        client.result()


def shared_memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, mode = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if mode.startswith("r") and mode.endswith("s") and "memfd:" in line:
                memory.seek(start)
                yield memory.read(end - start)


@pytest.mark.plain  # under a sanitizer, buffers are on the heap
def test_keys_of_a_moved_connection_are_in_no_shared_memory(serve, tmp_path, identity, authority):
    options = ["--workers", 2, "--memory", "32M"]
    server = serve("examples/echo", *identity.options, *options)
    context = trusting(authority)
    context.keylog_filename = str(tmp_path / "keys")
    marker = os.urandom(8000)
    with connect_tls(server.address, context) as stream:
        for _ in range(2):
            for worker in server.workers:
                stream.sendall(marker)
                assert stream.recv(len(marker)) == marker
                os.kill(worker, signal.SIGTERM)
                wait_until(lambda: not is_running(worker), "the worker to go")
            server.wait_for_workers(2)
        stream.sendall(marker)
        assert stream.recv(len(marker)) == marker
        regions = [region for worker in server.workers for region in shared_memory_of(worker)]

    lines = (tmp_path / "keys").read_text().splitlines()
    secrets = [bytes.fromhex(line.split()[2]) for line in lines if "TRAFFIC_SECRET_0" in line]
    assert len(secrets) == 2 and any(marker[-100:] in region for region in regions)
    assert not any(secret in region for secret in secrets for region in regions)


@pytest.mark.parametrize("version", VERSIONS)
def test_reload_closes_only_the_clients_that_it_would_refuse(
    serve, tmp_path, identity, authority, cleanup, version
):
    kept, dropped = make_identity(tmp_path, "kept"), make_identity(tmp_path, "dropped")
    trusted = tmp_path / "trusted.pem"
    trusted.write_text(kept.certificate.read_text() + dropped.certificate.read_text())
    server = serve("examples/hello", *identity.options, "--tls-client-ca", trusted, "--workers", 1)

    def connect_twice(issuer):
        """The second connection resumes, so the server sees no chain from it."""
        middle = make_identity(tmp_path, "middle", issuer, is_authority=True)
        client = make_identity(tmp_path, "client", middle)
        chain = tmp_path / "chain.pem"
        chain.write_text(client.certificate.read_text() + middle.certificate.read_text())
        context, session = trusting(authority), None
        context.maximum_version = version
        context.load_cert_chain(chain, client.key)
        for resumes in (False, True):
            connection = cleanup.enter_context(HttpsConnection(server.address, context, session))
            assert connection.request("GET", "/").status == 200
            assert connection.socket.session_reused == resumes
            session = connection.socket.session
            yield connection

    welcome, unwelcome = list(connect_twice(kept)), list(connect_twice(dropped))
    trusted.write_text(kept.certificate.read_text())
    reload(server)
    assert [connection.request("GET", "/").status for connection in welcome] == [200, 200]
    for connection in unwelcome:
        with pytest.raises(ssl.SSLError, match="bad certificate"):
            connection.socket.recv(1)
