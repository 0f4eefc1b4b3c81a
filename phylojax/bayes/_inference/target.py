"""A numpyro model as a density over one unconstrained vector, and as a source of new data."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import distributions, handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import potential_energy

from phylojax._data.alignment import Alignment
from phylojax._util import distributed, jit
from phylojax._util.errors import InputError, suggestion

Position = Float[np.ndarray, " free"]
_REPORTED_AT_ONCE = 50


class Target:
    """The density to sample. A position is the unconstrained values of all latent sites.

    Even the first pass through the model is compiled, which is quicker than running it eagerly.
    """

    def __init__(
        self, model: Callable[..., Any], arguments: tuple[Any, ...], init: Mapping[str, Any] | None
    ) -> None:
        check_program(model)
        self.model = functools.partial(model, *arguments)
        self.names: list[str] = []
        self._held: list[bool] = []
        starts = jax.device_get(_quick(lambda: self._start(init or {}))())
        if not starts or not sum(x.size for x in starts):
            raise InputError("The model has nothing to estimate: it samples no site without obs.")
        check_init(init or {}, self.names)
        for name, start in zip(self.names, starts, strict=True):
            if not np.isfinite(start).all():
                raise InputError(f"The starting value of {name!r} is not inside its prior's range.")
        self.shapes = [start.shape for start in starts]
        self.layout = [[x, list(shape)] for x, shape in zip(self.names, self.shapes, strict=True)]
        self.start = np.concatenate([start.ravel() for start in starts])
        self.held = np.repeat(self._held, [start.size for start in starts])
        self.value_and_gradient = distributed.jit(jax.value_and_grad(self._potential))
        self.is_sharded = distributed.closes_over_mesh(self._potential, self.start)
        self._evaluate = _quick(lambda position: self.value_and_gradient(position))
        self._report_some = _quick(lambda positions: jax.lax.map(self._report, positions))

    def _start(self, init: Mapping[str, Any]) -> list[Array]:
        starts = []

        def choose(site: dict[str, Any]) -> Any:
            if not is_latent(site):
                return None
            self.names.append(site["name"])
            self._held.append(bool(site["infer"].get("hold_at_start")))
            starts.append(free_start(site, init))
            return biject_to(site["fn"].support)(starts[-1])

        handlers.substitute(self.model, substitute_fn=choose)()
        return starts

    def _split(self, position: Array) -> dict[str, Array]:
        pieces = jnp.split(position, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        return {
            name: piece.reshape(shape)
            for name, piece, shape in zip(self.names, pieces, self.shapes, strict=True)
        }

    def _potential(self, position: Array) -> Float[Array, ""]:
        return potential_energy(self.model, (), {}, self._split(position))

    def evaluate(self, position: Position) -> tuple[float, Position]:
        """The potential, which is minus the log-density, and its gradient."""
        value, gradient = self._evaluate(position)
        return float(value), np.asarray(gradient, float)

    def _report(self, position: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        free = self._split(position)

        def constrain(site: dict[str, Any]) -> Any:
            is_free = site["type"] == "sample" and site["name"] in free
            return biject_to(site["fn"].support)(free[site["name"]]) if is_free else None

        sites = handlers.trace(handlers.substitute(self.model, substitute_fn=constrain)).get_trace()
        draws, logs = {}, {"log_prior": jnp.zeros(()), "log_likelihood": jnp.zeros(())}
        for name, site in sites.items():
            if site["type"] == "deterministic" or name in free:
                draws[name] = site["value"]
            if site["type"] == "sample":
                logs["log_prior" if name in free else "log_likelihood"] += log_density(site)
        self._order = list(draws)
        return draws, logs

    def report(self, positions: Float[np.ndarray, "chain draw free"]) -> Any:
        """The value of each sampled or deterministic site; and the log prior and likelihood."""
        flat = positions.reshape(-1, positions.shape[-1])
        padded = np.pad(flat, ((0, -len(flat) % _REPORTED_AT_ONCE), (0, 0)), "edge")
        pieces = map(self._report_some, np.split(padded, len(padded) // _REPORTED_AT_ONCE))

        def join(*arrays: Array) -> np.ndarray:
            whole = np.concatenate(arrays)[: len(flat)]
            return whole.reshape(*positions.shape[:2], *whole.shape[1:])

        draws, logs = jax.tree.map(join, *pieces)
        return {name: draws[name] for name in self._order}, logs


def check_program(model: Any) -> None:
    if not callable(model):
        raise InputError(f"The model must be a function that calls numpyro, not {model!r:.60}.")


def check_init(init: Mapping[str, Any], sites: Collection[str]) -> None:
    if unknown := [name for name in init if name not in sites]:
        name = unknown[0]
        raise InputError(f"The model samples no site {name!r}. {suggestion(name, sites)}")


def is_latent(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def log_density(site: dict[str, Any]) -> Array:
    scale = 1 if site["scale"] is None else site["scale"]
    return jnp.sum(scale * site["fn"].log_prob(site["value"]))


def free_start(site: dict[str, Any], init: Mapping[str, Any]) -> Array:
    """The unconstrained value of a site where sampling starts."""
    name, prior = site["name"], site["fn"]
    if prior.support.is_discrete:
        raise InputError(
            f"The site {name!r} is discrete. Give it obs, or sum it out. Topologies are for mcmc."
        )
    transform, shape = biject_to(prior.support), prior.shape(site["kwargs"]["sample_shape"])
    if name in init:
        try:
            return transform.inv(jnp.broadcast_to(jnp.asarray(init[name], float), shape))
        except (TypeError, ValueError):
            raise InputError(f"The start of {name!r} must have shape {shape}.") from None
    if (centre := _centre(prior)) is None:
        return jnp.zeros(transform.inverse_shape(shape))
    free = jnp.asarray(transform.inv(jnp.broadcast_to(jnp.asarray(centre, float), shape)))
    return jnp.where(jnp.isfinite(free), free, 0)


def _quick(function: Callable[..., Any]) -> Callable[..., Any]:
    return distributed.jit(function, compiler_options=jit.options(0))


def _centre(prior: Any) -> Any:
    """A typical value of a prior, if one is known without drawing from it."""
    while isinstance(prior, distributions.Independent | distributions.ExpandedDistribution):
        prior = prior.base_dist
    if isinstance(prior, distributions.LogNormal):
        return jnp.exp(prior.loc)
    try:
        return prior._start if hasattr(prior, "_start") else prior.mean
    except (NotImplementedError, ImportError):
        return None


def predict(
    model: Callable[[], Any], samples: Mapping[str, np.ndarray], count: int, seed: int
) -> dict[str, Any]:
    """Data drawn anew at `count` evenly spaced samples, for each observed site."""

    def one(item: tuple[dict[str, Array], Array]) -> dict[str, Any]:
        return _replicate(model, item[0], jax.random.fold_in(jax.random.key(seed), item[1]))

    numbers = np.arange(count)
    some = {name: x[numbers * len(x) // count] for name, x in samples.items()}
    each = distributed.jit(lambda x: jax.lax.map(one, x), compiler_options=jit.options(2))
    if not (stacks := jax.device_get(each((some, numbers)))):
        raise InputError("The model has no site with obs, so there are no data to draw anew.")
    return {name: _unstacked(x, count) if _is_alignment(x) else x for name, x in stacks.items()}


def _replicate(
    model: Callable[[], Any], draw: Mapping[str, Array], key: PRNGKeyArray
) -> dict[str, Any]:
    data, numbers = {}, itertools.count()

    def choose(site: dict[str, Any]) -> Any:
        if is_latent(site):
            return draw[site["name"]]
        if site["type"] != "sample" or _is_factor(distribution := site["fn"]):
            return None
        if not _is_alignment(site["value"]):  # one distribution may stand for many observations
            shape = jnp.shape(site["value"])[: jnp.ndim(site["value"]) - distribution.event_dim]
            shape = jnp.broadcast_shapes(distribution.batch_shape, shape)
            distribution = distribution.expand(shape)
        data[site["name"]] = distribution.sample(jax.random.fold_in(key, next(numbers)))
        return data[site["name"]]

    handlers.substitute(model, substitute_fn=choose)()
    return data


def _is_factor(distribution: Any) -> bool:
    base = getattr(distribution, "base_dist", None)
    return isinstance(distribution, distributions.Unit) if base is None else _is_factor(base)


def _is_alignment(value: Any) -> bool:
    return isinstance(value, Alignment | dict)


def _unstacked(stack: Any, count: int) -> list[Any]:
    leaves, structure = jax.tree.flatten(stack)
    return [jax.tree.unflatten(structure, [x[k] for x in leaves]) for k in range(count)]
