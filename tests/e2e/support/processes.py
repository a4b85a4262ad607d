"""What /proc says about a process. One that is gone has no state, children or command line."""

from pathlib import Path


def _read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the name: state, parent, and so on."""
    return _read(pid, "stat").rpartition(")")[2].split()


def state(pid: int) -> str:
    """The letter that ps shows: R, S, T for stopped, Z for dead but not reaped."""
    return "".join(_stat(pid)[:1])


def is_running(pid: int) -> bool:
    return state(pid) not in ("", "Z", "X")


def children(parent: int) -> list[int]:
    """The living children of a process, in ascending order."""
    pids = sorted(int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if _stat(pid)[1:2] == [str(parent)] and is_running(pid)]


def command_line(pid: int) -> str:
    return _read(pid, "cmdline").replace("\0", " ").strip()
