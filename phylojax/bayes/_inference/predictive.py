"""Data drawn anew from a model, at some of its posterior's draws."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions import Unit

from phylojax._data.alignment import Alignment
from phylojax._util import distributed, jit
from phylojax._util.errors import InputError
from phylojax.bayes._inference.target import is_latent


def predict(
    model: Callable[[], Any], samples: Mapping[str, np.ndarray], count: int, seed: int
) -> dict[str, Any]:
    def one(own: tuple[dict[str, Array], Array]) -> dict[str, Any]:
        return _replicate(model, own[0], jax.random.fold_in(jax.random.key(seed), own[1]))

    numbers = np.arange(count)
    some = {name: x[numbers * len(x) // count] for name, x in samples.items()}
    each = distributed.jit(lambda x: jax.lax.map(one, x), compiler_options=jit.options(2))
    if not (stacks := jax.device_get(each((some, numbers)))):
        raise InputError("The model has no site with obs, so there are no data to draw anew.")
    return {name: _unstacked(x, count) if _is_alignment(x) else x for name, x in stacks.items()}


def _replicate(
    model: Callable[[], Any], draw: Mapping[str, Array], key: PRNGKeyArray
) -> dict[str, Any]:
    found, numbers = {}, itertools.count()

    def choose(site: dict[str, Any]) -> Any:
        if is_latent(site):
            return draw[site["name"]]
        if site["type"] != "sample" or isinstance(_bare(law := site["fn"]), Unit):  # a factor
            return None
        if not _is_alignment(site["value"]):  # one distribution may stand for many observations
            batch = jnp.shape(site["value"])[: jnp.ndim(site["value"]) - law.event_dim]
            law = law.expand(jnp.broadcast_shapes(law.batch_shape, batch))
        found[site["name"]] = law.sample(jax.random.fold_in(key, next(numbers)))
        return found[site["name"]]

    handlers.substitute(model, substitute_fn=choose)()
    return found


def _bare(law: Any) -> Any:
    return _bare(law.base_dist) if hasattr(law, "base_dist") else law


def _is_alignment(value: Any) -> bool:
    return isinstance(value, Alignment | dict)


def _unstacked(stack: Any, count: int) -> list[Any]:
    leaves, structure = jax.tree.flatten(stack)
    return [jax.tree.unflatten(structure, [x[k] for x in leaves]) for k in range(count)]
