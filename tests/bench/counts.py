"""Instructions and system calls by callgrind. Unlike time, they do not drift with the machine."""

import contextlib
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import loads
import servers
from comparisons import Comparison
from measures import Cpu, Sample, Sampler, Setting
from servers import Running
from support import DEADLINE

# Outside valgrind these stay in user space, by the vDSO.
CLOCKS = re.compile(r"^fn=_*(?:clock_gettime|gettimeofday|time)\b.*\n((?:\d.*\n)+)", re.MULTILINE)


def counted(comparison: Comparison) -> Comparison:
    """Its rows that measure the CPU time of a server in C, with counts in place of time."""
    rows = {
        name: Counts(row)
        for name, row in comparison.rows.items()
        if isinstance(row, Cpu) and row.of in ("server", "master")
        and row.program.command[0] != "java"
    }
    return replace(comparison, unit="instructions", rows={**rows}, most_rounds=3)


@dataclass(frozen=True)
class Counts:
    timed: Cpu

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            command = (
                "env", "FYKE_MEMORY=1G",  # valgrind cannot map the default's address space
                "valgrind", "--quiet", "--tool=callgrind", "--trace-children=yes",
                "--collect-systime=yes", "--compress-strings=no", "--compress-pos=no",
                f"--vgdb-prefix={folder}/vgdb", f"--callgrind-out-file={folder}/counts.%p",
                *self.timed.program.command,
            )
            with servers.start(replace(self.timed.program, command=command), setting.redis) as it:
                self._sample(it, setting, folder)
                yield lambda: self._sample(it, setting, folder)

    def _sample(self, server: Running, setting: Setting, folder: Path) -> Sample:
        load = self.timed.load
        with loads.connected(load, server.port, setting.seconds, setting.redis) as generator:
            pids = server.pids if self.timed.of == "server" else [server.master]
            for pid in pids:
                _take_counts(pid, folder)
            units = generator.run().responses * load.units
            instructions, calls = map(sum, zip(*(_take_counts(pid, folder) for pid in pids)))
        return Sample(instructions / units, columns={"System calls": calls / units})


def _take_counts(pid: int, folder: Path) -> tuple[int, int]:
    """The process's instructions and system calls since they were last taken."""
    command = ["vgdb", f"--vgdb-prefix={folder}/vgdb", f"--pid={pid}", "dump"]
    subprocess.run(command, capture_output=True, check=True, timeout=DEADLINE)
    [path] = folder.glob(f"counts.{pid}.*")
    dump = path.read_text()
    path.unlink()
    [totals] = re.findall(r"^totals:.*", dump, re.MULTILINE)
    clock_readings = sum(_costs(line)[1] for line in "".join(CLOCKS.findall(dump)).splitlines())
    instructions, calls = _costs(totals)
    return instructions, calls - clock_readings


def _costs(line: str) -> tuple[int, int]:
    """The two numbers after a line's first word. Callgrind leaves out zeros at the end."""
    _, instructions, calls, *_ = [*line.split(), "0", "0"]
    return int(instructions), int(calls)
