"""The likelihood of each pattern under each component of a mixture, for the cost of one score."""

import dataclasses
from typing import Any

from jaxtyping import Array, Float

from phylojax._engine import meshes, pruning
from phylojax._likelihood import partials
from phylojax._likelihood.binding import Lengths, bind
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models import stacked
from phylojax._models.mixtures import Mixture, stacks_of
from phylojax._models.model import Model


def is_linear_in_weights(model: Any) -> bool:
    """Whether this is a mixture whose weights change neither its components nor its scale."""
    mixture = model.substitution if isinstance(model, Model) else None
    return (
        isinstance(mixture, Mixture)
        and mixture.rates is None
        and not mixture.shared_scale
        and model.ascertainment is None
    )


def by_component(
    likelihood: Likelihood, model: Any, lengths: Lengths
) -> tuple[Float[Array, "component pattern"], Float[Array, " pattern"]]:
    """The log-likelihoods under a model that `is_linear_in_weights`, and the patterns' weights.

    The data have no partitions.
    """
    prepared = likelihood._prepared

    def alone(component: Any) -> tuple[Array, Array]:
        (bound,) = bind(prepared, dataclasses.replace(model, substitution=component), lengths)
        return pruning.pattern_log_likelihoods(bound.plan, bound.parameters), bound.weights

    logs, weights = stacked.in_order(stacks_of(model.substitution).map(alone))
    return meshes.everywhere(prepared.setup.mesh, (logs, weights[0]))


def at_sites(likelihood: Likelihood, by_pattern: Float[Array, "pattern k"]) -> Array:
    """The row of each site's pattern, or zeros for a site that is left out."""
    return partials.by_site(likelihood._prepared, [by_pattern])
