"""Data and a model, in the form that the programs of a changing tree are followed on."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._data.parts import Parts
from phylojax._engine import primitives
from phylojax._engine.contract import Patterns, Steps
from phylojax._engine.engine import Engine, Plan, Setup
from phylojax._engine.jax.arithmetic import largest_in_batch
from phylojax._engine.jax.underflow import SAFE_LOG_LIKELIHOOD
from phylojax._engine.operations import Buffers, GroupData, ProgramResults, Slots
from phylojax._engine.plan import make_plan, trace_steps
from phylojax._engine.registry import choose_setup
from phylojax._likelihood import ascertainment
from phylojax._likelihood.binding import Bound, Lengths, bind
from phylojax._likelihood.prepared import Prepared, prepare
from phylojax._models.lowering import follows_marks
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._trees.tree import Tree
from phylojax._util import hardware
from phylojax._util.errors import InputError


class Columns(NamedTuple):
    """A group's data, on the host."""

    patterns: Patterns
    weights: Float[np.ndarray, " pattern"]


def columns_of(prepared: Prepared) -> list[Columns]:
    return jax.device_get([Columns(x.plan.patterns, x.weights) for x in prepared.groups])


def columns_on(parts: Parts, tree: Tree) -> list[Columns]:
    """Before there is a likelihood. The tree only gives the order of the tips."""
    return columns_of(prepare(parts, tree, choose_setup("jax"), per_site=False, dense=True))


def on_parents(prepared: Prepared, tree: Tree) -> Prepared:
    """With plans that are dense, and so of one shape for all trees on these tips."""
    groups = (
        dataclasses.replace(
            x, plan=make_plan(x.plan.patterns, tree.parents, x.plan.setup, dense=True)
        )
        for x in prepared.groups
    )
    return dataclasses.replace(prepared, groups=tuple(groups), parents=tree.parents, marks=1)


def check_movable(model: Model | Partitioned) -> None:
    if follows_marks(model):
        raise InputError(
            "This model differs among marked branches, and marks belong to one topology. Find the "
            "tree under a model that is the same on all branches, then mark it and fit this one."
        )


def bound_for_programs(prepared: Prepared, model: Model | Partitioned) -> list[Bound]:
    check_movable(model)
    if prepared.setup.mesh is not None or prepared.setup.single:
        raise InputError(
            "To change its tree step by step, a likelihood needs 64-bit floats on one device. "
            "Prepare it without a mesh or a dtype, and leave JAX_ENABLE_X64 unset."
        )
    return bind(prepared, model, jnp.ones(1))


def sheets_of(groups: Sequence[Bound], separate: bool) -> list[GroupData]:
    """That of each group, and then those of the constant patterns that corrections need."""
    constants = [ascertainment.constants(x) for x in groups if ascertainment.applies(x)]
    sheets = []
    for bound in *groups, *constants:
        patterns = bound.plan.patterns
        patterns = dataclasses.replace(patterns, symbols=patterns.symbols.astype(np.uint16))
        columns = np.array(bound.parts, np.int32) * separate
        columns = np.broadcast_to(columns, len(bound.parameters.root))
        sheets.append(GroupData(patterns, bound.weights, jnp.asarray(columns), bound.parameters))
    return sheets


def without_underflow(
    sheets: Sequence[GroupData],
    found: ProgramResults,
    parents: Integer[Array, " branch"],
    setup: Setup,
) -> list[Float[Array, " pattern"]]:
    """Each sheet's log-likelihoods, after a program that scored this tree with a length a branch.

    Where underflow may have harmed them, the whole tree is pruned anew.
    """

    def anew() -> list[Float[Array, " pattern"]]:
        tips, labels = len(sheets[0].patterns.symbols), np.zeros(len(parents), np.int32)
        steps, logs = Steps(*trace_steps(parents, tips), labels), []
        for patterns, _, columns, parameters in jax.lax.stop_gradient(sheets):
            times = parameters.times * found.lengths.T[columns, :, None]
            plan, own = Plan(setup, patterns, steps), parameters._replace(times=times)
            logs.append(primitives.pattern_log_likelihoods(plan, own))
        return logs

    is_unlikely = jnp.concatenate(found.log_likelihoods) < SAFE_LOG_LIKELIHOOD
    return jax.lax.cond(
        largest_in_batch(found.has_underflowed & is_unlikely.any()),
        anew,
        lambda: list(found.log_likelihoods),
    )


def total(groups: Sequence[Bound], logs: Sequence[Float[Array, " pattern"]]) -> Float[Array, ""]:
    """The log-likelihood, from those of each sheet's patterns."""
    pairs = zip(groups, logs, strict=False)
    sums = [jnp.where(x.weights > 0, x.weights * own, 0).sum() for x, own in pairs]
    corrected = zip(filter(ascertainment.applies, groups), logs[len(groups) :], strict=True)
    sums += [ascertainment.by_part(x, own.reshape(len(x.parts), -1)).sum() for x, own in corrected]
    return sum(sums[1:], sums[0])


@eqx.filter_jit
def by_pattern(
    prepared: Prepared, model: Model | Partitioned, logs: Sequence[Float[Array, " _pattern"]]
) -> Float[Array, " pattern"]:
    """Those of all groups in a row and with their corrections, from those of each sheet."""
    constants, found = iter(logs[len(prepared.groups) :]), []
    for bound, own in zip(bound_for_programs(prepared, model), logs, strict=False):
        if ascertainment.applies(bound):
            own = ascertainment.corrected(bound, own, next(constants).reshape(len(bound.parts), -1))
        found.append(own)
    return jnp.concatenate(found)


def linearised(prepared: Prepared, model: Model | Partitioned, lengths: Lengths) -> list[GroupData]:
    """Constant patterns weigh as much as they are expected to be missing, at these lengths.

    A correction is convex in their log-likelihoods, so what raises the weighted sum raises the true
    likelihood by at least as much.
    """
    groups = bound_for_programs(prepared, model)
    sheets = sheets_of(groups, lengths.ndim > 1)
    corrected = filter(ascertainment.applies, bind(prepared, model, lengths))
    for k, bound in enumerate(corrected, len(groups)):
        slopes = jax.grad(lambda x, own: ascertainment.by_part(own, x).sum())
        weights = slopes(ascertainment.constant_logs(bound), bound)
        sheets[k] = sheets[k]._replace(weights=weights.ravel())
    return sheets


def empty_buffers(engine: Engine, room: Slots, sheets: Sequence[GroupData]) -> Buffers:
    def make() -> Buffers:
        return [engine.empty_buffer(room, sheet) for sheet in sheets]

    needed = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(make)))
    if needed > hardware.memory():
        raise InputError(
            f"To rearrange this tree takes about {needed / 2**30:.3g} GiB, but the device has "
            f"{hardware.memory() / 2**30:.3g}. Use fewer sites, taxa or rate categories."
        )
    return make()
