"""Running a command such as `fyke status` to its end."""

import subprocess
from collections.abc import Mapping
from typing import Any, NamedTuple

from .paths import BUILD
from .server import FAULT
from .waiting import DEADLINE


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Commands:
    """The commands of one program, with one environment."""

    def __init__(self, program: object, env: Mapping[str, str], **popen_options: Any) -> None:
        self.program = BUILD / str(program)
        self._options: dict[str, Any] = {"env": env, **popen_options}

    def start(self, *arguments: object) -> "subprocess.Popen[str]":
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words = [str(word) for word in (self.program, *arguments)]
        return subprocess.Popen(words, text=True, **pipes, **self._options)

    def __call__(self, *arguments: object) -> Outcome:
        return outcome_of(self.start(*arguments))


def outcome_of(process: "subprocess.Popen[str]") -> Outcome:
    try:
        out, err = process.communicate(timeout=DEADLINE)
    finally:
        process.kill()
    assert not FAULT.search(err), err
    return Outcome(process.returncode, out, err)
