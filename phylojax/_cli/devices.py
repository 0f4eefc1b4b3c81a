"""`phylojax devices`."""

import argparse
import contextlib
import json
import math
import sys
from typing import Any

import jax

from phylojax._analysis.engine_ranking import Timing, rank_engines
from phylojax._cli import data, outputs
from phylojax._io.example_files import example_path
from phylojax._likelihood.memory import instructions
from phylojax._util.errors import InputError


def run(options: argparse.Namespace) -> None:
    if options.alignment is None and options.tree is None:
        options.alignment, options.tree = map(example_path, ("primates.fasta", "primates.nwk"))
        _remark(options, "This is a tiny example. To time your own data, give them, with --tree.")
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
    outputs.show(f"{alignment!r}\nVector instructions: {instructions()}\n")
    outputs.show(f"{'engine':8}{'device':28}{'gradient':>12}{'memory':>14}{'of':>14}")
    for engine, device, seconds, memory in ranking:
        sizes = (f"{size / 2**20:10,.0f} MiB" for size in (memory.gradient, memory.available))
        outputs.show(f"{engine:8}{device.device_kind:28}{seconds * 1e3:9.3f} ms{''.join(sizes)}")


def use_fastest(options: argparse.Namespace, alignment: Any, tree: Any, partitions: Any) -> None:
    """For a long command. Without an accelerator there is nothing to find out."""
    if options.engine not in (None, "auto") or jax.default_backend() == "cpu":
        return
    dtype = getattr(options, "dtype", None)
    try:
        ranking = rank_engines(alignment, tree, _model(options), partitions=partitions, dtype=dtype)
    except (InputError, RuntimeError) as error:  # as when JAX was told not to use the CPU
        _remark(options, f"Using JAX's default device, since timing failed: {error!s:.200}")
        return
    best = ranking[0]
    options.engine = best.engine
    jax.config.update("jax_default_device", best.device)
    _remark(
        options, f"Using the {best.engine} engine on {best.device.device_kind}: it was fastest."
    )


def use_fastest_for_moves(options: argparse.Namespace) -> None:
    """Tree moves are many small steps in a row, which suit a CPU better than an accelerator."""
    if options.engine in (None, "auto") and jax.default_backend() != "cpu":
        with contextlib.suppress(RuntimeError):  # JAX may have been told not to use the CPU
            jax.config.update("jax_default_device", jax.devices("cpu")[0])
            _remark(
                options, "Using the CPU for tree moves. For the accelerator, give --engine jax."
            )


def _model(options: argparse.Namespace) -> str | None:
    return None if str(options.model).lower() == "auto" else options.model


def _remark(options: argparse.Namespace, text: str) -> None:
    if not options.quiet:
        print(f"phylojax: {text}", file=sys.stderr)


def _as_json(timing: Timing) -> dict[str, Any]:
    memory = {name: x if math.isfinite(x) else None for name, x in timing.memory._asdict().items()}
    return timing._asdict() | {"device": timing.device.device_kind, "memory": memory}
