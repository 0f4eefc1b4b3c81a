"""What every benchmark does: it keeps to some cores, and prints a table."""

import os


def keep_to_cores(count: int = 1, first: int = 0) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[first : first + count])


def show(*cells: str) -> None:
    print(f"| {cells[0]:26} | " + " | ".join(f"{cell:>9}" for cell in cells[1:]) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    show(*cells)
    show(*["---"] * len(cells))
