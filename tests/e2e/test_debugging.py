"""What docs/debugging.md shows: crash reports, memory checkers and core dumps, with the real tools.

The library is as it is installed. Only the buggy program is built with AddressSanitizer.
"""

import json
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import BUILD, ROOT
from support.processes import limited
from support.server import LISTENING, Server
from support.sharing import SHARING, on_each_worker
from support.tls import connect_tls, make_identity, trusting

BUGGY = "tests/e2e/programs/buggy"
NO_CORE = limited(resource.RLIMIT_CORE, 0)
VALGRIND = ["valgrind", "-q", "--leak-check=full", "--error-exitcode=99"]

# What a checker must report: the lines to send, the kind of access, and the function that made it.
MISUSES = {
    "after a drop": (["drop"], "freed", "use_after_drop"),
    "overflow": (["overflow"], "beyond", "overflow"),
    "a lent message": (["remember", "recall"], "freed", "recall"),
    "a decoder's input": (["remember input", "recall"], "freed", "recall"),
    "a decoder's buffer": (["\nremember ", "input\nrec", "all"], "freed", "recall"),
    "on a thread": (["offloaded remember", "offloaded recall"], "freed", "recall"),
}

pytestmark = pytest.mark.plain


def ask(stream, line):
    """The worker's pid, or None if it has died. Text with a newline in it is sent as it is."""
    stream.sendall((line if "\n" in line else line + "\n").encode())
    reply = stream.recv(100)
    return int(reply) if reply else None


@pytest.fixture
def start(cleanup, environment, tmp_path):
    """Like `serve`, for a server whose log is meant to have a checker's reports."""

    def start(*command, workers=1, **options):
        words = [*map(str, command), "--listen", "127.0.0.1:0", "--workers", str(workers)]
        server = Server(words, tmp_path, env=environment, cwd=tmp_path, **options)
        cleanup.callback(lambda: print(server.log))
        cleanup.callback(lambda: server.process.poll() is None and server.stop())
        server.wait_for_log(LISTENING)
        return server

    return start


def report_of(server, line, ending):
    """Runs a bug in a worker. Returns its log messages, once the master has logged its `ending`."""
    stream = server.connect()
    pid = ask(stream, "")
    assert ask(stream, line) is None
    server.wait_for_log(rf"\(pid {pid}\) {ending}")
    return [message.strip() for message in re.findall(rf"error \[{pid}\] (.*)", server.log)]


def functions_in(report):
    return [re.sub(r"\(inlined by\) ", "", line).split()[0].split(".")[0] for line in report[1:]]


@pytest.mark.parametrize("line, number, cause, handler, function", [
    ("null", 11, r"\(Segmentation fault\) at address 0x0", "buggy", "write_nowhere"),
    ("call", 11, r"\(Segmentation fault\) at address 0x0", "buggy", "call_nowhere"),
    ("abort", 6, r"\(Aborted\)", "buggy", "give_up"),
    ("heap", 6, r"\(Aborted\)", "buggy", "damage_heap"),
    ("recurse", 11, r"\(Segmentation fault\) at address \w+", "buggy", "recurse"),
    ("offloaded null", 11, r"\(Segmentation fault\) at address 0x0", "threaded", "write_nowhere"),
    ("offloaded recurse", 11, r"\(Segmentation fault\) at address \w+", "threaded", "recurse"),
])
def test_a_crash_is_logged_and_kills_by_its_signal(serve, line, number, cause, handler, function):
    stack = limited(resource.RLIMIT_STACK, 1 << 20)
    server = serve(BUGGY, "--workers", 1, preexec_fn=lambda: (NO_CORE(), stack()))
    report = report_of(server, line, f"was killed by signal {number} ")
    assert re.fullmatch(
        rf'crashed with signal {number} {cause}, in handler "{handler}", event read', report[0])
    assert function in functions_in(report)
    assert number == signal.SIGABRT or re.match(rf"{function}\S* at buggy.c:\d+", report[1])
    assert ask(server.connect(), "")


def test_the_report_names_other_events_and_is_json_if_the_log_is(serve):
    server = serve(BUGGY, "--workers", 1, "--log-format", "json", env={"CRASH_AT_CLOSE": "1"},
                   preexec_fn=NO_CORE)
    with server.connect() as stream:
        ask(stream, "")
    server.wait_for_log("was killed by signal 11")
    messages = [json.loads(line)["message"] for line in server.log.splitlines()]
    assert any(message.endswith('in handler "buggy", event inactive') for message in messages)
    assert any("write_nowhere at buggy.c" in message for message in messages)


def test_without_addr2line_the_report_has_what_addr2line_needs(serve):
    server = serve(BUGGY, "--workers", 1, env={"PATH": "/nonexistent"}, preexec_fn=NO_CORE)
    file, offset = report_of(server, "null", "was killed by signal 11")[1].split()
    assert "write_nowhere" in subprocess.check_output(["addr2line", "-fe", file, offset], text=True)


def test_a_stuck_worker_logs_where_it_is(serve):
    server = serve(BUGGY, "--workers", 1, "--watchdog-timeout", "1s", preexec_fn=NO_CORE)
    report = report_of(server, "spin", "was killed because it was stuck")
    assert report[0] == 'aborted by its parent while in handler "buggy", event read'
    assert functions_in(report)[0] == "spin"


@pytest.mark.thorough
def test_a_stuck_worker_that_blocks_the_abort_is_killed(serve):
    server = serve(BUGGY, "--workers", 1, "--watchdog-timeout", "1s")
    assert report_of(server, "deaf", "was killed because it was stuck") == []


def test_a_worker_that_is_not_stopped_gets_no_sigcont(serve):
    """It would hang a tool that is attaching. Here it is blocked, so it would stay pending."""
    server = serve(BUGGY, "--workers", 1, "--watchdog-timeout", 0,
                   preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCONT}))
    stream = server.connect()
    pid = ask(stream, "")
    stream.sendall(b"spin\n")  # so that it outlasts its retirement
    server.signal(signal.SIGHUP)
    server.wait_for_log("makes way")
    assert ask(server.connect(), "") != pid
    status = Path(f"/proc/{pid}/status").read_text()
    os.kill(pid, signal.SIGKILL)
    assert not int(re.search(r"ShdPnd:\s*(\w+)", status)[1], 16) & 1 << signal.SIGCONT - 1


def sanitized(name, folder):
    """A test program that is built with AddressSanitizer, and linked to the ordinary library."""
    libraries = "-Wl,--as-needed -lssl -lcrypto -linih -lbsd -lz -lnghttp2 -lsodium -luring"
    subprocess.run([*shlex.split(os.environ.get("CC", "cc")), "-g", "-fsanitize=address",
                    "-fno-lto", "-D_GNU_SOURCE", f"-I{ROOT}", f"-I{ROOT}/lib/include",
                    ROOT / f"{name}.c", BUILD / "libfyke.a", *libraries.split(),
                    "-o", folder / "program"], check=True)
    return folder / "program"


@pytest.fixture(scope="module")
def with_asan(tmp_path_factory):
    return sanitized(BUGGY, tmp_path_factory.mktemp("asan"))


@pytest.mark.parametrize("misuse", MISUSES)
def test_asan_reports(start, with_asan, misuse):
    lines, kind, function = MISUSES[misuse]
    server = start(with_asan)
    stream = server.connect()
    assert [ask(stream, line) is None for line in lines] == [False] * (len(lines) - 1) + [True]
    error = {"freed": "heap-use-after-free", "beyond": "heap-buffer-overflow"}[kind]
    server.wait_for_log(rf"SUMMARY: AddressSanitizer: {error} \S*buggy.c\S* in {function}")


def test_asan_still_reports_a_crash(start, with_asan):
    server = start(with_asan)
    assert 'in handler "buggy"' in report_of(server, "null", "exited with status 1")[0]
    assert re.search(r"SUMMARY: AddressSanitizer: SEGV \S* in write_nowhere", server.log)


def share_a_buffer(server):
    owner, reader = on_each_worker(server.connect, 2).values()
    name = owner.ask("export precious")
    assert reader.ask(f"pin {name}") == owner.ask(f"pin {name}") == "precious"


@pytest.mark.thorough
def test_workers_share_buffers_under_asan(serve, tmp_path):
    share_a_buffer(serve(sanitized(SHARING, tmp_path), "--workers", 2))


@pytest.mark.thorough
def test_valgrind_finishes_and_finds_nothing_in_a_sound_server(start):
    server = start(*VALGRIND, BUILD / SHARING, workers=2)
    share_a_buffer(server)
    server.stop()
    assert "==" not in server.log and not server.complaints


@pytest.mark.thorough
def test_valgrind_reports_each_misuse_and_a_leak(start):
    server = start(*VALGRIND, BUILD / BUGGY)
    for lines, kind, function in list(MISUSES.values())[:3]:  # it reports each stack only once
        before = len(server.log)
        stream = server.connect()
        assert all(ask(stream, line) for line in lines)
        place = {"freed": "inside a block .* free'd", "beyond": "0 bytes after a block"}[kind]
        assert re.search(rf"Invalid .*\n.*: {function}(?s:.*){place}", server.log[before:])
    ask(server.connect(), "leak")
    server.stop()
    assert re.search(r"definitely lost.*\n(.*\n){1,6}.*: leak ", server.log)


@pytest.fixture
def start_dumping(start):
    if "/" in (pattern := Path("/proc/sys/kernel/core_pattern").read_text()) or "|" in pattern:
        pytest.skip("this machine puts core dumps elsewhere")
    return lambda *options: start(BUILD / BUGGY, *options,
                                  preexec_fn=limited(resource.RLIMIT_CORE, 256 << 20))


def core_in(folder):
    [core] = set(folder.iterdir()) - {folder / "stdout", folder / "stderr"}
    return core


@pytest.mark.thorough
@pytest.mark.parametrize("with_arena", [True, False])
def test_a_core_dump_has_the_buffers_and_no_holes(start_dumping, tmp_path, with_arena):
    server = start_dumping("--memory", "4G")
    pid = ask(server.connect(), "store a needle")
    if not with_arena:
        Path(f"/proc/{pid}/coredump_filter").write_text("0x31")
    report_of(server, "null", "was killed by signal 11")

    core = core_in(tmp_path)
    assert core.stat().st_size < 100 << 20
    assert (b"eldeen a erots" in core.read_bytes()) == with_arena
    gdb = [shutil.which("gdb"), "-batch", "-ex", "backtrace 1", "-ex", "print remembered"]
    output = subprocess.check_output([*gdb, BUILD / BUGGY, core], text=True)
    assert re.search(r"#0 .*write_nowhere", output)
    assert ("eldeen a erots" in output) == with_arena


@pytest.mark.thorough
def test_a_core_dump_has_no_ticket_key(start_dumping, tmp_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    authority = make_identity(folder, "authority")
    identity = make_identity(folder, "server", authority)
    server, context = start_dumping(*identity.options), trusting(authority)
    assert server.reload() == "finished"  # a new master maps the keys again
    server.wait_for_workers(1)
    first = connect_tls(server.address, context)
    pid = ask(first, "")
    resumed = connect_tls(server.address, context, first.session)
    assert ask(resumed, "") == pid and resumed.session_reused

    # An fk_tls_keyring has the hour and three keys, each with a public name and two secrets.
    files = Path(f"/proc/{server.pid}/fd").iterdir()
    [store] = [file.read_bytes() for file in files
               if "fyke-region" in os.readlink(file) and file.stat().st_size == 256]
    secrets = [store[key + 16 + at:][:32] for key in (8, 88, 168) for at in (0, 32)]
    resumed.sendall(b"null\n")
    server.wait_for_log(rf"\(pid {pid}\) was killed by signal 11")
    dump = core_in(tmp_path).read_bytes()
    assert str(identity.key).encode() in dump
    assert [secret in dump for secret in secrets] == [False] * 6
