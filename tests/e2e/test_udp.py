"""Servers on UDP: what they answer, and that no change of their workers drops a datagram."""

import contextlib
import os
import selectors
import shutil
import signal
import socket
import threading
from collections import Counter

import pytest
from support import BUILD, DEADLINE, connect, free_port, is_running, wait_until
from support.admin import ADMIN, Admin
from support.commands import Commands

DATAGRAMS = "tests/e2e/programs/datagrams"
ANY_PORT = "udp:127.0.0.1:0"
DROPPED = 'fyke_datagrams_dropped_total{{reason="{}"}}'


def split(address):
    host, _, port = address.removeprefix("udp:").rpartition(":")
    return host.strip("[]"), int(port)


@pytest.fixture
def dial(cleanup):
    """A connected socket, which takes datagrams only from the address that it was given."""

    def dial(address):
        host, port = split(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        client = cleanup.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        client.settimeout(DEADLINE)
        client.connect((host, port))
        return client

    return dial


def answer(client):
    word, slot, pid, text = client.recv(65536).decode().split(" ", 3)
    return word, int(slot), int(pid), text


def ask(client, text="hello"):
    client.send(text.encode())
    word, slot, pid, echoed = answer(client)
    assert echoed == text
    return word, slot, pid


def client_of_slot(dial, address, slot):
    """Returns the worker's pid too."""

    def attempt():
        client = dial(address)
        _, found, pid = ask(client)
        return (client, pid) if found == slot else None

    return wait_until(attempt, f"a client of slot {slot}")


def send_numbers(client, count):
    for number in range(count):
        client.send(b"%d" % number)


def assert_numbers_answered(client, count):
    assert sorted(int(answer(client)[3]) for _ in range(count)) == list(range(count))


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: ") T " in open(f"/proc/{pid}/stat").read(), "the process to stop")


def sockets_on(address):
    with open("/proc/net/udp") as table:
        return sum(line.split()[1].endswith(f":{split(address)[1]:04X}") for line in table)


class Traffic:
    """Sends numbered datagrams from many ports, never more at once than a socket can queue."""

    WINDOW = 64

    def __init__(self, clients):
        self.sent = 0
        self.answers = Counter()
        self._clients = clients
        self._ending = False
        self._error = None
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, kind, *_):
        self._ending = True
        self._thread.join()
        assert kind or not self._error, self._error
        assert kind or self.answers == Counter(range(self.sent)), "each is answered once"

    def wait_for_more(self):
        goal = len(self.answers) + 2 * self.WINDOW
        wait_until(lambda: len(self.answers) > goal or self._error, "more answers")

    def _run(self):
        try:
            with selectors.DefaultSelector() as selector:
                for client in self._clients:
                    selector.register(client, selectors.EVENT_READ)
                while not self._ending or len(self.answers) < self.sent:
                    self._step(selector)
        except (OSError, AssertionError) as error:
            self._error = error

    def _step(self, selector):
        may_send = not self._ending and self.sent - len(self.answers) < self.WINDOW
        for _ in range(4 * may_send):
            self._clients[self.sent % len(self._clients)].send(b"%d" % self.sent)
            self.sent += 1
        ready = selector.select(0 if may_send else DEADLINE)
        assert ready or may_send, f"{self.sent - len(self.answers)} of {self.sent} were lost"
        for key, _ in ready:
            self.answers[int(answer(key.fileobj)[3])] += 1


@pytest.mark.parametrize("listen", [ANY_PORT, "udp:[::1]:0", "udp:0"])
def test_echo_keeps_each_datagram_whole(serve, dial, listen):
    server = serve("examples/udp-echo", "--workers", 1, listen=listen)
    client = dial(server.address)
    for size in (0, 1, 1472, 65527 if "::" in listen else 65507):
        message = os.urandom(size)
        client.send(message)
        assert client.recv(65536) == message
    assert not server.complaints


def test_a_wildcard_replies_from_the_address_that_was_asked(serve, dial):
    server = serve(DATAGRAMS, "--workers", 2, "--listen", "udp:0.0.0.0:0", listen="udp:[::]:0")
    wait_until(lambda: len(server.addresses) == 2, "both addresses")
    (_, ipv4_port), (_, ipv6_port) = map(split, server.addresses)
    for host in ("127.0.0.1", "127.0.0.2", "127.9.8.7"):
        ask(dial(f"{host}:{ipv4_port}"))
    ask(dial(f"[::1]:{ipv6_port}"))


def test_status_and_the_log_show_udp_beside_tcp_on_one_port(serve, dial, environment, tmp_path):
    config = tmp_path / "server.conf"
    free_for_tcp = (f"127.0.0.1:{free_port()}" for _ in range(100))
    tcp = next(address for address in free_for_tcp if not sockets_on(address))
    config.write_text(f"listen = udp:{tcp}\n")
    server = serve(DATAGRAMS, "--workers", 1, "--config", config, listen=None)
    command = Commands(DATAGRAMS, environment)
    assert server.address in command("status", "--listen", server.address).out
    assert command("status", "--listen", tcp).status != 0

    config.write_text(f"listen = udp:{tcp}\nlisten = {tcp}\nfurther = {ANY_PORT}\n")
    assert server.reload() == "finished"
    assert server.addresses[:2] == [f"udp:{tcp}", tcp]
    assert all(f" {each}\n" in command("status").out for each in server.addresses)
    ask(dial(server.addresses[0]))
    ask(dial(server.addresses[2]))
    with connect(tcp) as stream:
        stream.sendall(b"x")
        assert stream.recv(1) == b"x"


@pytest.mark.parametrize(
    "program, arguments, error",
    [
        ("examples/hello", ["--listen", ANY_PORT], "this program does not serve UDP"),
        ("examples/udp-echo", ["--listen", "127.0.0.1:0"], "this program needs udp:HOST:PORT"),
        ("examples/udp-echo", ["--listen", "udp:unix:/a"], "udp:[IPV6]:PORT"),
        ("examples/udp-echo", ["--listen", "udp:127.0.0.1:65536"], "udp:[IPV6]:PORT"),
        ("examples/udp-echo", ["--admin", ANY_PORT], "--admin"),
        ("examples/udp-echo", ["--tls-cert", "a.pem"], "--tls-cert does not apply to UDP"),
        ("examples/udp-echo", ["--listen", "udp:9", "--listen", "udp:0.0.0.0:9"], "on both"),
    ],
)
def test_a_wrong_address_is_refused(environment, program, arguments, error):
    outcome = Commands(program, environment)("--check", *arguments)
    assert outcome.status != 0 and error in outcome.err


def test_a_port_is_not_shared_by_mistake(serve, launch, cleanup):
    def assert_refused(address):
        second = launch("examples/udp-echo", "--listen", address)
        assert second.wait() == 1
        assert f"cannot listen on {address}: Address already in use" in second.log

    server = serve("examples/udp-echo", "--workers", 2, listen=ANY_PORT)
    assert_refused(server.address)

    other = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    with pytest.raises(OSError, match="in use"):
        other.bind(split(server.address))
    other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    other.bind(("127.0.0.2", 0))
    assert_refused("udp:127.0.0.2:%d" % other.getsockname()[1])


def test_bad_datagrams_cost_only_themselves_and_are_counted(serve, dial):
    server = serve(DATAGRAMS, "--workers", 1, *ADMIN, listen=ANY_PORT)
    admin = Admin(server)
    client, pid = client_of_slot(dial, server.address, 0)

    freeze(pid)  # so that they are read as one batch
    with dial(server.address) as gone:
        gone.send(b"its answer meets a closed port")
    for text in ("first", "x" * 1001, "huge", "fail", "y" * 1000, "fail", "last"):
        client.send(text.encode())
    os.kill(pid, signal.SIGCONT)
    assert [answer(client)[2:] for _ in range(3)] == [
        (pid, text) for text in ("first", "y" * 1000, "last")
    ]

    admin.wait_for("fyke_datagrams_sent_total", 5)
    metrics = admin.metrics()
    assert metrics["fyke_datagrams_received_total"] == 9
    assert metrics[DROPPED.format("too_long")] == metrics[DROPPED.format("unsent")] == 1
    assert metrics["fyke_received_bytes_total"] > 2000 and metrics["fyke_sent_bytes_total"] > 1000
    assert "dropping a datagram: Message too long" in server.log

    freeze(pid)
    for _ in range(200):
        client.send(bytes(60000))
    os.kill(pid, signal.SIGCONT)

    def are_all_counted():
        metrics = admin.metrics()
        overflowed = metrics[DROPPED.format("overflow")]
        return overflowed and overflowed + metrics["fyke_datagrams_received_total"] == 209

    wait_until(are_all_counted, "each datagram to be counted once")


def test_status_and_top_count_datagrams(serve, dial, environment):
    server = serve(DATAGRAMS, "--workers", 1, listen=ANY_PORT)
    client, command = dial(server.address), Commands(DATAGRAMS, environment)

    def worker_row(*arguments):
        heading, _, row = command(*arguments).out.splitlines()[-3:]
        return dict(zip(heading.split(), row.split(), strict=True))

    client.send(bytes(1001))
    ask(client)
    assert worker_row("status").items() >= {("DGRAMS", "2"), ("DROPS", "1")}
    with Traffic([client]):
        wait_until(lambda: worker_row("top", "--interval", "100ms")["DGRAM/S"] != "0", "a rate")


@pytest.mark.parametrize("reloads", [10, pytest.param(100, marks=pytest.mark.soak)])
def test_no_datagram_is_lost_through_reloads_and_scaling(
    serve, dial, environment, tmp_path, reloads
):
    program, config, broken = (tmp_path / name for name in ("datagrams", "server.conf", "broken"))
    shutil.copy(BUILD / DATAGRAMS, program)
    config.write_text("workers = 2\n")
    server = serve(program, "--config", config, "--broken", broken, listen=ANY_PORT)
    command = Commands(program, environment)

    with Traffic([dial(server.address) for _ in range(32)]) as traffic:
        for number in range(reloads):
            config.write_text(f"word = w{number}\nworkers = {(2, 3, 1, 2, 2)[number % 5]}\n")
            if number % 5 == 0:  # an upgrade
                program.unlink()
                shutil.copy(BUILD / DATAGRAMS, program)
            if number % 5 == 1:  # undone after two of three workers have been replaced
                broken.write_text("2")
                assert server.reload() == "failed: a new worker did not get ready"
                traffic.wait_for_more()
                broken.unlink()
            assert server.reload() == "finished"
            if number % 5 == 3:
                for workers in (4, 1, 2):
                    assert command("scale", workers).status == 0
                    traffic.wait_for_more()
            traffic.wait_for_more()

    server.wait_for_workers(2)
    assert sockets_on(server.address) == 2
    assert {ask(dial(server.address))[:2] for _ in range(64)} == {
        (f"w{reloads - 1}", slot) for slot in (0, 1)
    }


def test_a_killed_worker_leaves_its_queue_to_the_next(serve, dial):
    server = serve(DATAGRAMS, "--workers", 2, listen=ANY_PORT)
    client, pid = client_of_slot(dial, server.address, 1)
    freeze(pid)
    send_numbers(client, 100)
    os.kill(pid, signal.SIGKILL)
    assert [answer(client)[3] for _ in range(100)] == [str(number) for number in range(100)]


def test_a_new_slot_gets_no_datagram_until_its_worker_is_ready(serve, dial, tmp_path):
    broken = tmp_path / "broken"
    broken.write_text("1")
    server = serve(DATAGRAMS, "--workers", 1, "--broken", broken, listen=ANY_PORT)
    server.signal(signal.SIGTTIN)
    server.wait_for_log("worker 1 .* exited")
    assert {ask(dial(server.address))[1] for _ in range(32)} == {0}
    broken.unlink()
    client_of_slot(dial, server.address, 1)


@pytest.mark.parametrize("listen", ["udp:0.0.0.0:0", "udp:[::]:0"])
@pytest.mark.parametrize("is_dead", [False, True])
def test_scaling_down_serves_a_removed_slots_queue(serve, dial, tmp_path, listen, is_dead):
    broken = tmp_path / "broken"
    server = serve(DATAGRAMS, "--workers", 2, "--broken", broken, listen=listen)
    address = server.address.replace("0.0.0.0", "127.0.0.2").replace("[::]", "[::1]")
    client, pid = client_of_slot(dial, address, 1)
    freeze(pid)
    send_numbers(client, 100)
    if is_dead:
        broken.write_text("1")
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_running(pid), "the worker to die")

    server.signal(signal.SIGTTOU)
    assert_numbers_answered(client, 100)
    assert ask(client)[1] == 0
    server.wait_for_workers(1)


def test_a_queue_that_is_not_read_is_dropped_after_the_drain_timeout(serve, dial):
    server = serve(DATAGRAMS, "--workers", 2, "--drain-timeout", "100ms", listen=ANY_PORT)
    client, _ = client_of_slot(dial, server.address, 1)
    client.send(b"pause")
    send_numbers(client, 100)
    server.signal(signal.SIGTTOU)
    server.wait_for_log("dropping the datagrams that worker 1 has not read")
    assert ask(client)[1] == 0
    server.wait_for_workers(1)
    assert sockets_on(server.address) == 1


def test_a_leaving_worker_can_answer_late_and_a_stop_serves_the_queue(serve, dial):
    server = serve(DATAGRAMS, "--workers", 1, listen=ANY_PORT)
    client = dial(server.address)
    client.send(b"hold")
    _, _, old = ask(client)
    assert server.reload() == "finished"
    assert answer(client)[2:] == (old, "hold")

    (pid,) = server.wait_for_workers(1)
    freeze(pid)
    send_numbers(client, 100)
    server.stop()
    assert_numbers_answered(client, 100)


def test_a_reload_can_widen_an_address_and_remove_one(serve, dial, tmp_path):
    config = tmp_path / "server.conf"
    config.write_text(f"listen = {ANY_PORT}\nfurther = {ANY_PORT}\n")
    server = serve(DATAGRAMS, "--workers", 2, "--config", config, listen=None)
    main, further = wait_until(lambda: server.addresses[1:] and server.addresses, "both addresses")
    port = split(main)[1]

    with Traffic([dial(main) for _ in range(16)]) as traffic:
        for host in ("0.0.0.0", "127.0.0.1", "0.0.0.0"):
            config.write_text(f"listen = udp:{host}:{port}\n")
            assert server.reload() == "finished"
            traffic.wait_for_more()
    ask(dial(f"127.0.0.2:{port}"))
    wait_until(lambda: (sockets_on(main), sockets_on(further)) == (2, 0), "the old ones to close")


@pytest.mark.parametrize("broken_slot", [0, 1])
def test_a_failed_reload_to_a_narrower_address_loses_nothing(serve, dial, tmp_path, broken_slot):
    config, broken = tmp_path / "server.conf", tmp_path / "broken"
    config.write_text("listen = udp:0.0.0.0:0\n")
    server = serve(DATAGRAMS, "--workers", 2, "--config", config, "--broken", broken, listen=None)
    narrower = server.address.replace("0.0.0.0", "127.0.0.1")

    with Traffic([dial(narrower) for _ in range(16)]) as traffic:
        config.write_text(f"listen = {narrower}\n")
        broken.write_text(str(broken_slot))
        assert server.reload() == "failed: a new worker did not get ready"
        traffic.wait_for_more()
    wait_until(lambda: sockets_on(narrower) == 2, "the new sockets to close")


def test_statsd_counts_through_reloads_and_scaling(serve, dial, environment):
    server = serve("examples/statsd", "--workers", 2, "--report", "127.0.0.1:0", listen=ANY_PORT)
    report = wait_until(lambda: server.addresses[1:], "the report's address")[0]
    command = Commands("examples/statsd", environment)
    clients = [dial(server.address) for _ in range(20)]

    def counters():
        with connect(report) as stream, contextlib.closing(stream.makefile()) as lines:
            return {name: float(value) for name, value in map(str.split, lines)}

    ignored = [b"", b"a", b"a:|c", b"a:1|g", b"a:1|c|@0", b"a:nan|c", b"a b:1|c", b"a:1|c\0"]
    clients[0].send(b"\n".join([*ignored, b"a" * 120 + b":1|c", b"sampled:2|c|@0.25"]))
    changes = [["reload"], ["scale", 3], ["scale", 1], ["reload"]]
    for rounds, change in enumerate(changes, 1):
        running = command.start(*change)
        for _ in range(5):
            for number, client in enumerate(clients):
                client.send(b"all:1|c\nown.%d:2|c\n" % number)
        running.communicate(timeout=DEADLINE)
        assert running.returncode == 0
        own = {f"own.{number}": 10 * rounds for number in range(20)}
        expected = {"sampled": 8, "all": 100 * rounds, **own}
        wait_until(lambda: counters() == expected, "every count")
    assert not server.complaints
