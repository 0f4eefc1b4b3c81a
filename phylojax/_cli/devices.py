"""`phylojax devices`, and the choice of an engine and a device for the other commands."""

import argparse
import contextlib
import json
import math
import os
from typing import Any

import jax

from phylojax._analysis.engine_ranking import Timing, rank_engines
from phylojax._cli import data, outputs
from phylojax._data.alignment import Alignment
from phylojax._data.partitions import Partitions
from phylojax._io.example_files import example_path
from phylojax._likelihood.memory import instructions
from phylojax._trees.tree import Tree
from phylojax._util import hardware
from phylojax._util.errors import InputError
from phylojax._util.tables import aligned

_LONG_WAITS = "--xla_cpu_collective_timeout_seconds=2000000"  # while the first process searches


def run(options: argparse.Namespace) -> None:
    if options.alignment is None and options.tree is None:
        options.alignment, options.tree = map(example_path, ("primates.fasta", "primates.nwk"))
        data.remark(options, "Timing a tiny example. To time your data, give them and --tree.")
    alignment, tree, partitions = data.read(options)
    if tree is None:
        raise InputError("This needs a topology. Give a Newick or NEXUS file with --tree.")
    ranking = rank_engines(
        alignment, tree, _model(options), partitions=partitions, dtype=options.dtype
    )
    if options.json:
        outputs.show(
            json.dumps({"instructions": instructions(), "ranking": list(map(_as_json, ranking))})
        )
        return
    rows = [("engine", "device", "gradient", "memory", "of")]
    for engine, device, seconds, memory in ranking:
        needed, available = (f"{x / 2**20:,.0f} MiB" for x in (memory.gradient, memory.available))
        rows.append((engine, device.device_kind, f"{seconds * 1e3:.3f} ms", needed, available))
    outputs.show(
        repr(alignment), f"Vector instructions: {instructions()}\n", *aligned(rows, (0, 1))
    )


def set_up(threads: int | None, is_distributed: bool) -> None:
    """Size XLA's pool of threads and join a cluster, both of which must precede any array."""
    if threads is not None:
        os.environ["PJRT_NPROC"] = str(min(threads, hardware.cores()))
    if not is_distributed:
        return
    os.environ["XLA_FLAGS"] = f"{_LONG_WAITS} {os.environ.get('XLA_FLAGS', '')}"
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM from us
    try:
        jax.distributed.initialize()
    except ValueError:
        raise InputError(
            "--distributed needs a job of several tasks: use srun or mpirun."
        ) from None


def use_fastest(
    options: argparse.Namespace, alignment: Alignment, tree: Tree, partitions: Partitions | None
) -> None:
    """If there is an accelerator, time the engines and devices, and select the fastest."""
    if options.engine not in (None, "auto") or jax.default_backend() == "cpu":
        return
    dtype = getattr(options, "dtype", None)
    try:
        ranking = rank_engines(alignment, tree, _model(options), partitions=partitions, dtype=dtype)
    except (InputError, RuntimeError) as error:  # as when JAX was told not to use the CPU
        data.remark(options, f"Using JAX's default device, since timing failed: {error!s:.200}")
        return
    best = ranking[0]
    options.engine = best.engine
    jax.config.update("jax_default_device", best.device)
    data.remark(
        options, f"Using the {best.engine} engine on {best.device.device_kind}: it was fastest."
    )


def use_fastest_for_moves(options: argparse.Namespace) -> None:
    """Select the CPU, which suits the many small steps of tree moves better than a GPU does."""
    if options.engine in (None, "auto") and jax.default_backend() != "cpu":
        with contextlib.suppress(RuntimeError):  # JAX may have been told not to use the CPU
            jax.config.update("jax_default_device", jax.devices("cpu")[0])
            data.remark(
                options, "Using the CPU for tree moves. For the accelerator, give --engine jax."
            )


def _model(options: argparse.Namespace) -> str | None:
    return None if str(options.model).lower() == "auto" else options.model


def _as_json(timing: Timing) -> dict[str, Any]:
    memory = {name: x if math.isfinite(x) else None for name, x in timing.memory._asdict().items()}
    return timing._asdict() | {"device": timing.device.device_kind, "memory": memory}
