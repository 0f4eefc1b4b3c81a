"""The approximation to the posterior of a whole numpyro model, and the weights of its draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution

from phylojax._models.lowering import is_reversible
from phylojax._trees.binary import Parents
from phylojax._util import distributed, jit
from phylojax._util.errors import InputError
from phylojax.bayes._inference.driver import Named
from phylojax.bayes._phylo import Phylo
from phylojax.bayes._topology.joint import Joint, Sites, TrajectoryConstants, Values
from phylojax.bayes._variational.bound import multi_sample_bound
from phylojax.bayes._variational.families import ConditionalNormal, fitted_family
from phylojax.bayes._variational.network import SubsplitNetwork
from phylojax.bayes._variational.support import Branches

Family = Callable[[Branches], Distribution]


class Guide(eqx.Module):
    """Its field names, and those of its parts, belong to the format of saved runs."""

    network: SubsplitNetwork
    families: dict[str, list[Family]]  # for each row of each site whose values go by node
    others: ConditionalNormal


class Coordinates(NamedTuple):
    """All continuous sites. Lengths without bounds are as they are, and the rest unconstrained."""

    by_node: dict[str, Float[Array, "row node"]]
    others: Float[Array, " parameter"]


class Draws(NamedTuple):
    parents: Parents
    points: Coordinates
    log_topologies: Float[Array, " draw"]
    log_guides: Float[Array, " draw"]  # of the whole; it has gradients only through the points


class Approximated:
    """A model in the coordinates of its `Guide`."""

    def __init__(self, joint: Joint) -> None:
        if joint.has_fossils:
            raise InputError("Variational inference has no sampled ancestors. Use mcmc.")
        self.joint = joint = joint.with_plain_lengths()
        self._shapes = jax.eval_shape(self._inspect)
        self._by_node = [x for x in joint.by_node if x in self._shapes]
        others = {x: np.zeros(y.shape) for x, y in self._shapes.items() if x not in self._by_node}
        self._unravel = ravel_pytree(others)[1]

    def _inspect(self) -> Values:
        joint, values = self.joint, self.joint.start({})
        phylos = (x.get("fn") for x in joint.at(values).values())
        if not joint.is_dated and not all(
            is_reversible(x.model) for x in phylos if isinstance(x, Phylo)
        ):
            raise InputError(
                "The model is not reversible, so the root matters, but variational inference has "
                "none without a clock. Use mcmc."
            )
        return joint.unconstrained(values, jnp.ones(()))[0]

    def _branches(self, network: SubsplitNetwork, parents: Parents) -> dict[str, Branches]:
        """All of them under the topology's name, and those of the values of each other site."""
        joint, branches = self.joint, network.branches(parents)
        if not joint.is_dated:
            return dict.fromkeys([joint.topology, *self._by_node], branches)
        free = joint.at(joint.start({}))[joint.topology]["fn"].on(parents)._free
        by_site = dict.fromkeys(self._by_node, branches._of(np.arange(len(parents))))
        return by_site | {joint.topology: branches, joint.sizes: branches._of(free)}

    def _size(self, by_node: dict[str, Array]) -> Array:
        """The log of the tree's length, or the like in unconstrained coordinates."""
        sizes = by_node[self.joint.sizes]
        if self.joint.has_open_lengths:
            return jnp.log(sizes.sum())
        return sizes[0, -1] if self.joint.is_dated else sizes.mean()

    def fitted(self, network: SubsplitNetwork, draws: Named, weights: np.ndarray) -> Guide:
        """The guide with about the moments of some draws. Those of weight 1 are the posterior's."""

        def describe(network: SubsplitNetwork, values: Values) -> Any:
            free = self.joint.unconstrained(values, jnp.ones(()))[0]
            by_node = {x: (y := free.pop(x)).reshape(-1, y.shape[-1]) for x in self._by_node}
            row = jnp.append(self._size(by_node), ravel_pytree(free)[0])
            return self._branches(network, values[self.joint.topology]), by_node, row

        each = distributed.jit(
            lambda x, draws: jax.lax.map(lambda y: describe(x, y), draws),
            compiler_options=jit.options(1),
        )
        branches, by_node, rows = jax.device_get(each(network, draws))
        lengths = self.joint.sizes if self.joint.has_open_lengths else None
        families: Any = {
            name: [
                fitted_family(network, branches[name], x, weights, name == lengths)
                for x in own.swapaxes(0, 1)
            ]
            for name, own in by_node.items()
        }
        return Guide(network, families, ConditionalNormal.fitted(rows[weights == 1]))

    def draw(self, guide: Guide, key: PRNGKeyArray, count: int) -> Draws:
        arrays, rest = eqx.partition(guide, eqx.is_array)
        held = eqx.combine(jax.lax.stop_gradient(arrays), rest)

        def one(key: PRNGKeyArray) -> Draws:
            keys = iter(jax.random.split(key, 2 + sum(map(len, guide.families.values()))))
            parents = guide.network.sample(next(keys))
            branches = self._branches(guide.network, parents)
            log_topology = guide.network._log_prob(branches[self.joint.topology])
            log, by_node = jax.lax.stop_gradient(log_topology), {}
            for name, families in guide.families.items():
                rows = [_checked(x, branches[name]).sample(next(keys)) for x in families]
                each = zip(held.families[name], rows, strict=True)
                log += sum(family(branches[name]).log_prob(x).sum() for family, x in each)
                by_node[name] = jnp.stack(rows)
            others = guide.others.sample(next(keys), size := self._size(by_node))
            log += held.others.log_prob(others, size)
            return Draws(parents, Coordinates(by_node, others), log_topology, log)

        return jax.vmap(one)(jax.random.split(key, count))

    def scored(self, parents: Parents, point: Coordinates) -> tuple[Array, tuple[Values, Array]]:
        """The log-density of the point; with the sites' values, and the log-likelihood."""
        joint, likelihoods = self.joint, []

        def log_likelihood(sites: Sites) -> Array:
            pruned = joint.of_phylos(sites)
            likelihoods.append(pruned + joint.densities(sites)[1])
            return pruned

        free = {x: y.reshape(self._shapes[x].shape) for x, y in point.by_node.items()}
        fixed = TrajectoryConstants(parents, None, log_likelihood, jnp.ones(()))
        values, potential = joint.constrained(free | self._unravel(point.others), fixed)
        return jnp.where(jnp.isfinite(potential), -potential, -np.inf), (values, likelihoods[0])

    def bound(self, guide: Guide, key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
        """The mean of some multi-sample bounds: so many, each of so many draws."""
        draws = self.draw(guide, key, shape[0] * shape[1])
        held = jax.lax.stop_gradient(draws.points)
        gradient = jax.value_and_grad(lambda *x: self.scored(*x)[0], 1)
        logs, slopes = jax.lax.map(lambda x: gradient(*x), (draws.parents, held))
        for slope, x, y in zip(*map(jax.tree.leaves, (slopes, draws.points, held)), strict=True):
            slope = jnp.where(jnp.isfinite(slope), slope, 0)  # outside the prior's support
            logs += (slope * (x - y)).sum(axis=range(1, x.ndim))
        by_bound = (x.reshape(shape) for x in (logs - draws.log_guides, draws.log_topologies))
        return jax.vmap(multi_sample_bound)(*by_bound).mean()


def _checked(family: Family, branches: Branches) -> Distribution:
    distribution = family(branches) if callable(family) else family
    if not isinstance(distribution, Distribution) or distribution.shape() != branches.split.shape:
        raise InputError(
            f"The family must take Branches, and return a numpyro distribution with one value for "
            f"each of the {len(branches.split)}, but gave {distribution!r:.60}."
        )
    return distribution
