"""A proxied connection moves as a pair: the client's socket and the upstream's."""

import contextlib
import os
import random
import resource
import select
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import DEADLINE, is_running, wait_until
from support.migrating import replace_workers, retire, wait_for_exit
from support.processes import descriptors
from support.tls import connect_tls, make_identity, trusting

BLOCK = random.Random(1).randbytes(1 << 16)
DIRECTIONS = pytest.mark.parametrize("direction", [1, -1], ids=["to upstream", "to client"])


@pytest.fixture
def upstream(cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(DEADLINE)
    return listener


@pytest.fixture
def proxy(serve, upstream):
    """Its drain takes longer than any test waits, so a worker that exits has moved everything."""
    address = f"127.0.0.1:{upstream.getsockname()[1]}"
    return serve("examples/proxy", "--workers", 1, "--upstream", address, "--drain-timeout", "10m")


@pytest.fixture
def open_pair(proxy, upstream, cleanup):
    def open_pair():
        client = proxy.connect()
        far = cleanup.enter_context(upstream.accept()[0])
        far.settimeout(DEADLINE)
        assert_relays([(client, far)])
        return client, far

    return open_pair


def assert_relays(pairs):
    for number, pair in enumerate(pairs):
        for writer, reader in pair, pair[::-1]:
            writer.sendall(b"%d" % number)
            assert reader.recv(100) == b"%d" % number


def read_to_end(stream):
    with stream.makefile("rb") as file:
        return file.read()


def send_until_pushed_back(stream):
    sent = bytearray()
    while select.select([], [stream], [], 0.2)[1]:
        sent += BLOCK[: stream.send(BLOCK)]
        assert len(sent) < 60 << 20
    return sent


def hears(writer, reader):
    with contextlib.suppress(ConnectionError):
        writer.sendall(b"?")
    try:
        return reader.recv(1) == b"?"
    except ConnectionResetError:
        return False


def sockets(pid):
    return sum(target.startswith("socket:") for target in descriptors(pid))


def test_pairs_outlive_reloads_and_scaling_without_connecting_again(proxy, upstream, open_pair):
    pairs = [open_pair() for _ in range(40)]
    held = sockets(proxy.workers[0])
    for _ in range(2):
        (old,) = proxy.workers
        assert proxy.reload() == "finished"
        wait_for_exit(old)
        assert_relays(pairs)
    assert sockets(proxy.workers[0]) == held
    proxy.signal(signal.SIGTTIN)
    wait_until(lambda: [sockets(pid) for pid in proxy.workers] == [held - 40] * 2, "an even load")
    assert_relays(pairs)
    assert not select.select([upstream], [], [], 0)[0]


def test_the_unsent_bytes_of_both_sides_move_and_still_push_back(proxy, open_pair):
    pair = open_pair()
    sent = [send_until_pushed_back(side) for side in pair]
    for _ in range(2):
        replace_workers(proxy)
        for side, so_far in zip(pair, sent):
            so_far += send_until_pushed_back(side)
    for side in pair:
        side.shutdown(socket.SHUT_WR)
    replace_workers(proxy)
    assert [read_to_end(side) for side in pair[::-1]] == sent


@DIRECTIONS
def test_a_half_closed_pair_moves_and_then_ends_cleanly(proxy, open_pair, direction):
    idle = sockets(proxy.workers[0])
    asker, answerer = open_pair()[::direction]
    asker.sendall(b"question")
    asker.shutdown(socket.SHUT_WR)
    assert read_to_end(answerer) == b"question"
    sent = send_until_pushed_back(answerer)
    replace_workers(proxy)
    replace_workers(proxy)
    answerer.close()
    assert read_to_end(asker) == sent
    wait_until(lambda: sockets(proxy.workers[0]) == idle, "both sides to be closed")


def test_a_worker_that_dies_in_a_move_costs_whole_pairs_only(proxy, open_pair):
    pairs = [open_pair() for _ in range(200)]
    (old,) = proxy.workers
    held = sockets(old)
    os.kill(old, signal.SIGTERM)
    wait_until(lambda: not is_running(old) or sockets(old) < held - 4, "the first pairs to leave")
    with contextlib.suppress(ProcessLookupError):
        os.kill(old, signal.SIGKILL)
    wait_for_exit(old)
    outcomes = {(hears(*pair), hears(*pair[::-1])) for pair in pairs}
    assert outcomes - {(False, False)} == {(True, True)}


def test_a_worker_without_descriptors_keeps_its_pairs_until_it_can_send_them(proxy, open_pair):
    pairs = [open_pair() for _ in range(3)]
    (old,) = proxy.workers
    limits = resource.prlimit(old, resource.RLIMIT_NOFILE)
    resource.prlimit(old, resource.RLIMIT_NOFILE, (3, limits[1]))
    retire(proxy, old)
    for _ in range(50):
        assert_relays(pairs)
    assert old in proxy.workers
    resource.prlimit(old, resource.RLIMIT_NOFILE, limits)
    wait_for_exit(old)
    assert_relays(pairs)


def test_pairs_wait_for_a_worker_that_has_descriptors_and_outlive_its_death(proxy, open_pair):
    pairs = [open_pair() for _ in range(10)]
    (old,) = proxy.workers
    limits = resource.prlimit(old, resource.RLIMIT_NOFILE)
    resource.prlimit(old, resource.RLIMIT_NOFILE, (3, limits[1]))
    retire(proxy, old)
    (new,) = set(proxy.workers) - {old}
    resource.prlimit(new, resource.RLIMIT_NOFILE, (len(descriptors(new)) + 1, limits[1]))
    resource.prlimit(old, resource.RLIMIT_NOFILE, limits)
    wait_for_exit(old)
    for client, _ in pairs:
        client.sendall(b"meanwhile")
    os.kill(new, signal.SIGKILL)
    assert [far.recv(100) for _, far in pairs] == [b"meanwhile"] * len(pairs)
    assert_relays(pairs)


def test_a_pair_whose_move_is_cancelled_by_a_stop_works_to_its_end(proxy, open_pair):
    client, far = open_pair()
    sent = send_until_pushed_back(far)
    (old,) = proxy.workers
    limits = resource.prlimit(old, resource.RLIMIT_NOFILE)
    resource.prlimit(old, resource.RLIMIT_NOFILE, (3, limits[1]))
    retire(proxy, old)
    (new,) = set(proxy.workers) - {old}
    proxy.signal(signal.SIGTERM)
    wait_for_exit(new)
    resource.prlimit(old, resource.RLIMIT_NOFILE, limits)
    far.shutdown(socket.SHUT_WR)
    assert read_to_end(client) == sent
    client.close()
    assert read_to_end(far) == b""
    assert proxy.wait() == 0


def test_a_pair_moves_with_tls_on_both_sides(serve, upstream, tmp_path, cleanup):
    authority = make_identity(tmp_path, "authority")
    identity = make_identity(tmp_path, "server", authority)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.certificate, identity.key)
    options = ["--upstream", f"127.0.0.1:{upstream.getsockname()[1]}", "--drain-timeout", "10m"]
    proxy = serve("tests/e2e/programs/tls_proxy", "--workers", 1, *options, *identity.options)
    client = cleanup.enter_context(connect_tls(proxy.address, trusting(authority)))
    plain = upstream.accept()[0]
    plain.settimeout(DEADLINE)
    (old,) = proxy.workers
    retire(proxy, old)  # while the upstream's handshake is under way
    far = cleanup.enter_context(context.wrap_socket(plain, server_side=True))
    wait_for_exit(old)

    data = BLOCK * 300
    for writer, reader in (client, far), (far, client):
        with ThreadPoolExecutor(1) as pool, reader.makefile("rb") as file:
            sending = pool.submit(writer.sendall, data)
            for _ in range(3):
                replace_workers(proxy)
                assert file.read(len(data) // 3) == BLOCK * 100
            sending.result()
    with ThreadPoolExecutor(1) as pool:
        closing = pool.submit(client.unwrap)
        assert far.recv(1) == b""
        replace_workers(proxy)
        far.unwrap().close()
        closing.result()
