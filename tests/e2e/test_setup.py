"""How .ci/packages installs what is missing, on a PATH of mocks that leaves the machine alone."""

import re
import shutil
import subprocess

import pytest
from support import ROOT

INSTALL = "apt-get install -y --no-install-recommends redis-server"


class Machine:
    """Has all that a build needs but redis-server."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "calls").touch()
        for name in "env", "cp", "true":
            (folder / name).symlink_to(shutil.which(name))
        for name in "make", "cc", "pkg-config", "invoke-rc.d", "update-rc.d":
            self.mock(name)
        self.mock("id", "echo 0")
        self.mock("dpkg-query", "exit 1")
        self.mock("apt-get", 'case "$*" in *install*) cp make redis-server;; esac')

    def mock(self, name, script=""):
        path = self.folder / name
        path.write_text(f'#!/bin/sh\necho {name} "$@" >> calls\n{script}\n')
        path.chmod(0o755)

    def set_up(self, *groups):
        return subprocess.run(
            [ROOT / ".ci/packages", "build", *groups], cwd=self.folder,
            env={"PATH": str(self.folder), "PYTHON": "python3"},
            stdin=subprocess.DEVNULL, capture_output=True, text=True,
        )

    def calls(self, name):
        lines = (self.folder / "calls").read_text().splitlines()
        return [words[1:] for words in map(str.split, lines) if words[0] == name]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_root_installs_what_is_missing_once_and_turns_its_service_off(machine):
    assert machine.set_up().returncode == machine.set_up().returncode == 0
    update, install = machine.calls("apt-get")
    assert update[-1] == "update"
    assert install[-2:] == ["--no-remove", "redis-server"]
    assert machine.calls("invoke-rc.d") == [["redis-server", "stop"]]
    assert machine.calls("update-rc.d") == [["redis-server", "disable"]]


def test_a_service_that_the_machine_has_had_is_left_alone(machine):
    machine.mock("dpkg-query")
    assert machine.set_up().returncode == 0
    assert machine.calls("invoke-rc.d") == machine.calls("update-rc.d") == []


def test_a_user_installs_through_sudo_which_asks_nothing_without_a_terminal(machine):
    machine.mock("id", "echo 1000")
    machine.mock("sudo", '[ "$1" = -n ] && shift && exec "$@"')
    assert machine.set_up().returncode == 0
    assert any("install" in words for words in machine.calls("sudo"))


@pytest.mark.parametrize(
    "mocks, command",
    [
        ({"id": "echo 1000"}, f"apt-get update && {INSTALL}"),
        ({"id": "echo 1000", "sudo": "exit 1"}, f"sudo apt-get update && sudo {INSTALL}"),
        ({"apt-get": "exit 100"}, f"apt-get update && {INSTALL}"),
        ({"apt-get": "exit 0"}, f"apt-get update && {INSTALL}"),
    ],
    ids=["no sudo", "sudo refuses", "apt fails", "apt installs nothing"],
)
def test_the_command_is_printed_where_it_cannot_install(machine, mocks, command):
    for name, script in mocks.items():
        machine.mock(name, script)
    result = machine.set_up()
    assert result.returncode == 1
    assert f"\n    {command}\n" in result.stderr


def test_only_what_is_missing_is_named_for_dnf_and_pacman(machine):
    (machine.folder / "apt-get").unlink()
    machine.mock("id", "echo 1000")
    machine.mock("sudo")
    machine.mock("pkg-config", '[ "$2" != inih ]')
    result = machine.set_up("run")
    assert result.returncode == 1
    assert "\n    sudo dnf install inih-devel valkey-compat-redis curl\n" in result.stderr
    assert "\n    sudo pacman -S --needed libinih valkey curl\n" in result.stderr
    assert machine.calls("sudo") == []


def test_no_package_of_make_test_keeps_a_name_that_only_debian_has(machine):
    for name in "apt-get", "cc", "pkg-config":
        (machine.folder / name).unlink()
    advice = machine.set_up("examples", "run", "unit", "e2e").stderr
    debian, fedora, arch = (
        re.search(f"{command} (.*)", advice)[1].split()
        for command in ["--no-install-recommends", "dnf install", "pacman -S --needed"]
    )
    assert len(debian) == len(fedora) == len(arch) > 30
    assert [name for name in fedora + arch if re.search("-(dev|bin|client|server)$", name)] == []
    assert [name for name in arch if name.startswith("python3")] == []
