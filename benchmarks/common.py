"""What every benchmark does: it keeps to some cores, and prints a table."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PHYLOJAX = [sys.executable, "-m", "phylojax"]


class Run(NamedTuple):
    cpu_seconds: float
    seconds: float
    megabytes: float
    printed: str


def shared(name: str) -> Path:
    """A file or folder of the large data."""
    if not (path := Path(os.environ.get("PHYLOJAX_TEST_DATA", ""), name).resolve()).exists():
        sys.exit(f"{name} is not under PHYLOJAX_TEST_DATA.")
    return path


def measured(command: Sequence[str], folder: str | Path) -> Run:
    """A whole process, which pays for compiling."""
    variables, started = os.environ | {"PHYLOJAX_CACHE": ""}, time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        printed = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command[0]} failed:\n{printed}")
    seconds = time.perf_counter() - started
    return Run(usage.ru_utime + usage.ru_stime, seconds, usage.ru_maxrss / 1024, printed)


def keep_to_cores(count: int = 1, first: int = 0) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[first : first + count])


def show(*cells: str) -> None:
    print(f"| {cells[0]:26} | " + " | ".join(f"{cell:>9}" for cell in cells[1:]) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    show(*cells)
    show(*["---"] * len(cells))
