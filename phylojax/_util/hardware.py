"""The device on which JAX computes by default, and its cores and memory."""

import contextlib
import math
import os
import re
from pathlib import Path
from typing import Any

import jax

from phylojax._util.errors import check_not_forked

_GROUPS, _LIMITS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def device() -> Any:
    check_not_forked()
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def platform() -> str:
    return device().platform


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> float:
    """The bytes of an accelerator, or of the machine, container or process. Infinite if unknown."""
    if platform() != "cpu":
        return (device().memory_stats() or {}).get("bytes_limit", math.inf)
    limits = [math.inf]
    with contextlib.suppress(ImportError, OSError, ValueError):
        import resource

        soft = (resource.getrlimit(x)[0] for x in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        limits += [x for x in soft if x != resource.RLIM_INFINITY]
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        # Docker limits the process's own control group, and SLURM one of those above it.
        for version_1, group in re.findall(r":(memory|):(/.*)", _GROUPS.read_text()):
            name = "memory.limit_in_bytes" if version_1 else "memory.max"
            for folder in Path(group), *Path(group).parents:
                with contextlib.suppress(OSError, ValueError):
                    limits.append(int(Path(f"{_LIMITS}/{version_1}{folder}/{name}").read_text()))
    return min(limits)
