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
from numpyro.distributions.transforms import (
    AffineTransform,
    IdentityTransform,
    Transform,
    biject_to,
)
from numpyro.ops.provenance import eval_provenance

from phylojax._likelihood import histories, other_data
from phylojax._likelihood.partition_data import needs_whole_pruning
from phylojax._util import distributed, jit
from phylojax._util.errors import InputError
from phylojax.bayes._inference.target import check_init, free_start, is_latent, log_density
from phylojax.bayes._phylo import Phylo
from phylojax.bayes._priors.branch_lengths import starting_lengths
from phylojax.bayes._priors.node_heights import AbstractHeightDistribution
from phylojax.bayes._topology.distribution import Topology

Values = dict[str, Array]  # of the sampled sites
Sites = dict[str, dict[str, Any]]

_PRIOR_SITES = 5.0  # a prior on lengths is about as informative as this many sites


class _Roots(Transform):
    """Lengths as scaled squares, whose roots have a standard deviation near 1 on any branch.

    Near zero the transform turns exponential, so that trajectories meet no boundary.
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


class TrajectoryConstants(NamedTuple):
    """What stays the same along a trajectory, and is not worth computing at each of its steps."""

    parents: Array
    tree: Any
    log_likelihood: Callable[[Sites], Any]  # of the `phylos`
    power: Array


class Joint:
    """The joint density of a model's sites. Its likelihood is that of all observed sites.

    Attributes:
        topology: The name of the site with the tree's parents.
        sizes: The name of the site with its branch lengths or node heights.
        phylos: The observed `Phylo` sites, whose likelihood a move updates incrementally.
        moved: The other sites whose density a move changes.
        by_node: The sites whose values go by node number, and so have no summary.
        has_open_lengths: Whether the tree is unrooted, and its lengths may be any positive numbers.
        has_fossils: Whether some tips may be sampled ancestors.
        patterns: The data of each `Phylo` site whose ancestral states could be sampled.
    """

    def __init__(self, model: Callable[[], Any], lengths: str) -> None:
        self.model, self._lengths, self._has_plain_lengths = model, lengths, False
        self.phylos: list[str] = []
        with jax.core.eval_context():  # numpyro may be tracing its chains
            inspect = distributed.jit(self._inspect, compiler_options=jit.options(0))
            is_prepared, patterns = jax.device_get(inspect())
            self._has_own_data = {name for name in self.phylos if is_prepared[name]}
            self.patterns = {name: x for name, x in patterns.items() if is_prepared[name]}
            jax.eval_shape(self._find_dependence)

    def on_any_data(self, model: Callable[[], Any]) -> "Joint":
        """The same model with traced arguments, which may hold other data at each call."""
        joint = copy.copy(self)
        joint.model, joint._has_own_data = model, set()
        return joint

    def with_phylos(self, names: list[str]) -> "Joint":
        """The same model, for a sampler that scores these `Phylo` sites and no others itself."""
        joint = copy.copy(self)
        joint.phylos, joint.moved = names, [x for x in self.moved + self.phylos if x not in names]
        return joint

    def with_plain_lengths(self) -> "Joint":
        """The same model, in which open lengths are their own unconstrained values."""
        joint = copy.copy(self)
        joint._has_plain_lengths = True
        return joint

    def phylo(self, site: dict[str, Any]) -> Phylo:
        """The distribution of a `Phylo` site, with a likelihood of the data that it observes."""
        given = site["fn"]
        if site["name"] in self._has_own_data:
            return given
        return Phylo(
            other_data.unprepared(given.likelihood, site["value"]), given.model, given.lengths
        )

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
        check_init(init, values)
        return values

    def _start(self, init: Mapping[str, Any]) -> Sites:
        init = dict(init)

        def choose(site: dict[str, Any]) -> Any:
            name, prior = site["name"], site["fn"]
            if not isinstance(prior, Topology):
                free = free_start(site, init)
                if name == self._lengths:  # a tree's lengths need not suit the prior
                    free = jnp.where(jnp.isfinite(free), free, 0)
                return biject_to(prior.support)(free)
            if not prior.is_dated:
                init.setdefault(self._lengths, starting_lengths(prior.tree))
            parents = jnp.asarray(init.get(name, prior.tree.parents), np.int32)
            if parents.shape != prior.event_shape:
                raise InputError(f"The start of {name!r} must have shape {prior.event_shape}.")
            return parents

        return self.trace(choose)

    def _inspect(self) -> tuple[dict[str, Any], dict[str, Any]]:
        sites = self._start({})
        latent = {name: site["fn"] for name, site in sites.items() if is_latent(site)}
        names = [name for name, prior in latent.items() if isinstance(prior, Topology)]
        if len(names) != 1:
            raise InputError(f"The model must call sample_topology once, not {len(names)} times.")
        self.topology, prior = names[0], latent[names[0]]
        self.names, self.is_dated = prior.tree.names, prior.is_dated
        self.first_parents = np.asarray(prior.tree.parents)
        self.sizes = _sizes_site(latent, prior, self._lengths)
        self.has_open_lengths = not self.is_dated and _is_open(latent[self.sizes].support)
        self.order = [x for x in sites if x in latent or sites[x]["type"] == "deterministic"]
        self.by_node = [self.topology, self.sizes]
        self.by_node += [x for x in latent if sites[x]["infer"].get("by_branch")]
        self.phylos = [name for name, site in sites.items() if _is_plain_phylo(site)]
        self.has_fossils = self.is_dated and latent[self.sizes].has_sampled_ancestors
        self.has_fossils = self.has_fossils and prior.start.has_past_tips
        phylos = {name: sites[name]["fn"] for name in self.phylos}
        self.n_sites = sum(x.likelihood.n_sites for x in phylos.values())
        are_own = {
            x: other_data.are_own(fn.likelihood, sites[x]["value"]) for x, fn in phylos.items()
        }
        return are_own, {
            name: histories.patterns_by_part(x.likelihood)
            for name, x in phylos.items()
            if self.is_dated and histories.can_keep_history(x.likelihood, x.model, x.lengths)
        }

    def _find_dependence(self) -> None:
        values, whole = self.start({}), set[str]()

        def of_shape(parents: Array, sizes: Array) -> Any:
            sites = self.at(values | {self.topology: parents, self.sizes: sizes})
            logs = {x: log_density(site) for x, site in self._others(sites).items()}
            phylos = {x: sites[x]["fn"] for x in self.phylos}
            whole.update(x for x, f in phylos.items() if needs_whole_pruning(f.likelihood, f.model))
            scored = {x: (fn.likelihood.parents, fn.model) for x, fn in phylos.items()}
            derived = {
                x: site["value"]
                for x, site in sites.items()
                if site["type"] == "deterministic"
                and jnp.shape(site["value"])[-1:] == parents.shape
            }
            return logs, derived, jax.tree.map(jnp.asarray, scored)

        # Each array is replaced by the set of arguments that it depends on.
        tree = {"parents": values[self.topology], "sizes": values[self.sizes]}
        logs, derived, scored = eval_provenance(of_shape, **tree)
        # The moves keep to the topology's constraint themselves.
        self.moved = [name for name, depends in logs.items() if depends and name != self.topology]
        self.by_node += [name for name, depends in derived.items() if depends]
        for name, (on_tree, on_model) in scored.items():
            if not on_tree:
                raise InputError(
                    f"The site {name!r} is not on the sampled tree. Give Phylo the likelihood "
                    "`likelihood.with_tree(tree)`, with the tree that sample_topology returns."
                )
            if name in whole or any(jax.tree.leaves(on_model)):
                self.phylos.remove(name)
                self.moved.append(name)

    def _others(self, sites: Sites) -> Sites:
        return {
            x: site
            for x, site in sites.items()
            if site["type"] == "sample" and x not in self.phylos
        }

    def densities(self, sites: Sites, only_moved: bool = False) -> Float[Array, "2"]:
        """The log prior, and the log-likelihood of the observed sites that are not `phylos`."""
        sums = [jnp.zeros(()), jnp.zeros(())]
        for name, site in self._others(sites).items():
            if name in self.moved or not only_moved:
                sums[not is_latent(site)] += log_density(site)
        if not self.is_dated:  # a regraft adds lengths, and numpyro may not be checking them
            site = sites[self.sizes]
            sums[0] += jnp.where(site["fn"].support(site["value"]).all(), 0, -np.inf)
        return jnp.stack(sums)

    def log_densities(self, values: Values) -> Float[Array, "2"]:
        """The log prior and the whole log-likelihood."""
        sites = self.at(values)
        return self.densities(sites).at[1].add(self.of_phylos(sites))

    def of_phylos(self, sites: Sites) -> Any:
        phylos = (self.phylo(sites[name]) for name in self.phylos)
        return sum(x.likelihood(x.model, x.lengths) for x in phylos)

    def _transform(self, site: dict[str, Any], power: Array) -> Transform:
        if site["name"] == self.sizes and self.has_open_lengths:
            if self._has_plain_lengths:
                return IdentityTransform()
            return _Roots(power * self.n_sites / (math.prod(site["fn"].shape()[:-1])))
        if isinstance(site["fn"], Normal):  # a growth rate may be in any unit
            return AffineTransform(site["fn"].loc, site["fn"].scale)
        return biject_to(site["fn"].support)

    def unconstrained(self, values: Values, power: Array) -> tuple[Values, TrajectoryConstants]:
        parents = values[self.topology]
        tree = self.at(values)[self.topology]["fn"].on(parents)
        if self.has_fossils:  # which of them are ancestors stays the same along a trajectory
            tree = tree._with_ancestors_of(values[self.sizes])
        sites = self.trace(lambda site: values[site["name"]], tree)
        free = {
            name: self._transform(sites[name], power).inv(x)
            for name, x in values.items()
            if name != self.topology
        }
        likelihoods = {x: self.phylo(sites[x]).likelihood for x in self.phylos}

        def pruned(sites: Sites) -> Any:
            phylos = ((x, sites[name]["fn"]) for name, x in likelihoods.items())
            return sum(likelihood(x.model, x.lengths) for likelihood, x in phylos)

        return free, TrajectoryConstants(parents, tree, pruned, power)

    def constrained(self, free: Values, fixed: TrajectoryConstants) -> tuple[Values, Array]:
        """The sites' values, and the potential: minus the heated log-density of `free`."""
        values, jacobians = {self.topology: fixed.parents}, [jnp.zeros(())]

        def choose(site: dict[str, Any]) -> Array:
            if (name := site["name"]) != self.topology:
                transform = self._transform(site, fixed.power)
                values[name] = transform(free[name])
                jacobians.append(transform.log_abs_det_jacobian(free[name], values[name]).sum())
            return values[name]

        sites = self.trace(choose, fixed.tree)
        prior, likelihood = self.densities(sites)
        likelihood += fixed.log_likelihood(sites)
        return values, -(prior + sum(jacobians) + fixed.power * likelihood)


def _is_open(support: Any) -> bool:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return type(support) in (type(constraints.positive), type(constraints.nonnegative))


def _is_plain_phylo(site: dict[str, Any]) -> bool:
    is_observed = site["type"] == "sample" and site["is_observed"]
    return is_observed and isinstance(site["fn"], Phylo) and site["scale"] is None


def _sizes_site(latent: dict[str, Any], topology: Topology, lengths: str) -> str:
    if topology.is_dated:
        names = [
            name for name, prior in latent.items() if isinstance(prior, AbstractHeightDistribution)
        ]
        if len(names) != 1 or not latent[names[0]].timetree.is_sampled:
            raise InputError(
                "The model must sample heights once, from a tree prior on the TimeTree that "
                "sample_topology returns."
            )
        return names[0]
    if lengths not in latent or latent[lengths].shape()[-1:] != topology.event_shape:
        raise InputError(
            f"The model must sample {topology.event_shape[0]} branch lengths at the site "
            f"{lengths!r}. If that has another name, give it as `lengths`."
        )
    return lengths
