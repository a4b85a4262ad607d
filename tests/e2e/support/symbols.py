"""The names that headers declare, and that objects and libraries define or need."""

import re
import subprocess
from pathlib import Path

from .paths import ROOT

PUBLIC_HEADERS = sorted(ROOT.glob("lib/include/fyke/*.h"))

# clang-format starts every declaration at file scope, and nothing else, in the first column.
_DECLARATION = re.compile(
    r"^(?!static|typedef)(?:\w[\w *]*[ *])?(fk_\w+)\(|^extern .*\b(fk_\w+)\b.*;", re.MULTILINE
)


def declared(header: Path) -> set[str]:
    """The functions and variables that a library must define for this header."""
    return {function or variable for function, variable in _DECLARATION.findall(header.read_text())}


def defined(*paths: Path) -> list[tuple[Path, str]]:
    """The global names that objects or static libraries define, each with its file."""
    return _list("--defined-only", "--extern-only", *paths)


def needed(*paths: Path) -> list[tuple[Path, str]]:
    return _list("--undefined-only", *paths)


def exported(shared_library: Path) -> set[str]:
    """Each name with its version, as in fk_serve@@FYKE_0.2, and not the versions' own symbols."""
    names = _list("--defined-only", "--dynamic", shared_library)
    return {name for _, name in names if not name.startswith("FYKE_")}


def _list(*arguments: str | Path) -> list[tuple[Path, str]]:
    output = subprocess.check_output(["nm", "--portability", "-A", *arguments], text=True)
    return [(Path(path), name) for path, name in re.findall(r"^(.*): (\S+) ", output, re.MULTILINE)]
