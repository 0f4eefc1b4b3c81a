"""What the commands that run chains have in common."""

import argparse
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from phylojax._cli import outputs
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError

if TYPE_CHECKING:
    from phylojax.bayes import Posterior

_OPTIONS = (
    "engine draws chains warmup target_ess max_draws target_accept seed chain_method "
    "checkpoint_every coupled heating moves target_error"
)


def given(options: argparse.Namespace, checkpoint: Path | None, others: str) -> dict[str, Any]:
    """The flags that were given, as keyword arguments of `sample` or `date`."""
    values = {name: getattr(options, name) for name in f"{_OPTIONS} {others}".split()}
    values |= {"checkpoint": checkpoint, "progress": not options.quiet}
    return {name: value for name, value in values.items() if value is not None}


def report(
    options: argparse.Namespace, result: Any, tree: Tree, as_json: Callable[[Any], Any]
) -> None:
    if options.json:
        outputs.show(json.dumps(_plain(as_json(result)), allow_nan=False))
    else:
        outputs.show(result, "", tree.newick())
    if options.output is None and not options.quiet:
        print("phylojax: --output PREFIX saves the log, the trees and more.", file=sys.stderr)


def diagnostics(posterior: "Posterior") -> dict[str, Any]:
    return {
        "max_r_hat": posterior.max_r_hat,
        "min_ess": posterior.min_ess,
        "split_deviation": posterior.split_deviation,
        "divergences": None if posterior.method in ("svi", "vi") else posterior.divergences,
        "converged": posterior.converged,
        "problems": posterior.problems,
        "method": posterior.method,
        "chains": len(posterior.statistics["log_prior"]),
        "draws": posterior.n_draws,
        "log_likelihood": float(posterior.statistics["log_likelihood"].mean()),
    }


def _plain(value: Any) -> Any:
    """A value fit for JSON, which has no named tuples, arrays or NaN."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return list(map(_plain, value)) if isinstance(value, list | tuple | np.ndarray) else value


def priors(options: argparse.Namespace) -> dict[str, str]:
    pairs = named_values(options.prior or [], "--prior")
    if (rate := getattr(options, "clock_rate", None)) is not None:
        pairs.append(("clock_rate", rate))
    if len(by_name := dict(pairs)) < len(pairs):
        raise InputError("A parameter has two priors, or a prior and a value. Give it one.")
    return by_name


def named_values(items: list[str], flag: str) -> list[tuple[str, str]]:
    pairs = [tuple(part.strip() for part in item.partition("=")) for item in items]
    for item, (name, _, value) in zip(items, pairs, strict=True):
        if not name or not value:
            raise InputError(f"{flag} takes a name, '=' and a value, unlike {item!r}.")
    return [(name, value) for name, _, value in pairs]
