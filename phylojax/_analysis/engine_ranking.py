"""Which engine and device are the fastest on a problem."""

import math
import time
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike

from phylojax._data.partitioned_data import Data, Parts, as_parts
from phylojax._data.partitions import Partitions
from phylojax._likelihood.likelihood import Likelihood, arguments_of, choose_setup, likelihood_of
from phylojax._likelihood.memory import Memory, estimate_memory, usable_engines
from phylojax._models.lowering import is_per_site
from phylojax._models.strings.choice import ModelChoice, choose
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, warn

_SECONDS, _LEAST_CALLS = 0.3, 3
_USUAL_LENGTH, _SHORTEST = 0.1, 1e-6


class Timing(NamedTuple):
    """The speed of one engine on one device.

    Attributes:
        engine: The engine's name, for the `engine` argument of `Likelihood` or `fit`.
        device: The device, for `jax.default_device`.
        seconds: The best time for the value and all gradients, once they are compiled.
        memory: The estimate of the memory that they need.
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

    An engine that fails, or disagrees with the JAX engine on the CPU, is left out with a warning.

    Args:
        alignment: The sequences. A dict of alignments gives each partition its own data.
        tree: The tree. Branches without a length get 0.1.
        model: A model, a model string such as `"GTR+G4"`, or a dict of those by partition. By
            default, the usual model for the alphabet.
        partitions: The partitions of the alignment, as `read_partitions` returns them.
        dtype: `"float64"` (the default), or `"float32"`, which is faster and accurate to about
            1e-6.
    """
    parts = as_parts(alignment, partitions)
    expect(tree, Tree, "read_tree or parse_newick")
    whole, lengths = choose(model, parts, estimates=False), np.asarray(tree.lengths)
    lengths = np.where(np.isfinite(lengths), np.maximum(lengths, _SHORTEST), _USUAL_LENGTH)
    problem = parts, tree, jax.device_get(whole), lengths, dtype
    (engine, device), *others = [(x, y) for y in _devices() for x in usable_engines(y.platform)]
    first, expected, tolerance = _measure(engine, device, *problem)
    if not all(np.isfinite(x).all() for x in expected):
        raise InputError(
            "The likelihood or its gradient is not finite, so nothing can be compared."
        )
    timings = [first]
    for engine, device in others:
        try:
            timing, numbers, _ = _measure(engine, device, *problem)
            if not all(_is_close(*pair, tolerance) for pair in zip(numbers, expected, strict=True)):
                raise InputError("Its numbers differ from those of the JAX engine on the CPU.")
        except (InputError, jax.errors.JaxRuntimeError) as error:
            warn(f"The {engine} engine on {device} was left out: {error!s:.300}", RuntimeWarning)
        else:
            timings.append(timing)
    return sorted(timings, key=lambda timing: timing.seconds)


def _devices() -> list[Any]:
    """One device of each kind, the CPU first."""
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
    """The timing, the value and gradient, and by how much two engines may differ in them."""
    with jax.default_device(device):
        likelihood = likelihood_of(parts, tree, choose_setup(engine, dtype), is_per_site(model))
        arguments_of(likelihood, model, lengths)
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


def _is_close(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    return bool(np.max(abs(actual - expected)) <= tolerance * max(1, np.max(abs(expected))))
