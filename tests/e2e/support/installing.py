"""Running make, compilers and pkg-config as a user of the installed library does."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from .paths import ROOT

CC = shlex.split(os.environ.get("CC", "cc"))
CXX = shlex.split(os.environ.get("CXX", "g++"))
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def run(*command: object, **options: Any) -> str:
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return str(result.stdout)


def make(*arguments: str) -> None:
    """Rebuilds nothing for a change of flags, since other tests are running these programs."""
    build = os.environ.get("BUILD", "build")
    as_built = [f"--old-file={build}/flags", f"--old-file={build}/sources"]
    run("make", *as_built, "AUTO_INSTALL=no", "LDCONFIG=true", *arguments, cwd=ROOT)


def pkg_config(prefix: Path, *arguments: str) -> list[str]:
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    return shlex.split(run("pkg-config", *arguments, env=environment))
