"""The likelihood as a numpyro distribution."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

from phylojax._analysis.simulation import simulate_like
from phylojax._data.alignment import Alignment
from phylojax._data.partitioned_data import Parts
from phylojax._likelihood import other_data
from phylojax._likelihood.likelihood import AnyLengths, Likelihood
from phylojax._models.partitioned import AnyModel, as_whole
from phylojax._util.errors import expect


@jax.tree_util.register_pytree_node_class
class Alignments(dict[str, Alignment]):
    """A dict with an alignment for each partition, which numpyro accepts as a site's value."""

    shape, ndim = (), 0

    def tree_flatten(self) -> Any:
        """The alignments and their names, for JAX."""
        return list(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Any) -> "Alignments":
        """The dict of these names and alignments, for JAX."""
        return cls(zip(names, values, strict=True))


def as_observed(parts: Parts) -> Alignment | Alignments:
    if not parts.names:
        return parts.alignments[0]
    return Alignments(zip(parts.names, parts.alignments, strict=True))


class _AnyData(constraints.ParameterFreeConstraint):
    is_discrete = True

    def __call__(self, x: Any) -> Any:
        return True


class Phylo(Distribution):
    """The distribution of alignments that evolve on a tree.

    Args:
        likelihood: A `Likelihood`, which gives the topology and the size and alphabet of the data.
            The alignment that it was made with is scored fastest.
        model: The substitution model.
        lengths: The branch lengths, in substitutions per site.
        pointwise: Give a log-probability for each site, as cross-validation needs, not their sum.
    """

    support = _AnyData()
    pytree_data_fields = ("likelihood", "model", "lengths")
    pytree_aux_fields = ("pointwise",)

    def __init__(
        self,
        likelihood: Likelihood,
        model: AnyModel,
        lengths: AnyLengths,
        *,
        pointwise: bool = False,
    ) -> None:
        expect(likelihood, Likelihood, "Likelihood(alignment, tree)")
        self.likelihood, self.model, self.lengths = likelihood, as_whole(model), lengths
        self.pointwise, sites = bool(pointwise), likelihood.n_sites
        shapes = ((sites,), ()) if pointwise else ((), (len(likelihood.taxa), sites))
        super().__init__(*shapes, validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log-likelihood of an alignment, of a dict by partition, or of a stack of either."""

        def of_likelihood(likelihood: Likelihood) -> Array:
            return (likelihood.sites if self.pointwise else likelihood)(self.model, self.lengths)

        def of_data(data: Any) -> Array:
            return other_data.score(self.likelihood, data, of_likelihood)

        first = next(iter(value.values()), None) if isinstance(value, dict) else value
        stack = first.shape[:-2] if isinstance(first, Alignment) else ()
        if not stack:
            return of_data(value)
        return _map(of_data, jax.tree.map(lambda x: x.reshape(-1, *x.shape[-2:]), value), stack)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        """A simulated alignment without gaps, or `Alignments` if the data are partitioned."""

        def draw(key: PRNGKeyArray) -> Any:
            data = simulate_like(self.likelihood, self.model, self.lengths, key).alignment
            return Alignments(data) if isinstance(data, dict) else data

        if not sample_shape:
            return draw(key)
        return _map(draw, jax.random.split(key, math.prod(sample_shape)), sample_shape)


def _map(function: Callable[[Any], Any], items: Any, shape: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), jax.lax.map(function, items))
