"""A numpyro model with a topology, in the two forms that its sampler needs.

To HMC it is a density over unconstrained numbers, given the topology. To tree moves it is a
function of the topology and its lengths or heights, given the rest.
"""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro import handlers
from numpyro.distributions import Normal, constraints
from numpyro.distributions.transforms import AffineTransform, Transform, biject_to

from phylojax._likelihood import other_data
from phylojax._likelihood.likelihood import Likelihood
from phylojax._likelihood.variants import with_repeats
from phylojax._util import distributed, jit
from phylojax._util.errors import InputError, suggestion
from phylojax.bayes._inference.target import free_start, is_latent, log_density
from phylojax.bayes._phylo import Phylo
from phylojax.bayes._priors.branch_lengths import starting_lengths
from phylojax.bayes._priors.tree_prior import AbstractTreePrior
from phylojax.bayes._topology.distribution import Topology

Values = dict[str, Array]  # of the sampled sites
Sites = dict[str, dict[str, Any]]

_PRIOR_SITES = 5.0  # a prior on lengths says about as much as so many


class _Roots(Transform):
    """Lengths as squares, whose roots the data fix to about 1 on any branch of any topology.

    Near zero it turns exponential, so that there is no wall.
    """

    def __init__(self, sites: Array) -> None:
        self.unit = 0.5 / jnp.sqrt(sites + _PRIOR_SITES)

    def __call__(self, x: Any) -> Array:
        return (jax.nn.softplus(x) * self.unit) ** 2

    def _inverse(self, y: Any) -> Array:
        roots = jnp.sqrt(y) / self.unit
        return roots + jnp.log(-jnp.expm1(-roots))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        return jnp.log(2 * self.unit * jnp.sqrt(y)) + jax.nn.log_sigmoid(x)


class Given(NamedTuple):
    """What stays the same along a trajectory, and is not worth computing at each of its steps."""

    parents: Array
    tree: Any
    likelihoods: dict[str, Likelihood]
    power: Array


class Joint:
    """Attributes name sites: the `topology`, its `sizes`, the `phylos` that score it, and those
    whose densities are `moved` with it. The likelihood is the density of all observed sites.
    """

    def __init__(self, model: Callable[[], Any], lengths: str) -> None:
        self.model, self._lengths = model, lengths
        self.phylos: list[str] = []
        with jax.core.eval_context():  # numpyro may be tracing its chains
            found = distributed.jit(self._inspect, compiler_options=jit.options(0))()
            self._prepared = {name for name in self.phylos if found[name]}
            jax.eval_shape(self._find_dependence)

    def on_any_data(self, model: Callable[[], Any]) -> "Joint":
        """The same model with traced arguments, which may hold other data at each call."""
        joint = copy.copy(self)
        joint.model, joint._prepared = model, set()
        return joint

    def phylo(self, site: dict[str, Any]) -> Phylo:
        """The distribution of one of the phylos, with a likelihood of the data that it observes."""
        own = site["fn"]
        if site["name"] in self._prepared:
            return own
        return Phylo(other_data.unprepared(own.likelihood, site["value"]), own.model, own.lengths)

    def trace(self, value_of: Callable[[dict[str, Any]], Any], tree: Any = None) -> Sites:
        def choose(site: dict[str, Any]) -> Any:
            if is_latent(site) and isinstance(site["fn"], Topology):
                site["fn"].placed = tree
            return value_of(site) if is_latent(site) else None

        return handlers.trace(handlers.substitute(self.model, substitute_fn=choose)).get_trace()

    def at(self, values: Values) -> Sites:
        return self.trace(lambda site: values[site["name"]])

    def start(self, init: Mapping[str, Any]) -> Values:
        sites = self._start(init)
        values = {name: jnp.asarray(x["value"]) for name, x in sites.items() if is_latent(x)}
        for name in set(init) - set(values):
            raise InputError(f"The model samples no site {name!r}. {suggestion(name, values)}")
        return values

    def _start(self, init: Mapping[str, Any]) -> Sites:
        init = dict(init)

        def choose(site: dict[str, Any]) -> Any:
            name, prior = site["name"], site["fn"]
            if not isinstance(prior, Topology):
                free = free_start(site, init)
                if name == self._lengths:  # a tree's own need not suit the prior
                    free = jnp.where(jnp.isfinite(free), free, 0)
                return biject_to(prior.support)(free)
            if not prior.is_dated:
                init.setdefault(self._lengths, starting_lengths(prior.tree))
            parents = jnp.asarray(init.get(name, prior.tree.parents), np.int32)
            if parents.shape != prior.event_shape:
                raise InputError(f"The start of {name!r} must have shape {prior.event_shape}.")
            return parents

        return self.trace(choose)

    def _inspect(self) -> dict[str, Any]:
        sites = self._start({})
        latent = {name: site["fn"] for name, site in sites.items() if is_latent(site)}
        found = [name for name, prior in latent.items() if isinstance(prior, Topology)]
        if len(found) != 1:
            raise InputError(f"The model must call sample_topology once, not {len(found)} times.")
        self.topology, prior = found[0], latent[found[0]]
        self.names, self.is_dated = prior.tree.names, prior.is_dated
        self.sizes = _sizes_site(latent, prior, self._lengths)
        self.order = [x for x in sites if x in latent or sites[x]["type"] == "deterministic"]
        self.by_node = [self.topology, self.sizes]
        self.by_node += [x for x in latent if sites[x]["infer"].get("by_branch")]
        self.phylos = [name for name, site in sites.items() if _is_plain_phylo(site)]
        self.n_sites = sum(sites[x]["fn"].likelihood.n_sites for x in self.phylos)
        return {
            x: other_data.are_own(sites[x]["fn"].likelihood, sites[x]["value"]) for x in self.phylos
        }

    def _find_dependence(self) -> None:
        values = self.start({})

        def of_shape(parents: Array, sizes: Array) -> Any:
            sites = self.at(values | {self.topology: parents, self.sizes: sizes})
            logs = {x: log_density(own) for x, own in self._others(sites).items()}
            phylos = {x: sites[x]["fn"] for x in self.phylos}
            scored = {x: (own.likelihood.parents, own.model) for x, own in phylos.items()}
            derived = {
                x: own["value"]
                for x, own in sites.items()
                if own["type"] == "deterministic" and jnp.shape(own["value"])[-1:] == parents.shape
            }
            return logs, derived, jax.tree.map(jnp.asarray, scored)

        logs, derived, scored = _depends(of_shape, values[self.topology], values[self.sizes])
        # The moves keep to the topology's constraint themselves.
        self.moved = [name for name, depends in logs.items() if depends and name != self.topology]
        self.by_node += [name for name, depends in derived.items() if depends]
        for name, (on_tree, on_model) in scored.items():
            if not on_tree:
                raise InputError(
                    f"The site {name!r} is not on the sampled tree. Give Phylo the likelihood "
                    "`likelihood.with_tree(tree)`, with the tree that sample_topology returns."
                )
            if any(jax.tree.leaves(on_model)):  # no rows can be kept, so each move scores anew
                self.phylos.remove(name)
                self.moved.append(name)

    def _others(self, sites: Sites) -> Sites:
        return {
            x: own for x, own in sites.items() if own["type"] == "sample" and x not in self.phylos
        }

    def densities(self, sites: Sites, only_moved: bool = False) -> Float[Array, "2"]:
        """The log prior, and the log-likelihood of all but the phylos."""
        sums = [jnp.zeros(()), jnp.zeros(())]
        for name, site in self._others(sites).items():
            if name in self.moved or not only_moved:
                sums[not is_latent(site)] += log_density(site)
        if not self.is_dated:  # a regraft adds lengths, and numpyro may not be checking them
            own = sites[self.sizes]
            sums[0] += jnp.where(own["fn"].support(own["value"]).all(), 0, -np.inf)
        return jnp.stack(sums)

    def log_densities(self, values: Values) -> Float[Array, "2"]:
        """The log prior and the whole log-likelihood."""
        sites = self.at(values)
        phylos = (self.phylo(sites[name]) for name in self.phylos)
        return (
            self.densities(sites).at[1].add(sum(x.likelihood(x.model, x.lengths) for x in phylos))
        )

    def _transform(self, site: dict[str, Any], power: Array) -> Transform:
        support = site["fn"].support
        while isinstance(support, constraints.independent):
            support = support.base_constraint
        is_open = type(support) in (type(constraints.positive), type(constraints.nonnegative))
        if site["name"] == self.sizes and not self.is_dated and is_open:
            return _Roots(power * self.n_sites / (math.prod(site["fn"].shape()[:-1])))
        if isinstance(site["fn"], Normal):  # a growth rate may be in any unit
            return AffineTransform(site["fn"].loc, site["fn"].scale)
        return biject_to(site["fn"].support)

    def unconstrained(self, values: Values, power: Array) -> tuple[Values, Given]:
        sites, parents = self.at(values), values[self.topology]
        free = {
            name: self._transform(sites[name], power).inv(x)
            for name, x in values.items()
            if name != self.topology
        }
        likelihoods = {x: with_repeats(self.phylo(sites[x]).likelihood) for x in self.phylos}
        return free, Given(parents, sites[self.topology]["fn"].on(parents), likelihoods, power)

    def constrained(self, free: Values, given: Given) -> tuple[Values, Array]:
        """With the potential: minus the log of the heated density of the unconstrained numbers."""
        values, jacobians = {self.topology: given.parents}, [jnp.zeros(())]

        def choose(site: dict[str, Any]) -> Array:
            if (name := site["name"]) != self.topology:
                transform = self._transform(site, given.power)
                values[name] = transform(free[name])
                jacobians.append(transform.log_abs_det_jacobian(free[name], values[name]).sum())
            return values[name]

        sites = self.trace(choose, given.tree)
        prior, likelihood = self.densities(sites)
        for name, own in given.likelihoods.items():
            likelihood += own(sites[name]["fn"].model, sites[name]["fn"].lengths)
        return values, -(prior + sum(jacobians) + given.power * likelihood)


def _is_plain_phylo(site: dict[str, Any]) -> bool:
    is_observed = site["type"] == "sample" and site["is_observed"]
    return is_observed and isinstance(site["fn"], Phylo) and site["scale"] is None


def _sizes_site(latent: dict[str, Any], topology: Topology, lengths: str) -> str:
    if topology.is_dated:
        found = [name for name, prior in latent.items() if isinstance(prior, AbstractTreePrior)]
        if len(found) != 1 or latent[found[0]].timetree._order is not None:
            raise InputError(
                "The model must sample heights once, from a tree prior on the TimeTree that "
                "sample_topology returns."
            )
        return found[0]
    if lengths not in latent or latent[lengths].shape()[-1:] != topology.event_shape:
        raise InputError(
            f"The model must sample {topology.event_shape[0]} branch lengths at the site "
            f"{lengths!r}. If that has another name, give it as `lengths`."
        )
    return lengths


def _depends(function: Callable[..., Any], *arguments: Array) -> Any:
    """For each array of the result, whether the arguments enter it. A vmap knows that."""
    found = []
    probe = jax.custom_batching.custom_vmap(lambda *results: results[0])

    @probe.def_vmap
    def record(_: int, is_batched: Any, *results: Any) -> Any:
        found.append(is_batched[1])
        return results[0], is_batched[0]

    jax.vmap(lambda *own: probe(own[0], function(*own)))(*(x[None] for x in arguments))
    return found[0]
