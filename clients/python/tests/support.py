"""What the tests share."""

import contextlib
import random
import time
from collections.abc import Callable
from pathlib import Path

FIXTURES = Path(__file__).parents[3] / "tests/fixtures"


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def sh(script: str) -> list[str]:
    return ["sh", "-ec", script]


class Nap:
    """A long command that can be found among the machine's processes."""

    def __init__(self) -> None:
        self.command = ["sleep", f"90.{random.randrange(10**8, 10**9)}"]

    def is_running(self) -> bool:
        wanted = "\0".join([*self.command, ""]).encode()
        for line in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if line.read_bytes() == wanted:
                    return True
        return False
