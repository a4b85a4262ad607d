"""How a command finds its server."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import BUILD
from support.accounts import IS_ROOT
from support.commands import Commands
from support.reloadable import RELOADABLE, ask


def found(commands, *arguments):
    status, out, err = commands("status", "--json", *arguments)
    assert status == 0, err
    return json.loads(out)["pid"]


def test_one_of_several_servers_has_to_be_chosen(serve, environment, tmp_path):
    reloadable = Commands(RELOADABLE, environment)
    (tmp_path / "a.ini").touch()
    (tmp_path / "link.ini").symlink_to("a.ini")
    serve("examples/echo", "--workers", 1)
    first = serve(RELOADABLE, "--workers", 1)
    assert found(reloadable) == first.pid
    second = serve(RELOADABLE, "--workers", 1, "--config", "a.ini", listen="unix:s", cwd=tmp_path)

    status, out, err = reloadable("stop")
    assert (status, out) == (1, "") and "2 servers are running" in err
    assert f"--pid {first.pid}  --listen {first.address}\n" in err
    assert f"--listen unix:{tmp_path}/s  --config {tmp_path}/a.ini\n" in err
    assert "no such server" in reloadable("stop", "--listen", 1).err

    assert found(reloadable, "--listen", first.address) == first.pid
    assert found(reloadable, "--listen", first.address.split(":")[1]) == first.pid
    assert found(reloadable, "--listen", f"unix:{tmp_path}/s") == second.pid
    assert found(reloadable, "--config", tmp_path / "link.ini") == second.pid
    by_variable = Commands(RELOADABLE, {**environment, "FYKE_CONFIG": str(tmp_path / "a.ini")})
    assert found(by_variable) == second.pid
    assert found(by_variable, "--pid", first.pid) == first.pid

    second.signal(signal.SIGSTOP)
    assert found(reloadable, "--pid", first.pid) == first.pid
    second.signal(signal.SIGKILL)
    second.wait()
    assert found(reloadable) == first.pid
    assert not list(Path(environment["XDG_RUNTIME_DIR"]).glob(f"fyke/*@{second.pid}-*"))


def test_the_folder_is_private_and_may_have_a_long_path(serve, environment, tmp_path):
    folder = tmp_path / ("long" * 50) / ("path" * 50)
    folder.mkdir(parents=True)
    variables = {**environment, "XDG_RUNTIME_DIR": str(folder)}
    server = serve(RELOADABLE, "--workers", 1, env=variables, umask=0)
    assert found(Commands(RELOADABLE, variables)) == server.pid
    assert [path.stat().st_mode & 0o077 for path in folder.rglob("*")] == [0, 0, 0]


class Machine:
    """A mount namespace with shared folders of its own, in which /run/reloadable is the program."""

    def __init__(self, serve, pid):
        self._serve = serve
        self._enter = ["--mount", "--root", "--wd", f"--target={pid}"]  # the root may be a chroot
        self.root = Path(f"/proc/{pid}/root")

    def _words(self, user, variables):
        become = [f"--setuid={user}", f"--setgid={user}"]
        return [*self._enter, *become, "/usr/bin/env", "-i", *variables, "/run/reloadable"]

    def serve(self, user, *variables):
        return self._serve(shutil.which("nsenter"), *self._words(user, variables), "--workers", 1)

    def commands(self, user, *variables):
        nsenter = Commands(shutil.which("nsenter"), {})
        return lambda *arguments: nsenter(*self._words(user, variables), *arguments)

    def run(self, script):
        subprocess.run(["nsenter", *self._enter, "sh", "-ec", script], check=True)


@pytest.fixture
def machine(serve, cleanup):
    if not IS_ROOT or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("it takes a mount namespace")
    script = """
        mount -t tmpfs -o mode=755 none /run; install "$0" /run/reloadable
        mount -t tmpfs none /tmp; mount -t tmpfs none /dev/shm
        echo ready; read -r line
    """
    command = ["unshare", "--mount", "sh", "-ec", script, BUILD / RELOADABLE]
    keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    cleanup.enter_context(keeper)
    assert keeper.stdout.readline() == b"ready\n"
    return Machine(serve, keeper.pid)


def test_without_variables_only_the_owner_and_sudo_find_a_server(machine):
    server = machine.serve(1234)
    assert found(machine.commands(1234)) == server.pid
    assert found(machine.commands(0, "SUDO_UID=1234")) == server.pid
    assert "no server" in machine.commands(0)("stop").err
    assert "no server" in machine.commands(4321, "SUDO_UID=1234")("stop").err


def test_a_login_and_a_cron_job_find_each_other(machine):
    machine.run("mkdir /run/user; install -d -m 700 -o 1234 /run/user/1234")
    login = "XDG_RUNTIME_DIR=/run/user/1234"
    servers = [machine.serve(1234, login), machine.serve(1234)]
    for server in servers:
        for commands in (machine.commands(1234), machine.commands(1234, login)):
            assert found(commands, "--listen", server.address) == server.pid
    after_su = machine.serve(0, login)
    assert found(machine.commands(0)) == after_su.pid


@pytest.mark.parametrize(
    "setup",
    [
        "install -d -m 777 -o 4321 /tmp/fyke-1234",
        "install -d -m 700 -o 1234 /tmp/other; ln -s other /tmp/fyke-1234",
        "chmod 555 /tmp",
    ],
)
def test_a_name_that_is_taken_is_skipped(machine, setup):
    machine.run(setup)
    server = machine.serve(1234)
    assert found(machine.commands(1234)) == server.pid
    assert not list(machine.root.glob("tmp/fyke-1234/*")) + list(machine.root.glob("tmp/other/*"))


def test_root_finds_the_service(machine):
    machine.run("install -d -m 755 -o 1234 /run/fyke")
    server = machine.serve(1234, "XDG_RUNTIME_DIR=/run/fyke")
    assert found(machine.commands(0)) == server.pid
    assert "no server" in machine.commands(4321)("status").err


def test_a_server_without_a_control_socket_serves(machine):
    machine.run("chmod 555 /tmp /dev/shm")
    server = machine.serve(1234)
    assert "cannot make a control socket" in server.log
    assert server.reload() == "finished"
    assert ask(server.connect()).word == "plain"
