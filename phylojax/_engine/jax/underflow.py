"""Finds the patterns that underflow has harmed, and prunes them again in extended range.

The states of a row share an exponent, so one that is 1e-308 times as likely as another is lost.
That is common where many like tips meet in a polytomy, and nearly always harmless: it matters only
if the rest of the tree favours the lost state as strongly. Nothing is negative, so a loss can only
lower a likelihood. A pattern is right if it passes any of three tests, in order of their cost:

1. It is more likely than `SAFE_LOG_LIKELIHOOD`. All that can be lost is far less than that.
2. Nothing can have underflowed.
3. A second walk, which adds to each entry more than it can have lost, gives the same likelihood.

A gradient asks more. By a length of zero, a class can have a large derivative however unlikely it
is. So each class must pass the first test, and the second walk adds so much that it also finds
the patterns whose derivative by such a length is above 1e30.

The native engine does all this within its kernel, in native/underflow.h.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from phylojax._engine.contract import Parameters
from phylojax._engine.engine import Plan
from phylojax._engine.jax.arithmetic import largest, largest_in_batch
from phylojax._engine.jax.evaluation import Evaluation
from phylojax._engine.jax.extended_sweep import ExtendedSweep
from phylojax._engine.patterns import select

SAFE_LOG_LIKELIHOOD = -620.0
_TOLERANCE = 1e-11
# The product of two entries that are above these cannot underflow.
_VALUE_FLOOR, _GRADIENT_FLOOR = 2.0**-480, 2.0**-140
_MOST_PATTERNS, _MOST_CELLS = 32, 2**21  # that are pruned again at once

Harmed = Bool[Array, " pattern"]


class WalkResults(NamedTuple):
    """All that was asked of a walk."""

    log_likelihoods: Float[Array, " pattern"]
    gradient: Parameters | None = None
    by_node: list[Float[Array, "node pattern class state"]] | None = None  # see `Vectors`


def results(
    evaluation: Evaluation,
    weights: Float[Array, " pattern"] | None,
    by_node: bool = False,
    is_differentiated: bool = False,
) -> WalkResults:
    """Finish an evaluation, and mend what underflow has harmed. Single precision is not mended."""
    is_checked = evaluation.dtype == np.float64
    harmed = _harmed(evaluation, for_gradient=weights is not None) if is_checked else False
    if is_differentiated:  # the trace of weight that an empty class gets must stay negligible
        shares = evaluation.by_class() - evaluation.log_likelihoods[:, None]
        harmed |= is_checked & (evaluation.is_trace & (shares > np.log(_TOLERANCE))).any(axis=1)
    gradient = None if weights is None else evaluation.gradient(jnp.where(harmed, 0, weights))
    walk: Any = evaluation.walk
    plain = WalkResults(evaluation.log_likelihoods, gradient, walk.by_node() if by_node else None)
    return (
        _mended(evaluation.plan, evaluation.parameters, weights, harmed, plain)
        if is_checked
        else plain
    )


def _harmed(evaluation: Evaluation, for_gradient: bool) -> Harmed:
    lower = jax.lax.stop_gradient(evaluation.log_likelihoods)
    least, floor = lower, _VALUE_FLOOR
    if for_gradient:
        least, floor = (
            -largest(jnp.where(evaluation.is_trace, 0, -evaluation.by_class())),
            _GRADIENT_FLOOR,
        )
    is_unlikely = least < SAFE_LOG_LIKELIHOOD
    if evaluation.plan.setup.padded:
        is_unlikely &= np.arange(len(lower)) < evaluation.plan.patterns.blocks[:, 2].sum()
    return jax.lax.cond(
        largest_in_batch(is_unlikely.any() & _can_underflow(evaluation)),
        lambda: is_unlikely & (evaluation.upper_bounds(floor) > lower + _TOLERANCE),
        lambda: jnp.zeros_like(is_unlikely),
    )


def _can_underflow(evaluation: Evaluation) -> Bool[Array, ""]:
    """A branch leaves no state less likely than its least probability of change.

    So the states of a row drift further apart only over steps without a branch, or of length zero.
    """
    parameters, matrices = jax.lax.stop_gradient((evaluation.parameters, evaluation.transitions))
    is_still = jnp.zeros(matrices.shape[:3], bool)
    if parameters.times is not None:
        is_still = parameters.times == 0
    vectors = [x for x in (parameters.root, parameters.table, parameters.tips) if x is not None]
    least = jnp.where(is_still[..., None, None], 1, matrices).min()
    least = functools.reduce(jnp.minimum, (jnp.where(x == 0, 1, x).min() for x in vectors), least)
    polytomies = (evaluation.plan.steps.branches < 0).sum()
    factors = is_still.any(axis=(0, 2)).sum() + polytomies + 4
    return factors * jnp.log2(2 * matrices.shape[-1] / least) > 1000


def _mended(
    plan: Plan, parameters: Parameters, weights: Array | None, harmed: Any, plain: WalkResults
) -> WalkResults:
    """Prune the harmed patterns again, a few of one block at a time."""
    cells = len(plan.steps.branches) * parameters.root[0].size
    count = max(1, min(plan.patterns.width, _MOST_PATTERNS, _MOST_CELLS // cells))

    def step(state: tuple[Harmed, Any]) -> tuple[Harmed, WalkResults]:
        left, (logs, gradient, by_node) = state
        first, blocks = left.argmax(), plan.patterns.blocks
        part, start, size = blocks[(blocks[:, 1] <= first).sum() - 1]
        each = np.arange(len(left))
        places = jnp.where(left & (each < start + size), each, len(left)).sort()[:count]
        chosen = jnp.where(places < len(left), places, first)
        of_part = parameters.select(part, chosen)
        sweep = ExtendedSweep(select(plan.patterns, chosen), plan.steps, of_part)
        logs = logs.at[places].set(sweep.likelihoods.log(), mode="drop")
        if weights is not None:
            more = sweep.gradient(weights.at[places].get(mode="fill", fill_value=0))
            gradient = gradient.plus(more, part, chosen)
        if by_node is not None:
            pairs = zip(by_node, sweep.by_node(), strict=True)
            by_node = [x.at[:, places].set(y, mode="drop") for x, y in pairs]
        return left.at[chosen].set(False), WalkResults(logs, gradient, by_node)

    return jax.lax.cond(  # or XLA would move some of the work out of a loop that never runs
        largest_in_batch(harmed.any()),
        lambda: jax.lax.while_loop(lambda state: state[0].any(), step, (harmed, plain))[1],
        lambda: plain,
    )
