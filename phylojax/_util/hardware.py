"""The device on which JAX computes by default, and what it has."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from phylojax._util.errors import check_not_forked


def device() -> Any:
    check_not_forked()
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def platform() -> str:
    return device().platform


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _group_limits() -> Iterator[Path]:
    """The files that limit this process's control group, and those above it, on Linux."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, kind, own = line.split(":", 2)
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(kind)
            for group in (Path(own), *Path(own).parents) if name else ():
                yield Path(f"/sys/fs/cgroup/{kind}{group}/{name}")


def memory() -> float:
    """In bytes: an accelerator's, or the machine's or its container's. Infinite if unknown."""
    if platform() != "cpu":
        return (device().memory_stats() or {}).get("bytes_limit", float("inf"))
    limits = [float("inf")]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _group_limits():
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)
