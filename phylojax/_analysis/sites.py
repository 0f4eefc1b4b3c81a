"""What the data say of each site's class and rate."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from phylojax._likelihood import ascertainment, partials
from phylojax._likelihood.binding import BoundGroup, Lengths, bind, nan_if_invalid
from phylojax._likelihood.likelihood import AnyLengths, Likelihood, arguments_of
from phylojax._likelihood.prepared import PreparedData
from phylojax._models.model import Model
from phylojax._models.partitioned import AnyModel, Partitioned
from phylojax._util.tables import Tabular


class SitePosteriors(eqx.Module, Tabular):
    """Empirical Bayes estimates. Together with `invariant`, a row of probabilities sums to 1.

    Attributes:
        log_likelihoods: The log-likelihood of each site.
        rates: The posterior mean rate. It is 1 for a site of average speed.
        categories: The probability of each category of rates.
        components: The probability of each component of a mixture, or class of omega.
        invariant: The probability that the site never changes.
    """

    log_likelihoods: Float[Array, " site"]
    rates: Float[Array, " site"]
    categories: Float[Array, "site category"]
    components: Float[Array, "site component"]
    invariant: Float[Array, " site"]

    def _columns(self) -> dict[str, Any]:
        return {
            "site": np.arange(len(self.rates)) + 1,
            "log_likelihood": self.log_likelihoods,
            "rate": self.rates,
            **{f"category_{k}": x for k, x in enumerate(np.asarray(self.categories).T)},
            **{f"component_{k}": x for k, x in enumerate(np.asarray(self.components).T)},
            "invariant": self.invariant,
        }


def site_posteriors(likelihood: Likelihood, model: AnyModel, lengths: AnyLengths) -> SitePosteriors:
    """The log-likelihood, mean rate and class probabilities of each site. All are differentiable.

    Args:
        likelihood: The data on a tree.
        model: A model with the values to use, such as `result.model` of a fit.
        lengths: The branch lengths, in the order of the tree's, such as `result.lengths` of a fit.
    """
    return posteriors(*arguments_of(likelihood, model, lengths))


@eqx.filter_jit
def posteriors(
    prepared: PreparedData, model: Model | Partitioned, lengths: Lengths
) -> SitePosteriors:
    groups = bind(prepared, model, lengths)
    by_site = partials.by_site(prepared, list(map(_of_group, groups)))
    return jax.tree.map(lambda x: x * nan_if_invalid(groups), by_site)


def _of_group(bound: BoundGroup) -> SitePosteriors:
    by_pattern = partials.by_pattern(bound, _of_chunk)
    if ascertainment.applies(bound):
        constants = ascertainment.constant_logs(bound)
        logs = ascertainment.corrected(bound, by_pattern.log_likelihoods, constants)
        return dataclasses.replace(by_pattern, log_likelihoods=logs)
    return by_pattern


def _of_chunk(chunk: partials.PatternChunk) -> SitePosteriors:
    logs, at_branches = chunk.posteriors()
    lowered = chunk.bound.lowered
    rates = lowered.rates[chunk.part] * lowered.speeds[chunk.part][:, None]
    classes = at_branches[0].sum(axis=-1).reshape(-1, *rates.shape)
    mean = (classes * rates[None]).sum(axis=(1, 2))
    invariant = chunk.invariant(logs).sum(axis=1)
    if chunk.bound.has_invariant_class:
        classes, invariant = classes[..., :-1], classes[:, 0, -1]
    return SitePosteriors(logs, mean, classes.sum(axis=1), classes.sum(axis=2), invariant)
