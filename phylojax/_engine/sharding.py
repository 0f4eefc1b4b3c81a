"""Runs the pieces of a plan: side by side on a mesh, and one after another on each device.

As in primitives.py, every operand has a leading batch axis. JAX differentiates none of this.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec
from jaxtyping import Array

from phylojax._engine import meshes
from phylojax._engine.contract import Parameters
from phylojax._engine.engine import Plan


def evaluate(
    plan: Plan, parameters: Parameters, weights: Array | None, directions: Sequence[Parameters]
) -> Any:
    if (mesh := plan.setup.mesh) is None:
        return _in_turn(plan, parameters, weights, directions)

    def on_device(shard: Plan, *operands: Any) -> Any:
        shard = _alone(shard, plan.pieces // plan.setup.shards, by_site)
        results = _in_turn(shard, *operands)
        if weights is None or by_site or meshes.PATTERNS not in mesh.axis_names:
            return results
        by_part, by_pattern = eqx.partition(results[1], jax.tree.map(lambda x: x < 0, axes))
        flat, unravel = ravel_pytree(by_part)  # one message takes less time than four
        return results[0], eqx.combine(unravel(jax.lax.psum(flat, meshes.PATTERNS)), by_pattern)

    count, axes = meshes.size(mesh, meshes.CHAINS), parameters.pattern_axes()
    # If each pattern is a partition, a device needs only the parameters of its own patterns.
    by_site = plan.route is None and parameters.root.shape[1] == plan.patterns.constant.shape[1]
    axes = jax.tree.map(lambda axis: max(axis, 0), axes) if by_site else axes
    chains = meshes.CHAINS if count > 1 and len(parameters.root) % count == 0 else None

    def spec(array: Array, axis: int) -> PartitionSpec:
        return meshes.spec(mesh, axis, [chains if len(array) > 1 else None])

    inputs, by_pattern = jax.tree.map(spec, parameters, axes), spec(parameters.root, 0)
    cuts = jax.tree.map(spec, plan, plan.cut_axes())
    return jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(cuts, inputs, by_pattern, [inputs] * len(directions)),
        out_specs=by_pattern if weights is None else (by_pattern, inputs),
        check_vma=False,
    )(plan, parameters, weights, list(directions))


def _alone(plan: Plan, pieces: int, by_site: bool = False) -> Plan:
    """Some pieces as a plan of their own. Its patterns count from 0, and `by_site` its parts."""
    blocks = plan.patterns.blocks
    blocks = blocks.at[..., 1].subtract(blocks[:, :1, 1])
    blocks = blocks.at[..., 0].set(blocks[..., 1]) if by_site else blocks
    return dataclasses.replace(
        plan,
        setup=dataclasses.replace(plan.setup, mesh=None),
        patterns=dataclasses.replace(plan.patterns, blocks=blocks),
        pieces=pieces,
    )


def _in_turn(
    plan: Plan, parameters: Parameters, weights: Array | None, directions: Sequence[Parameters]
) -> Any:
    engine = plan.setup.engine
    if plan.pieces == 1:
        return engine.evaluate(plan, parameters, weights, directions)

    def step(total: Parameters | None, piece: Array) -> tuple[Parameters | None, Array]:
        def cut(array: Array, axis: int) -> Array:
            share = array.shape[axis + 1] // plan.pieces
            return jax.lax.dynamic_slice_in_dim(array, piece * share, share, axis + 1)

        sliced = jax.tree.map(
            lambda x, axis: x if axis < 0 else cut(x, axis), plan, plan.cut_axes()
        )
        if weights is None:
            return None, engine.evaluate(_alone(sliced, 1), parameters, None, directions)
        values, gradient = engine.evaluate(
            _alone(sliced, 1), parameters, cut(weights, 0), directions
        )
        return jax.tree.map(jnp.add, total, gradient), values

    start = None if weights is None else jax.tree.map(jnp.zeros_like, parameters)
    gradient, values = jax.lax.scan(step, start, jnp.arange(plan.pieces))
    values = jax.lax.collapse(values.swapaxes(0, 1), 1)
    return values if weights is None else (values, gradient)
