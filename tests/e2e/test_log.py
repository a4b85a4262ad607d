"""The log: its forms, its limits, and readers that do not keep up."""

import json
import os
import pty
import random
import re
import select
import signal
import socket
import tty

import pytest

from support import DEADLINE, connect, wait_until
from support.gateway import TOKEN, GatewayClient
from support.scripted import SCRIPTED, answer, ask

JSON = ["--log-format", "json"]


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def messages(server):
    return [record["message"] for record in records(server.log)]


def test_json_stays_json_whatever_a_client_sends(serve):
    server = serve(SCRIPTED, "--workers", 1, *JSON)
    stream = server.connect()
    chance = random.Random(1)
    texts = ['é "\\ \x1b[0m \u2028 🐟'.encode(), b"\x01" * 2000]
    texts += [chance.randbytes(200).translate(None, b"\0\n") for _ in range(50)]
    for text in texts:
        stream.sendall(b"+" + text + b"\n")
        pid = answer(stream)

    said = [record for record in records(server.log) if "client says" in record["message"]]
    assert len(said) == len(texts)
    assert list(said[0]) == ["time", "level", "pid", "message"]
    assert list(said[0].values())[1:] == ["info", pid, f"a client says {texts[0].decode()}"]
    for record, text in zip(said[2:], texts[2:]):
        kept = f"a client says {text.decode(errors='ignore')}"
        assert record["message"].replace("\ufffd", "") == kept.replace("\ufffd", "")


def test_a_reload_changes_the_form_and_a_failed_one_keeps_it(serve, tmp_path):
    config = tmp_path / "fyke.conf"
    config.write_text("")
    server = serve(SCRIPTED, "--workers", 1, "--config", config)
    config.write_text("log-format = json\n")
    server.signal(signal.SIGHUP)
    server.wait_for_log('"message":"reload finished"}')
    config.write_text("log-format = json\nwokers = 1\n")
    server.signal(signal.SIGHUP)
    server.wait_for_log(f'"message":"reload failed: {config}:2: unknown key')


def test_repeats_are_limited_and_counted_across_workers(serve):
    server = serve(SCRIPTED, "--workers", 2, "--dispatch", "round-robin")
    for stream in [server.connect(), server.connect()]:
        for number in range(250):
            ask(stream, f"!{number}")
    server.stop()
    shown = len(re.findall(r"\] a client says", server.log))
    left_out = re.findall(r"warn .* left out (\d+) more like: a client says \d+\n", server.log)
    assert left_out and shown + sum(map(int, left_out)) == 500


def test_no_death_and_no_outcome_of_a_reload_is_left_out(serve, tmp_path):
    config = tmp_path / "fyke.conf"
    config.write_text("")
    server = serve(SCRIPTED, "--workers", 24, "--memory", "384M", "--config", config)
    workers = server.workers
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    for pid in workers:
        server.wait_for_log(rf"\(pid {pid}\) was killed by signal 9")
    config.write_text("wokers = 1\n")
    for _ in range(24):
        assert server.reload().startswith("failed")


def terminal():
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    return ours, theirs


def sockets():
    return [end.detach() for end in socket.socketpair()]


@pytest.fixture(params=[os.pipe, sockets, terminal], ids=["pipe", "socket", "terminal"])
def unread(request, launch, tmp_path, cleanup):
    """A server, its address, and both ends of its standard output and error, which nobody reads."""
    reader, writer = (cleanup.enter_context(open(fd, "rb", 0)) for fd in request.param())
    address = f"unix:{tmp_path}/s"

    def divert():
        os.dup2(writer.fileno(), 2)

    options = ["--listen", address, "--workers", 2, "--dispatch", "round-robin", *JSON]
    server = launch(SCRIPTED, *options, preexec_fn=divert)
    read_until(reader, b"listening on")
    return server, address, reader, writer


def read_until(reader, part):
    text = b""
    while part not in text or not text.endswith(b"\n"):
        assert select.select([reader], [], [], DEADLINE)[0], text[-1000:]
        text += reader.read(65536)
    return text


def flood(address, count):
    """Both workers log at once, more than any reader's buffer holds."""
    with connect(address) as first, connect(address) as second:
        for _ in range(count // 2):
            for stream in first, second:
                stream.sendall(b"+" + b"x" * 900 + b"\n")
            pids = {answer(first), answer(second)}
    return pids


def test_a_stalled_reader_stalls_nobody_and_is_told_what_it_missed(unread):
    server, address, reader, writer = unread
    assert len(flood(address, 2000)) == 2
    assert os.get_blocking(writer.fileno())

    shown = dropped = 0
    while shown + dropped < 2000:
        for record in records(read_until(reader, b"\n").decode()):
            shown += record["message"] == "a client says " + "x" * 900
            dropped += sum(map(int, re.findall(r"^lines dropped .*: (\d+)$", record["message"])))
    assert shown and dropped and shown + dropped == 2000


@pytest.mark.parametrize("closed", [False, True], ids=["stalled", "closed"])
def test_the_master_goes_on_without_a_reader(unread, closed):
    server, address, reader, _ = unread
    if closed:
        reader.close()
    before = flood(address, 2000)
    os.kill(min(before), signal.SIGKILL)
    server.signal(signal.SIGHUP)
    wait_until(lambda: len(now := set(server.workers)) == 2 and not now & before, "new workers")
    assert flood(address, 2)
    server.stop()


def test_the_companions_output_is_logged_by_the_line_even_across_a_reload(serve, tmp_path):
    go = tmp_path / "go"
    script = f"""printf 'one\\r\\n"two'; until [ -e {go} ]; do sleep .02; done
        printf ' halves\\377\\n' >&2; printf last; touch {go}.done; exec sleep 60"""
    (tmp_path / "ready").touch()
    companion = ["--shell", "sh", "--script", script, "--ready-file", tmp_path / "ready"]
    server = serve(SCRIPTED, "--workers", 1, *companion, *JSON)
    server.wait_for_log("sh: one")
    server.signal(signal.SIGHUP)
    server.wait_for_log("reload finished")
    go.touch()
    wait_until(go.with_suffix(".done").exists, "the companion")
    server.stop()
    output = [text for text in messages(server) if text.startswith("sh: ")]
    assert output == ["sh: one", 'sh: "two halves\ufffd', "sh: last"]


def test_the_private_redis_is_heard_only_when_it_has_a_warning(serve):
    server = serve("fyke", "serve", "--token", TOKEN, "--workers", 1, *JSON)
    GatewayClient(server).call("EVAL", "redis.log(redis.LOG_WARNING, 'take heed')", 0)
    server.stop()
    heard = [record for record in records(server.log) if "redis-server" in record["message"]]
    assert [(record["level"], record["message"]) for record in heard] == [
        ("warn", "redis-server: take heed")
    ]


def test_the_banner_stays_out_of_a_log_in_json(serve):
    server = serve("fyke", "serve", "--workers", 1, *JSON, preexec_fn=lambda: os.dup2(2, 1))
    assert f"listening on {server.address}" in messages(server)
