"""top, with and without a terminal."""

import os
import re
import select
import signal
import subprocess
import termios

import pytest

from support import BUILD
from support.commands import Commands
from support.reloadable import RELOADABLE, ask
from support.waiting import DEADLINE, wait_until

LEAVE_SCREEN = "\033[?25h\033[?1049l"
LINE = re.compile(r"\033\[(\d+)H\033\[2K(?:\033\[\dm)?([^\033]*)\033\[m")


class Terminal:
    def __init__(self, environment, cleanup):
        self.near, self.far = os.openpty()
        termios.tcsetwinsize(self.far, (24, 100))
        self.modes = termios.tcgetattr(self.far)
        self.output = ""
        self.top = subprocess.Popen(
            [BUILD / RELOADABLE, "top", "--interval", "100ms"],
            env={**environment, "TERM": "xterm"},
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.far),
        )
        cleanup.callback(os.close, self.near)
        cleanup.callback(os.close, self.far)
        cleanup.callback(self.top.wait)
        cleanup.callback(self.top.kill)

    def read(self):
        while select.select([self.near], [], [], 0)[0]:
            self.output += os.read(self.near, 1 << 16).decode()
        return self.output

    def wait_for(self, text):
        wait_until(lambda: text in self.read(), text)

    def is_restored(self):
        return LEAVE_SCREEN in self.read() and termios.tcgetattr(self.far) == self.modes


@pytest.fixture
def server(serve):
    return serve(RELOADABLE, "--workers", 3)


@pytest.fixture
def terminal(server, environment, cleanup):
    terminal = Terminal(environment, cleanup)
    terminal.wait_for("q quits")
    assert termios.tcgetattr(terminal.far) != terminal.modes
    return terminal


def test_without_a_terminal_it_prints_one_view_of_rates(server, environment):
    stream = server.connect()
    top = Commands(RELOADABLE, environment).start("top", "--interval", "300ms")
    wait_until(lambda: ask(stream) and top.poll() is not None)
    text, _ = top.communicate()
    assert top.returncode == 0 and "\033" not in text
    heading, _, *lines = text.splitlines()[3:]
    rows = [dict(zip(heading.split(), line.split(), strict=True)) for line in lines]
    assert {int(row["PID"]) for row in rows} == set(server.workers)
    (busy,) = [row for row in rows if row["IN/S"] != "0B"]
    assert (int(busy["PID"]), busy["CONNS"]) == (ask(stream).pid, "1")


def test_it_follows_a_reload_and_fits_a_smaller_terminal(server, terminal):
    assert server.reload() == "finished"
    for pid in server.wait_for_workers(3):
        terminal.wait_for(f" {pid}  serving")

    termios.tcsetwinsize(terminal.far, (7, 30))
    terminal.top.send_signal(signal.SIGWINCH)
    wait_until(lambda: terminal.read().count("2 more lines") >= 2)
    lines = LINE.findall(terminal.output.split("2 more lines")[1])
    assert lines and all(int(number) <= 7 and len(text) <= 30 for number, text in lines)
    assert any("CONNS" in text for _, text in lines)


@pytest.mark.parametrize("way", ["q", signal.SIGINT, signal.SIGTERM])
def test_every_way_out_restores_the_terminal(terminal, way):
    if way == "q":
        os.write(terminal.near, b"q")
    else:
        terminal.top.send_signal(way)
    wait_until(terminal.is_restored)
    assert terminal.top.wait(DEADLINE) == 0


def test_it_gives_the_terminal_back_while_suspended(terminal):
    terminal.top.send_signal(signal.SIGTSTP)
    wait_until(terminal.is_restored)
    os.waitpid(terminal.top.pid, os.WUNTRACED)
    terminal.output = ""
    terminal.top.send_signal(signal.SIGCONT)
    terminal.wait_for("q quits")


def test_it_tells_of_a_stuck_master_and_ends_with_the_server(server, terminal):
    server.signal(signal.SIGSTOP)
    try:
        terminal.wait_for("does not answer")
    finally:
        server.signal(signal.SIGCONT)
    server.stop()
    terminal.wait_for("the server has stopped")
    assert terminal.top.wait(DEADLINE) == 1 and terminal.is_restored()
