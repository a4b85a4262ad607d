"""For the libraries in tests/e2e/preload."""

import mmap
import os
import struct
from pathlib import Path

from .paths import BUILD

SHORT = 0  # in place of an error: half of the bytes go through

RULE = struct.Struct("16siIII")
RULES = 16
ONE_IN = struct.calcsize("16si")


def preloading(name: str) -> dict[str, str]:
    """Variables that put a library in front of the C library, and of AddressSanitizer."""
    return {
        "LD_PRELOAD": str(BUILD / f"tests/e2e/preload/{name}.so"),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }


class FaultPlan:
    """Which calls fail, in the programs that were started with `env`."""

    def __init__(self, path: Path) -> None:
        path.write_bytes(bytes(RULES * RULE.size))
        with path.open("r+b") as file:
            self._rules = mmap.mmap(file.fileno(), 0)
        self._count = 0
        self.env = {**preloading("faults"), "FAULT_PLAN": str(path)}

    def add(self, call: str, error: int, one_in: int, seed: int = 1) -> None:
        at = self._count * RULE.size
        RULE.pack_into(self._rules, at, call.encode(), error, 0, seed, 0)
        struct.pack_into("I", self._rules, at + ONE_IN, one_in)
        self._count += 1

    def strikes(self) -> list[int]:
        """How often each rule has made its call fail."""
        return [rule[-1] for rule in RULE.iter_unpack(self._rules[: self._count * RULE.size])]

    def clear(self) -> None:
        for index in range(self._count):
            struct.pack_into("I", self._rules, index * RULE.size + ONE_IN, 0)
        self._count = 0
