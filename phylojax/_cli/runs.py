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


def add_arguments(parser: argparse.ArgumentParser, endings: Sequence[str]) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--draws", metavar="N", type=int, help="for each chain; by default, enough to converge")
    add("--target-ess", metavar="N", type=float, help="go on to this ESS, and an R-hat under 1.01")
    add("--max-draws", metavar="N", type=int, help="give up on that after so many")
    add("--chains", metavar="N", type=int, help="independent runs")
    add("--warmup", metavar="N", type=int, help="draws that tune each chain")
    add("--target-accept", metavar="P", type=float, help="the acceptance rate of trajectories")
    add("--chain-method", metavar="NAME", help="parallel or vectorized")
    add("--seed", metavar="N", type=int, help="by default 0")
    add("--engine", metavar="NAME", help="auto, native or jax")
    add = parser.add_argument_group("if the topology is sampled").add_argument
    add("--coupled", metavar="N", type=int, help="chains in each run, all but one of them heated")
    add("--heating", metavar="X", type=float, help="how much hotter each is than the last")
    add("--moves", metavar="N", type=int, help="tree moves in each draw")
    add("--target-error", metavar="X", type=float, help="go on to this error of split frequencies")
    add = parser.add_argument_group("the output").add_argument
    add("--output", "-o", metavar="PREFIX", help=f"write PREFIX{', '.join(endings)}")
    add("--resume", action="store_true", help="go on from PREFIX.npz, or extend that run")
    add("--overwrite", action="store_true", help="start anew, and replace those files")
    add("--checkpoint-every", metavar="SECONDS", type=float, help="by default 10")
    add("--json", action="store_true", help="print one JSON object, and not the summary")
    add("--quiet", "-q", action="store_true", help="show no progress")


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
