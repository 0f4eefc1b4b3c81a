"""Rates that are alike at neighbouring sites: the auto-discrete-gamma model of Yang (1995)."""

from statistics import NormalDist
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from phylojax._likelihood.binding import Lengths
from phylojax._likelihood.for_searches import has_weights
from phylojax._likelihood.likelihood import AnyLengths, Likelihood, arguments_of
from phylojax._models.gamma import Gamma
from phylojax._models.lowering import has_epochs, lower
from phylojax._models.model import Model
from phylojax._models.parameters import as_array
from phylojax._util.errors import InputError, is_traced
from phylojax._util.tables import Tabular
from phylojax.dp._hmm import HMM

_NODES = 160  # enough for the least transition that does not underflow


class AutocorrelatedRates(eqx.Module, Tabular):
    """The likelihood of an alignment, and what all its sites say of the rate of each.

    Attributes:
        log_likelihood: The log-likelihood of the whole alignment.
        rates: The posterior mean of the categories' rates. It is 1 for a site of average speed.
        categories: The posterior probability of each category, from slowest to fastest.
    """

    log_likelihood: Float[Array, ""]
    rates: Float[Array, " site"]
    categories: Float[Array, "site category"]

    def _columns(self) -> dict[str, Any]:
        return {
            "site": np.arange(len(self.rates)) + 1,
            "rate": self.rates,
            **{f"category_{k}": x for k, x in enumerate(np.asarray(self.categories).T)},
        }


def autocorrelated_rates(
    likelihood: Likelihood, model: Model, lengths: AnyLengths, correlation: ArrayLike
) -> AutocorrelatedRates:
    """Score a model whose gamma categories follow a Markov chain along the alignment.

    It is differentiable with respect to the model, the lengths and the correlation.

    Args:
        likelihood: The data on a tree. Sites are neighbours in the order of the alignment.
        model: A model with `Gamma` rates, and with neither invariant sites nor ascertainment.
        lengths: The branch lengths, in the order of the tree's, such as `result.lengths` of a fit.
        correlation: baseml's `rho`, above -1 and below 1: the correlation of the normal variables
            whose quantiles give the categories of two neighbours. At 0, sites are independent.
    """
    _, whole, lengths = arguments_of(likelihood, model, lengths)
    if not isinstance(whole, Model) or not isinstance(whole.rates, Gamma):
        raise InputError("Autocorrelated rates need one Model with Gamma rates, such as HKY+G4.")
    if whole.invariant is not None or whole.ascertainment is not None:
        raise InputError("Autocorrelated rates cannot be combined with +I or +ASC. Drop it.")
    if has_epochs(whole):
        raise InputError("Autocorrelated rates cannot be combined with epochs.")
    if has_weights(likelihood):
        raise InputError("Autocorrelated rates cannot be combined with weights of sites.")
    rho = as_array(correlation, "The correlation")
    if rho.ndim or not (is_traced(rho) or -1 < float(rho) < 1):
        raise InputError(f"The correlation must be one number above -1 and below 1, not {rho}.")
    return _along_sites(likelihood, whole, lengths, rho)


@eqx.filter_jit
def _along_sites(
    likelihood: Likelihood, model: Model, lengths: Lengths, correlation: Array
) -> AutocorrelatedRates:
    assert model.rates is not None
    rates, uniform = model.rates.category_rates, eqx.tree_at(lambda x: x.rates, model, None)
    logs = jax.vmap(lambda rate: likelihood.sites(uniform, lengths * rate), out_axes=1)(rates)
    logs *= jnp.where(lower(model).valid.all() & (abs(correlation) < 1), 1, jnp.nan)
    hmm = HMM(
        model.rates.category_weights,
        transitions(correlation, len(rates)),
        states=map(str, range(len(rates))),
    )
    categories = hmm.posterior(log_emissions=logs)
    means = (categories * rates[None]).sum(axis=1)
    return AutocorrelatedRates(hmm.log_likelihood(log_emissions=logs), means, categories)


def transitions(correlation: Array, count: int) -> Float[Array, "category category"]:
    """The transition matrix between `count` quantile bins of two correlated normal variables.

    The derivative of their distribution function with respect to the correlation is their density.
    It is integrated from a correlation of 1, where no category changes, so rare changes are not
    lost in rounding. Taking the correlation as the cosine of an angle removes the pole there.
    """
    cuts = np.array([NormalDist().inv_cdf(k / count) for k in range(1, count)])
    x, y = cuts[:, None, None], cuts[None, :, None]
    nodes, weights = (z[None, None] for z in np.polynomial.legendre.leggauss(_NODES))
    widest = jnp.arccos(jnp.where(correlation < 0, -correlation, correlation))
    angles = widest * (nodes + 1) / 2
    density = jnp.exp(-((x - y) ** 2) / (2 * jnp.sin(angles) ** 2) - x * y / (1 + jnp.cos(angles)))
    crossing = jnp.pad((density * weights).sum(axis=-1) * widest / (4 * np.pi), 1)
    moves = jnp.eye(count) - count * jnp.diff(jnp.diff(crossing, axis=0), axis=1)
    moves = jnp.where(moves < 0, 0, moves)  # by rounding, at the edge of underflow
    return jnp.where(correlation < 0, moves[:, ::-1], moves)
