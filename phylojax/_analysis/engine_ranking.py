"""Which engine and device are the fastest on a problem."""

import math
import time
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike

from phylojax._data.partitions import Partitions
from phylojax._data.parts import Data, Parts, as_parts
from phylojax._likelihood.likelihood import Likelihood, choose_setup, is_per_site, of_parts
from phylojax._likelihood.memory import Memory, estimate_memory, usable_engines
from phylojax._models.strings.choice import ModelChoice, choose
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, warn

_SECONDS, _LEAST_CALLS = 0.3, 3
_USUAL_LENGTH, _SHORTEST = 0.1, 1e-6


class Timing(NamedTuple):
    """One way to compute a likelihood.

    Attributes:
        engine: As `Likelihood` takes it.
        device: As `jax.default_device` takes it.
        seconds: The best time for the value and all gradients, once they are compiled.
        memory: As from `estimate_memory`.
    """

    engine: str
    device: Any
    seconds: float
    memory: Memory


def rank_engines(
    alignment: Data,
    tree: Tree,
    model: ModelChoice = None,
    *,
    partitions: Partitions | None = None,
    dtype: DTypeLike | None = None,
) -> list[Timing]:
    """Time each engine on each kind of device that is present. The fastest comes first.

    One that fails, or that disagrees with the JAX engine on the CPU, is left out with a warning.
    The arguments are those of `fit`.
    """
    parts = as_parts(alignment, partitions)
    expect(tree, Tree, "read_tree or parse_newick")
    whole, lengths = choose(model, parts, estimates=False), np.asarray(tree.lengths)
    lengths = np.where(np.isfinite(lengths), np.maximum(lengths, _SHORTEST), _USUAL_LENGTH)
    problem = parts, tree, jax.device_get(whole), lengths, dtype
    (engine, device), *others = [
        (x, own) for own in _devices() for x in usable_engines(own.platform)
    ]
    first, expected, tolerance = _measure(engine, device, *problem)
    if not all(np.isfinite(x).all() for x in expected):
        raise InputError(
            "The likelihood or its gradient is not finite, so nothing can be compared."
        )
    found = [first]
    for engine, device in others:
        try:
            timing, numbers, _ = _measure(engine, device, *problem)
            if not all(_is_close(*pair, tolerance) for pair in zip(numbers, expected, strict=True)):
                raise InputError("Its numbers differ from those of the JAX engine on the CPU.")
        except (InputError, jax.errors.JaxRuntimeError) as error:
            warn(f"The {engine} engine on {device} was left out: {error!s:.300}", RuntimeWarning)
        else:
            found.append(timing)
    return sorted(found, key=lambda timing: timing.seconds)


def _devices() -> list[Any]:
    """One of each kind, from the CPU on."""
    kinds: dict[str, Any] = {}
    for device in *jax.local_devices(backend="cpu"), *jax.local_devices():
        kinds.setdefault(device.device_kind, device)
    return list(kinds.values())


@eqx.filter_jit
def _value_and_gradient(arguments: tuple[Any, Any], likelihood: Likelihood) -> tuple[Any, Any]:
    value, gradient = eqx.filter_value_and_grad(lambda x: likelihood(*x))(arguments)
    return value, ravel_pytree(gradient)[0]


def _measure(
    engine: str, device: Any, parts: Parts, tree: Tree, model: Any, lengths: Any, dtype: Any
) -> tuple[Timing, Any, float]:
    """With the value and gradient, and how far those of two engines may differ."""
    with jax.default_device(device):
        likelihood = of_parts(parts, tree, choose_setup(engine, dtype), is_per_site(model))
        likelihood._checked(model, lengths)
        arguments = jax.tree.map(
            lambda x: jax.device_put(x) if eqx.is_array(x) else x, (model, lengths)
        )
        numbers = jax.device_get(_value_and_gradient(arguments, likelihood))
        times, deadline = list[float](), time.perf_counter() + _SECONDS
        while len(times) < _LEAST_CALLS or time.perf_counter() < deadline:
            start = time.perf_counter()
            jax.block_until_ready(_value_and_gradient(arguments, likelihood))
            times.append(time.perf_counter() - start)
        timing = Timing(engine, device, min(times), estimate_memory(likelihood, model))
    return timing, numbers, math.sqrt(np.finfo(likelihood.dtype).eps)


def _is_close(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    return bool(np.max(abs(found - expected)) <= tolerance * max(1, np.max(abs(expected))))
