"""The likelihood as a numpyro distribution."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

from phylojax._analysis.simulation import simulate_families, simulate_like
from phylojax._data.alignment import Alignment
from phylojax._data.partitioned_data import Parts
from phylojax._likelihood import other_data
from phylojax._likelihood.batch import LikelihoodBatch
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.partitioned import AnyModel, as_whole
from phylojax._util.errors import InputError, expect


@jax.tree_util.register_pytree_node_class
class Alignments(dict[str, Alignment]):
    """A dict of the alignments of partitions or families, which numpyro accepts as a value."""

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
            The alignment that it was made with is scored fastest. Its `tips` stand for that
            alignment alone: any other is scored by its own symbols. A `LikelihoodBatch` gives a
            batch of families, for a plate; observe the batch itself.
        model: The substitution model. A batch takes one for all families, or one for each.
        lengths: The branch lengths, in substitutions per site.
        pointwise: Give a log-probability for each site, as cross-validation needs, not their sum.
            Each is multiplied by the site's weight, if the likelihood has weights.
    """

    support = _AnyData()
    pytree_data_fields = ("likelihood", "model", "lengths")
    pytree_aux_fields = ("pointwise",)

    def __init__(
        self,
        likelihood: Likelihood | LikelihoodBatch,
        model: AnyModel | Sequence[AnyModel],
        lengths: Any,
        *,
        pointwise: bool = False,
    ) -> None:
        self.likelihood: Any = likelihood
        self.lengths, self.pointwise = lengths, bool(pointwise)
        self.model: Any = (
            list(map(as_whole, model))
            if isinstance(model, Sequence) and not isinstance(model, str)
            else as_whole(model)
        )
        shapes: tuple[tuple[int, ...], ...]
        if isinstance(likelihood, LikelihoodBatch):
            if pointwise:
                raise InputError(
                    "A batch has a log-probability for each family, not for each site."
                )
            shapes = likelihood.shape, ()
        else:
            expect(likelihood, Likelihood, "Likelihood(alignment, tree)")
            sites = likelihood.n_sites
            shapes = ((sites,), ()) if pointwise else ((), (likelihood.n_taxa, sites))
        super().__init__(*shapes, validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log-likelihood of an alignment, of a dict by partition, or of a stack of either.

        For a batch, it is that of each family in a `LikelihoodBatch`, or in a list of alignments.
        """
        if isinstance(self.likelihood, LikelihoodBatch):
            return other_data.score_families(self.likelihood, value, self.model, self.lengths)

        def of_likelihood(likelihood: Likelihood) -> Array:
            return (likelihood.sites if self.pointwise else likelihood)(self.model, self.lengths)

        def of_data(data: Any) -> Array:
            return other_data.score(prepared, data, of_likelihood)

        prepared, value = other_data.with_names(self.likelihood, value)
        first = next(iter(value.values()), None) if isinstance(value, dict) else value
        stack = first.shape[:-2] if isinstance(first, Alignment) else ()
        if not stack:
            return of_data(value)
        return _map(of_data, jax.tree.map(lambda x: x.reshape(-1, *x.shape[-2:]), value), stack)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        """A simulated alignment without gaps, or `Alignments` for partitions or a batch."""

        def draw(key: PRNGKeyArray) -> Any:
            if isinstance(self.likelihood, LikelihoodBatch):
                data = simulate_families(self.likelihood, self.model, self.lengths, key)
                return Alignments((str(family), x) for family, x in enumerate(data))
            data = simulate_like(self.likelihood, self.model, self.lengths, key)
            return Alignments(data) if isinstance(data, dict) else data

        if not sample_shape:
            return draw(key)
        return _map(draw, jax.random.split(key, math.prod(sample_shape)), sample_shape)


def _map(function: Callable[[Any], Any], items: Any, shape: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), jax.lax.map(function, items))
