"""What the commands that run chains have in common."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from phylojax import _text as text
from phylojax._errors import InputError, warn
from phylojax._trees.tree import Tree

if TYPE_CHECKING:
    from phylojax.bayes import Posterior

_OPTIONS = (
    "engine draws chains warmup target_ess max_draws target_accept seed chain_method "
    "checkpoint_every coupled heating moves target_error"
)


def given(options: argparse.Namespace, paths: Sequence[Path], others: str) -> dict[str, Any]:
    """As arguments of the function that runs the chains."""
    found = {name: getattr(options, name) for name in f"{_OPTIONS} {others}".split()}
    found = {name: value for name, value in found.items() if value is not None}
    if paths:
        found |= {"checkpoint": paths[0], "overwrite": not options.resume}
    return found | {"progress": not options.quiet}


def paths(options: argparse.Namespace, endings: Sequence[str], *inputs: str | None) -> list[Path]:
    """They are checked before the work, not after. The first is the checkpoint."""
    if options.resume and (options.output is None or options.overwrite):
        raise InputError("--resume needs the --output of a run, and no --overwrite.")
    if options.output is None:
        return []
    if not options.output or options.output.endswith("/"):
        raise InputError("--output is the start of the files' names, such as results/flu.")
    own = [text.check_destination(options.output + ending, True) for ending in endings]
    found = [path for path in own if path.exists()]
    inputs += options.alignment, options.tree, options.partitions
    for path in {Path(x).resolve() for x in inputs if x} & {x.resolve() for x in found}:
        raise InputError(
            f"{path.name} is an input, and would be replaced. Choose another --output."
        )
    if found and not options.overwrite and not (options.resume and own[0] in found):
        raise InputError(
            f"{found[0]}: The file exists. Choose another --output, replace the files with "
            f"--overwrite{', or go on with --resume' * (own[0] in found)}."
        )
    if options.resume and not found:
        warn(f"There is no {own[0]} to go on from, so the run starts anew.")
    return own


def report(
    options: argparse.Namespace, result: Any, tree: Tree, as_json: Callable[[Any], Any]
) -> None:
    if options.json:
        print(json.dumps(_plain(as_json(result)), allow_nan=False))
    else:
        print(f"{result}\n\n{tree.newick()}")
    if options.output is None and not options.quiet:
        print("phylojax: --output PREFIX saves the log, the trees and more.", file=sys.stderr)


def diagnostics(posterior: "Posterior") -> dict[str, Any]:
    return {
        "max_r_hat": posterior.max_r_hat,
        "min_ess": posterior.min_ess,
        "split_deviation": posterior._run.get("split_deviation"),
        "divergences": None if posterior.method == "svi" else posterior.divergences,
        "converged": posterior.converged,
        "problems": posterior.problems,
        "method": posterior.method,
        "chains": len(posterior.statistics["log_prior"]),
        "draws": posterior.n_draws,
        "log_likelihood": float(posterior.statistics["log_likelihood"].mean()),
    }


def _plain(value: Any) -> Any:
    """JSON has no records, arrays or NaN."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return list(map(_plain, value)) if isinstance(value, list | tuple | np.ndarray) else value
