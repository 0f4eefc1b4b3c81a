"""Clocks: each gives the branch lengths, in substitutions per site, of a tree in time."""

import jax.numpy as jnp
import numpyro
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions import Normal

from phylojax._models.constraints import CONSTRAINTS
from phylojax._trees import binary, fold
from phylojax._util.errors import InputError, expect
from phylojax.bayes._arguments import checked, positive
from phylojax.bayes._priors.timetree import TimeTree

Lengths = Float[Array, " branch"]


def strict_clock(timetree: TimeTree, heights: ArrayLike, rate: ArrayLike) -> Lengths:
    """One rate on all branches, in substitutions per site and unit of time."""
    return _durations(timetree, heights) * positive(rate, "The rate")


def local_clock(timetree: TimeTree, heights: ArrayLike, rates: ArrayLike) -> Lengths:
    """A rate for each mark of the tree, starting with that of the unmarked branches."""
    durations, marks = _durations(timetree, heights), timetree.tree.marks
    if not marks.any():
        raise InputError(
            "A local clock needs marked branches: '$1' after a clade in Newick, tree.mark(taxa, "
            "clade=True) in Python, or --local-clade in a shell."
        )
    return durations * positive(rates, "The rates", int(marks.max()) + 1)[timetree._marks]


def lognormal_clock(
    timetree: TimeTree,
    heights: ArrayLike,
    rate: ArrayLike,
    spread: ArrayLike,
    *,
    name: str = "clock_deviates",
) -> Lengths:
    """Independent lognormal rates on the branches (Drummond et al. 2006).

    Args:
        timetree: The tree.
        heights: Those of its nodes.
        rate: The mean of the rates.
        spread: The standard deviation of their logs.
        name: That of the site which it samples: a standard normal number for each branch.
    """
    lengths, spread = strict_clock(timetree, heights, rate), _spread(spread)
    return lengths * jnp.exp(spread * deviates(name, len(lengths)) - spread**2 / 2)


def autocorrelated_clock(
    timetree: TimeTree,
    heights: ArrayLike,
    rate: ArrayLike,
    spread: ArrayLike,
    *,
    name: str = "clock_deviates",
) -> Lengths:
    """A rate in geometric Brownian motion. A branch has the mean of its ends (Kishino et al. 2001).

    Args:
        timetree: The tree.
        heights: Those of its nodes.
        rate: The rate at the root, and the expected rate everywhere.
        spread: The standard deviation that the log of the rate gains from the root to height 0.
        name: That of the site which it samples: a standard normal number for each branch.
    """
    lengths, spread = strict_clock(timetree, heights, rate), _spread(spread)
    shares = timetree.durations(heights) / timetree._heights(heights)[-1]
    sizes = spread * jnp.sqrt(shares + 1e-300)  # the root has no slope at 0
    changes = sizes * deviates(name, len(lengths)) - sizes**2 / 2
    if timetree._order is None:
        logs = binary.from_root(timetree.tree.parents, jnp.append(changes, 0), jnp.add, 0)
    else:
        logs = fold.downward(jnp.add, timetree._order, jnp.zeros_like(spread), changes)
    factors = jnp.exp(logs)
    return lengths * (factors[:-1] + factors[timetree.tree.parents]) / 2


def _durations(timetree: TimeTree, heights: ArrayLike) -> Lengths:
    expect(timetree, TimeTree, "TimeTree(tree, dates)")
    return timetree.durations(heights)


def _spread(spread: ArrayLike) -> Array:
    return checked(spread, "The spread", CONSTRAINTS["nonnegative"])


def deviates(name: str, count: int, by_branch: bool = True) -> Lengths:
    prior = Normal().expand((count,)).to_event()
    return jnp.asarray(numpyro.sample(name, prior, infer={"by_branch": by_branch}))
