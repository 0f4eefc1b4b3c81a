"""Infer the dates of a tree's nodes and the clock rate, from sampling dates or calibrations."""

import argparse
import io
import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import phylojax
from phylojax import _text as text
from phylojax._cli import data, date_inputs, devices
from phylojax._errors import InputError, warn

if TYPE_CHECKING:
    from phylojax.bayes import Dating

_ENDINGS = ".npz", ".log", ".nexus", ".tree.pdf", ".history.pdf"
_OF_THE_MODEL = (
    "gamma_medians clock tree_prior epochs cutoff easing trait_model prior_only reroot polytomies"
)
_OF_THE_RUN = (
    "method engine draws chains warmup target_ess max_draws target_accept seed chain_method "
    "checkpoint_every"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data.add_arguments(parser)
    date_inputs.add_arguments(parser)
    add = parser.add_argument_group("the model").add_argument
    add("--model", metavar="TEXT", help="as for fit; for DNA the default is HKY+FO+G4")
    add("--shared", metavar="NAMES", help="parameters with one value in all parts: kappa,shape")
    add("--gamma-medians", action="store_true", help="discretise the gamma as BEAST does")
    add("--clock", metavar="NAME", help="strict (the default), lognormal, autocorrelated or local")
    add(
        "--tree-prior",
        metavar="NAME",
        help="constant (the default), exponential, skygrid, yule, birth-death, birth-death-skyline",
    )
    add("--epochs", metavar="N", type=int, help="how many a skygrid or a skyline has")
    add("--cutoff", metavar="AGE", type=float, help="where their oldest begins")
    add("--easing", metavar="SHARE", type=float, help="of an epoch, over which rates change")
    add("--prior", metavar="NAME=PRIOR", action="append", help="such as 'kappa=LogNormal(1,1.25)'")
    add("--clock-rate", metavar="RATE", help="hold it at this value; or its prior")
    add("--trait-model", metavar="TEXT", help="MK (the default), SYM or UNREST")
    add("--prior-only", action="store_true", help="leave the data out of the posterior")
    add("--reroot", action="store_true", default=None, help="find the root of a rooted tree too")
    add("--polytomies", metavar="RULE", help="resolve (the default) or keep")
    add = parser.add_argument_group("the run").add_argument
    add("--method", metavar="NAME", help="nuts (the default) or svi")
    add(
        "--draws",
        metavar="N",
        type=int,
        help="for each chain; by default, enough for an ESS of 400",
    )
    add("--target-ess", metavar="N", type=float, help="go on to this ESS, and an R-hat under 1.01")
    add("--max-draws", metavar="N", type=int, help="give up on that after so many")
    add("--chains", metavar="N", type=int, help="by default 4")
    add("--warmup", metavar="N", type=int, help="draws that tune each chain; by default 250")
    add("--target-accept", metavar="P", type=float, help="by default 0.85")
    add("--chain-method", metavar="NAME", help="parallel or vectorized")
    add("--seed", metavar="N", type=int, help="by default 0")
    add("--engine", metavar="NAME", help="auto, native or jax")
    add = parser.add_argument_group("the output").add_argument
    add("--output", "-o", metavar="PREFIX", help=f"write PREFIX{', '.join(_ENDINGS)}")
    add("--resume", action="store_true", help="go on from PREFIX.npz, or extend that run")
    add("--overwrite", action="store_true", help="start anew, and replace those files")
    add("--checkpoint-every", metavar="SECONDS", type=float, help="by default 10")
    add("--json", action="store_true", help="print one JSON object, and not the summary")
    add("--quiet", "-q", action="store_true", help="show no progress")


def run(options: argparse.Namespace) -> None:
    paths = _paths(options)
    alignment, tree, partitions = data.read(options)
    devices.use_fastest(options, alignment, tree, partitions)
    given = {name: getattr(options, name) for name in f"{_OF_THE_MODEL} {_OF_THE_RUN}".split()}
    given = {name: value for name, value in given.items() if value is not None}
    given |= date_inputs.read(options, tree)
    if paths and options.method != "svi":
        given |= {"checkpoint": paths[0], "overwrite": not options.resume}
    result = phylojax.bayes.date(
        alignment,
        model=options.model,
        partitions=partitions,
        shared=data.listed(options.shared or ""),
        progress=not options.quiet,
        **given,
    )
    try:
        if paths:
            for path in paths[3:] if options.overwrite else ():  # they show another run
                path.unlink(missing_ok=True)
            _write(result, *paths)
    finally:  # neither a failed write nor a closed pipe may lose the result
        if options.json:
            print(json.dumps(_plain(_as_json(result)), allow_nan=False))
        else:
            print(f"{result}\n\n{result.tree.newick()}")
    if not paths and not options.quiet:
        print("phylojax: --output PREFIX saves the log, the tree and plots.", file=sys.stderr)


def _paths(options: argparse.Namespace) -> list[Path]:
    """They are checked before the work, not after."""
    if options.resume and (options.output is None or options.overwrite or options.method == "svi"):
        raise InputError("--resume needs the --output of a run of NUTS, and no --overwrite.")
    if options.output is None:
        return []
    if not options.output or options.output.endswith("/"):
        raise InputError("--output is the start of the files' names, such as results/flu.")
    paths = [text.check_destination(options.output + ending, True) for ending in _ENDINGS]
    found = [path for path in paths if path.exists()]
    inputs = options.alignment, options.tree, options.dates, options.traits, options.partitions
    for path in {Path(x).resolve() for x in inputs if x} & {x.resolve() for x in found}:
        raise InputError(
            f"{path.name} is an input, and would be replaced. Choose another --output."
        )
    if found and not options.overwrite and not (options.resume and paths[0] in found):
        raise InputError(
            f"{found[0]}: The file exists. Choose another --output, replace the files with "
            f"--overwrite{', or go on with --resume' * (paths[0] in found)}."
        )
    if options.resume and not found:
        warn(f"There is no {paths[0]} to go on from, so the run starts anew.")
    return paths


def _write(result: "Dating", saved: Path, log: Path, nexus: Path, *pictures: Path) -> None:
    if result.posterior.method == "svi":
        result.save(saved, overwrite=True)
    result.write_log(log, overwrite=True)
    result.write_nexus(nexus, overwrite=True)
    try:
        import matplotlib
        from matplotlib import pyplot
    except ImportError:
        warn(
            f"No plots were drawn, as matplotlib is missing. phylojax.plot can draw {saved} later."
        )
        return
    matplotlib.use("pdf")
    plots = [phylojax.plot.time_tree, phylojax.plot.history][: 1 + (result.history is not None)]
    for plot, path in zip(plots, pictures, strict=False):
        content = io.BytesIO()
        plot(result)
        pyplot.savefig(content, format="pdf")
        pyplot.close()
        text.write_bytes(content.getvalue(), path, overwrite=True)


def _as_json(result: "Dating") -> dict[str, Any]:
    posterior, history = result.posterior, result.history
    is_nuts = posterior.method == "nuts"
    return {
        "clock_rate": result.clock_rate,
        "root_date": result.root_date,
        "max_r_hat": posterior.max_r_hat,
        "min_ess": posterior.min_ess,
        "divergences": posterior.divergences if is_nuts else None,
        "converged": posterior.converged,
        "problems": posterior.problems,
        "method": posterior.method,
        "chains": len(posterior.draws["heights"]),
        "draws": posterior.n_draws,
        "log_likelihood": float(posterior.statistics["log_likelihood"].mean()),
        "tree": result.tree.newick(),
        "parameters": posterior.summary(result._sites),
        "regression": result.regression,
        "history": history,
        "root_trait": result.trait and {state: x[-1] for state, x in result.trait.items()},
    }


def _plain(value: Any) -> Any:
    """JSON has no records, arrays or NaN."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return list(map(_plain, value)) if isinstance(value, list | tuple | np.ndarray) else value
