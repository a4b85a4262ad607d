"""Waiting for a condition instead of for time."""

import time
from collections.abc import Callable
from typing import TypeVar

# Seconds after which any wait fails. Only a broken test waits this long, so it is generous.
DEADLINE = 20.0

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T | None], what: str = "a condition", timeout: float = DEADLINE
) -> T:
    """Calls `condition` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.005)
    return value
