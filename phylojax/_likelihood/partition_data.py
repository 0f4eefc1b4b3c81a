"""A likelihood's data and model, in the form that the operations on a changing tree take."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from phylojax._data.partitioned_data import Parts
from phylojax._engine import pruning
from phylojax._engine.contract import Patterns, Steps
from phylojax._engine.engine import Engine, Plan, Setup
from phylojax._engine.jax.arithmetic import largest_in_batch
from phylojax._engine.jax.underflow import SAFE_LOG_LIKELIHOOD
from phylojax._engine.operations import Buffers, GroupData, ProgramResults, Slots
from phylojax._engine.plan import make_plan
from phylojax._engine.registry import choose_setup
from phylojax._likelihood import ascertainment
from phylojax._likelihood.binding import BoundGroup, Lengths, bind
from phylojax._likelihood.likelihood import Likelihood
from phylojax._likelihood.prepared import PreparedData, prepare_on_host
from phylojax._models.lowering import follows_marks, has_epochs
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._trees import levels
from phylojax._trees.tree import Tree
from phylojax._util import hardware
from phylojax._util.errors import InputError
from phylojax._util.jit import quick_jit


class Columns(NamedTuple):
    """The patterns of one group and their weights, as NumPy arrays."""

    patterns: Patterns
    weights: Float[np.ndarray, " pattern"]


def columns_of(likelihood: Likelihood) -> list[Columns]:
    return _on_host(likelihood._prepared)


def _on_host(prepared: PreparedData) -> list[Columns]:
    return jax.device_get([Columns(x.plan.patterns, x.weights) for x in prepared.groups])


def columns_on(parts: Parts, tree: Tree) -> list[Columns]:
    """The patterns of data that have no likelihood yet. The tree only orders the tips."""
    return _on_host(prepare_on_host(parts, tree, choose_setup("jax"), per_site=False, dense=True))


def for_search(
    likelihood: Likelihood, tree: Tree, model: Model | Partitioned, lengths: ArrayLike
) -> list[GroupData]:
    """The data under a fitted model. Dense plans let all trees share the compiled code."""
    prepared = likelihood._prepared
    groups = (
        dataclasses.replace(
            x, plan=make_plan(x.plan.patterns, tree.parents, x.plan.setup, dense=True)
        )
        for x in prepared.groups
    )
    prepared = dataclasses.replace(prepared, groups=tuple(groups), parents=tree.parents, marks=1)
    return quick_jit(_linearised)(prepared, model, lengths)


def needs_whole_pruning(likelihood: Likelihood, model: Model | Partitioned) -> bool:
    """Whether each change of the tree must prune it anew, since no partials can be kept."""
    return likelihood._prepared.tips is not None or has_epochs(model)


def check_movable(model: Model | Partitioned) -> None:
    if has_epochs(model):
        raise InputError("A model with epochs needs a time tree whose topology is fixed.")
    if follows_marks(model):
        raise InputError(
            "This model differs among marked branches, and marks belong to one topology. Find the "
            "tree under a model that is the same on all branches, then mark it and fit this one."
        )


def bound_for_programs(prepared: PreparedData, model: Model | Partitioned) -> list[BoundGroup]:
    check_movable(model)
    if prepared.setup.mesh is not None or prepared.setup.single:
        raise InputError(
            "To change its tree step by step, a likelihood needs 64-bit floats on one device. "
            "Prepare it without a mesh or a dtype, and leave JAX_ENABLE_X64 unset."
        )
    if prepared.tips is not None:
        raise InputError("A likelihood with probabilities at its tips cannot change step by step.")
    return bind(prepared, model, jnp.ones(1))


def groups_data(groups: Sequence[BoundGroup], separate: bool) -> list[GroupData]:
    """The data of each group, followed by the constant patterns for ascertainment."""
    constants = [ascertainment.constants(x) for x in groups if ascertainment.applies(x)]
    data = []
    for bound in *groups, *constants:
        patterns = bound.plan.patterns
        patterns = dataclasses.replace(patterns, symbols=patterns.symbols.astype(np.uint16))
        columns = jnp.asarray(np.array(bound.parts, np.int32) * separate)
        columns = columns if bound.owners is None else columns[bound.owners]
        data.append(GroupData(patterns, bound.weights, columns, bound.parameters))
    return data


def without_underflow(
    data: Sequence[GroupData],
    results: ProgramResults,
    parents: Integer[Array, " branch"],
    setup: Setup,
) -> list[Float[Array, " pattern"]]:
    """The log-likelihoods of each group's patterns, after a program has scored this tree.

    If underflow may have harmed them, the whole tree is pruned again.
    """

    def anew() -> list[Float[Array, " pattern"]]:
        tips, labels = len(data[0].patterns.symbols), np.zeros(len(parents), np.int32)
        steps, logs = Steps(*levels.trace_steps(parents, tips), labels), []
        for patterns, _, columns, parameters in jax.lax.stop_gradient(data):
            times = parameters.times * results.lengths.T[columns, :, None]
            plan, timed = Plan(setup, patterns, steps), parameters._replace(times=times)
            logs.append(pruning.pattern_log_likelihoods(plan, timed))
        return logs

    is_unlikely = jnp.concatenate(results.log_likelihoods) < SAFE_LOG_LIKELIHOOD
    return jax.lax.cond(
        largest_in_batch(results.has_underflowed & is_unlikely.any()),
        anew,
        lambda: list(results.log_likelihoods),
    )


def total(
    groups: Sequence[BoundGroup], logs: Sequence[Float[Array, " pattern"]]
) -> Float[Array, ""]:
    """The log-likelihood of the whole, from the log-likelihoods of each group's patterns."""
    pairs = zip(groups, logs, strict=False)
    sums = [jnp.where(x.weights > 0, x.weights * group_logs, 0).sum() for x, group_logs in pairs]
    corrected = zip(filter(ascertainment.applies, groups), logs[len(groups) :], strict=True)
    sums += [
        ascertainment.by_part(x, group_logs.reshape(len(x.parts), -1)).sum()
        for x, group_logs in corrected
    ]
    return sum(sums[1:], sums[0])


@eqx.filter_jit
def by_pattern(
    likelihood: Likelihood, model: Model | Partitioned, logs: Sequence[Float[Array, " _pattern"]]
) -> Float[Array, " pattern"]:
    """The log-likelihoods of the patterns of all groups in one array, with their corrections."""
    prepared = likelihood._prepared
    constants, corrected = iter(logs[len(prepared.groups) :]), []
    for bound, group_logs in zip(bound_for_programs(prepared, model), logs, strict=False):
        if ascertainment.applies(bound):
            group_logs = ascertainment.corrected(
                bound, group_logs, next(constants).reshape(len(bound.parts), -1)
            )
        corrected.append(group_logs)
    return jnp.concatenate(corrected)


def pattern_logs(
    likelihood: Likelihood, model: Model | Partitioned
) -> Callable[[Sequence[Array]], Float[np.ndarray, " pattern"]]:
    """`by_pattern` on the host. Only a correction for ascertainment needs any arithmetic."""
    groups = len(likelihood._prepared.groups)
    corrected = functools.partial(quick_jit(by_pattern), likelihood, model)
    return lambda logs: np.asarray(corrected(logs)) if len(logs) > groups else np.concatenate(logs)


def _linearised(
    prepared: PreparedData, model: Model | Partitioned, lengths: Lengths
) -> list[GroupData]:
    """The data, with each constant pattern weighted by how often it is expected to be missing.

    A correction for ascertainment is convex in the log-likelihoods of those patterns. So whatever
    raises the weighted sum raises the true likelihood by at least as much.
    """
    groups = bound_for_programs(prepared, model)
    data = groups_data(groups, lengths.ndim > 1)
    corrected = filter(ascertainment.applies, bind(prepared, model, lengths))
    for k, bound in enumerate(corrected, len(groups)):
        gradient = jax.grad(lambda x, group: ascertainment.by_part(group, x).sum())
        weights = gradient(ascertainment.constant_logs(bound), bound)
        data[k] = data[k]._replace(weights=weights.ravel())
    return data


def empty_buffers(engine: Engine, slots: Slots, data: Sequence[GroupData]) -> Buffers:
    def make() -> Buffers:
        return [engine.empty_buffer(slots, group) for group in data]

    needed = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(make)))
    if needed > hardware.memory():
        raise InputError(
            f"To rearrange this tree takes about {needed / 2**30:.3g} GiB, but the device has "
            f"{hardware.memory() / 2**30:.3g}. Use fewer sites, taxa or rate categories."
        )
    return make()
