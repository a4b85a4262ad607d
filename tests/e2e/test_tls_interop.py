"""Each version and cipher against other TLS stacks, across moves and key updates."""

import contextlib
import os
import re
import subprocess
from typing import NamedTuple

import pytest

from support import DEADLINE, wait_until
from support.browser import another_site, chromium
from support.migrating import replace_workers, wait_for_exit
from support.tls import RSA, make_identity


class Suite(NamedTuple):
    name: str  # OpenSSL's
    version: str
    cipher: str  # GnuTLS's names for the parts
    exchange: str = ""


SUITES = [
    Suite("TLS_AES_128_GCM_SHA256", "1.3", "AES-128-GCM"),
    Suite("TLS_AES_256_GCM_SHA384", "1.3", "AES-256-GCM"),
    Suite("TLS_CHACHA20_POLY1305_SHA256", "1.3", "CHACHA20-POLY1305"),
    *(
        Suite(f"{exchange}-{name}", "1.2", cipher, exchange)
        for exchange in ("ECDHE-ECDSA", "ECDHE-RSA")
        for name, cipher in [
            ("AES128-GCM-SHA256", "AES-128-GCM"),
            ("AES256-GCM-SHA384", "AES-256-GCM"),
            ("CHACHA20-POLY1305", "CHACHA20-POLY1305"),
        ]
    ),
]

SIZES = [2, 1_000, 17_000]  # the last is more than a record


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identities")
    authority = make_identity(folder, "authority")
    ec = make_identity(folder, "ec", authority)
    rsa = make_identity(folder, "rsa", authority, key_type=RSA)
    return ec, rsa


class CommandLineClient:
    """A program that connects its standard input and output to a server, and never reconnects."""

    def __init__(self, cleanup, folder, suite, address):
        self.suite = suite
        self._sent = b""
        self._output = folder / f"{suite.name}.out"
        self._logs = [folder / f"{suite.name}.{kind}" for kind in ("err", "log")]
        self._logs[1].touch()
        with self._output.open("wb") as output, self._logs[0].open("wb") as errors:
            streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": errors}
            command = self.command(address, self._logs[1])
            self._process = subprocess.Popen(command, bufsize=0, **streams)
        cleanup.enter_context(self._process)
        cleanup.callback(self._process.kill)

    @property
    def log(self):
        return "".join(path.read_text() for path in self._logs)

    def send(self, size):
        """Digits, which neither program takes for a command."""
        line = os.urandom(size // 2).hex().encode()[1:] + b"\n"
        self._process.stdin.write(line)
        self._sent += line

    def expect_echo(self):
        def has_come():
            assert self._process.poll() is None, self.log[-2000:]
            return self._output.stat().st_size >= len(self._sent)

        wait_until(has_come, f"the echo with {self.suite.name}")
        assert self._output.read_bytes() == self._sent

    def update_keys(self):
        """Changes its own key, and asks the server to do the same."""
        earlier = self.log.count(self.UPDATING)
        self._process.stdin.write(self.UPDATE)
        wait_until(lambda: self.log.count(self.UPDATING) > earlier, "the key update")

    def finish(self):
        self._process.stdin.close()
        assert self._process.wait(DEADLINE) == 0, self.log[-2000:]


class OpenSsl(CommandLineClient):
    UPDATE, UPDATING = b"K\n", "KEYUPDATE"
    UPDATED = r"<<< .*KeyUpdate"

    def command(self, address, log):
        option = "-ciphersuites" if self.suite.version == "1.3" else "-cipher"
        version = f"-tls{self.suite.version.replace('.', '_')}"
        choice = [version, option, self.suite.name, "-servername", "localhost"]
        output = ["-brief", "-msg", "-msgfile", log]
        return ["openssl", "s_client", "-connect", address, *choice, *output]

    def has_agreed(self):
        return f"Ciphersuite: {self.suite.name}\n" in self.log


class GnuTls(CommandLineClient):
    UPDATE, UPDATING = b"^rekey^\n", "sending key update"
    UPDATED = r"received TLS 1.3 key update"

    def command(self, address, log):
        _, version, cipher, exchange = self.suite
        priority = f"NORMAL:-VERS-ALL:+VERS-TLS{version}:-CIPHER-ALL:+{cipher}"
        priority += f":-KX-ALL:+{exchange}" if exchange else ""
        options = ["--insecure", "--inline-commands", "--debug=4", f"--logfile={log}"]
        choice = [f"--priority={priority}", "--sni-hostname=localhost"]
        return ["gnutls-cli", *options, *choice, address]

    def has_agreed(self):
        _, version, cipher, _ = self.suite
        return re.search(rf"Description: \(TLS{version}.*\({cipher}\)", self.log)


@pytest.mark.parametrize("stack", [OpenSsl, GnuTls])
def test_each_suite_outlives_moves_and_key_updates(serve, cleanup, tmp_path, identities, stack):
    ec, rsa = identities
    server = serve("examples/echo", "--workers", 1, *ec.options, *rsa.options)
    clients = [stack(cleanup, tmp_path, suite, server.address) for suite in SUITES]
    updating = [client for client in clients if client.suite.version == "1.3"]

    def reload():
        [old] = server.workers
        assert server.reload() == "finished"
        wait_for_exit(old)

    def exchange(size, meanwhile=lambda: None):
        for client in clients:
            client.send(size)
        meanwhile()
        for client in clients:
            client.expect_echo()

    exchange(2)
    for size in SIZES:
        exchange(size, meanwhile=reload)
        for client in updating:
            client.update_keys()
        replace_workers(server)
        exchange(size)

    for client in clients:
        client.finish()
        assert client.has_agreed(), client.suite
        updates = len(re.findall(stack.UPDATED, client.log))
        assert updates == (len(SIZES) if client in updating else 0), client.suite
    assert server.complaints == []


# A WebSocket, since Chromium would quietly replace a lost HTTP connection.
CONNECT = """
    window.sockets = arguments[0].map((address) => new WebSocket(`wss://${address}`));
    return Promise.all(sockets.map((socket) => new Promise((resolve) => {
        socket.onopen = () => resolve("open");
        socket.onclose = () => resolve("closed");
    })));
"""

ASK = """
    return Promise.all(sockets.map((socket) => new Promise((resolve) => {
        socket.onmessage = (event) => resolve(event.data);
        socket.onclose = () => resolve("closed");
        if (socket.readyState === WebSocket.OPEN) socket.send(arguments[0]);
        else resolve("closed");
    })));
"""


@pytest.mark.thorough
def test_each_suite_outlives_moves_and_key_updates_in_chromium(serve, tmp_path, identities):
    """Chromium can neither be told a TLS 1.3 suite nor start a key update, so the server does."""
    ec, rsa = identities

    def start(suite):
        identity = rsa if suite.exchange == "ECDHE-RSA" else ec
        options = ["--workers", 1, "--suite", suite.name, *identity.options]
        return serve("tests/e2e/programs/one_suite", *options)

    servers = [start(suite) for suite in SUITES]
    keys = {suite: set() for suite in SUITES}

    with contextlib.ExitStack() as stack:
        page = stack.enter_context(chromium(tmp_path)).open(stack.enter_context(another_site()))
        assert page.run(CONNECT, [server.address for server in servers]) == ["open"] * len(SUITES)

        def exchange(text):
            for suite, answer in zip(SUITES, page.run(ASK, text), strict=True):
                assert answer != "closed", suite
                name, key, echo = answer.split()
                assert (name, echo) == (suite.name, text)
                keys[suite].add(key)

        for size in SIZES:
            exchange("update")
            for server in servers:
                replace_workers(server)
            exchange(os.urandom(size // 2).hex())

    for server, suite in zip(servers, SUITES):
        assert len(keys[suite]) == 1 + (len(SIZES) if suite.version == "1.3" else 0), suite
        assert server.complaints == []
