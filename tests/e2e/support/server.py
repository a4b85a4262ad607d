"""A built program, run as a server."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .http import HttpConnection
from .network import connect
from .processes import children, group
from .waiting import DEADLINE, wait_until

LISTENING = re.compile(r'listening on ([^\s"]+)[\s"]')
RELOADED = re.compile(r"\] reload (finished|failed: .*)\n")

# The master replaces a worker that dies of one of these, so its exit status would not tell.
FAULT = re.compile(r"Sanitizer|runtime error:|Assertion .* failed")


class Server:
    """One run of a program. Its output goes to files in `folder`, so it never blocks on a pipe."""

    def __init__(self, command: Sequence[str], folder: Path, **popen_options: Any) -> None:
        self._stdout = folder / "stdout"
        self._log = folder / "stderr"
        self._resources = contextlib.ExitStack()
        with self._stdout.open("ab") as stdout, self._log.open("ab") as log:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=log,
                start_new_session=True,
                **popen_options,
            )
        self.pid = self.process.pid
        self._exit_was_seen = False

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def complaints(self) -> list[str]:
        """The warnings and errors, but for the stalls that a busy machine causes."""
        lines = re.findall(r".* (?:warn|error) .*", self.log)
        return [line for line in lines if not re.search("blocked the loop|do not respond", line)]

    @property
    def addresses(self) -> list[str]:
        return LISTENING.findall(self.log)

    @property
    def address(self) -> str:
        return self.addresses[0]

    @property
    def workers(self) -> list[int]:
        """The pids of the children in the master's process group, unlike a companion or a trial."""
        return [pid for pid in children(self.pid) if group(pid) == self.pid]

    def wait_for_workers(self, count: int) -> list[int]:
        """Waits until there are that many, which is after those that were replaced have gone."""

        def exactly() -> list[int] | None:
            workers = self.workers
            return workers if len(workers) == count else None

        return wait_until(exactly, f"{count} workers")

    def reload(self) -> str:
        """Sends HUP, and waits for the outcome: "finished", or "failed: " and the reason."""
        earlier = len(RELOADED.findall(self.log))
        self.signal(signal.SIGHUP)

        def outcome() -> str:
            assert self.process.poll() is None, self.log
            return "".join(RELOADED.findall(self.log)[earlier:][:1])

        return wait_until(outcome, "the reload")

    def wait_for_log(self, pattern: str | re.Pattern[str]) -> re.Match[str]:
        """Waits for a regular expression to match the log. Fails if the program ends first."""

        def search() -> re.Match[str] | None:
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, f"exit status {self.process.returncode}:\n{self.log}"
            return match

        return wait_until(search, f"{pattern} in the log")

    def connect(self) -> socket.socket:
        """A new connection, which is closed before the server is stopped."""
        return self._resources.enter_context(connect(self.address))

    def http(self) -> HttpConnection:
        """The same, for HTTP."""
        return self._resources.enter_context(HttpConnection(self.address))

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def wait(self) -> int:
        """Waits for the exit status. Judging it is then up to the caller, not to finish()."""
        status = self.process.wait(DEADLINE)
        self._exit_was_seen = True
        return status

    def stop(self) -> None:
        """Sends TERM, and demands exit status 0."""
        self._resources.close()
        self.signal(signal.SIGTERM)
        status = self.wait()
        assert status == 0, f"exit status {status}:\n{self.log}"

    def finish(self) -> None:
        """Stops the program unless the test saw it end, and demands a log without a fault."""
        try:
            if not self._exit_was_seen:
                self.stop()
        finally:
            self._resources.close()
            if self.process.poll() is None:
                os.killpg(self.pid, signal.SIGKILL)
                self.process.wait()
        assert not FAULT.search(self.log), self.log
