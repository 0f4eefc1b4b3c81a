"""The curvature of the likelihood in the model's parameters, by differences of its gradient."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Integer

from phylojax._fit.objective import Objective, Point, Slot, Vector
from phylojax._util.control import each_row, namespace

_MOST_MEASURED = 256  # parameters whose curvature is worth one evaluation each
_MOST_COUPLED = 32  # with more, the parts of a partitioned model count as independent
_LEAST_COUNTED = 19  # coordinates of one parameter, which a dear objective does not measure

Blocks = Integer[np.ndarray, "block coordinate"]  # among the model's coordinates


class Curvature:
    """A block-diagonal Hessian, as eigen`values` along orthogonal axes.

    The parameters of one partition do not change the gradient of another's, so one evaluation
    measures a parameter of every partition.
    """

    def __init__(self, objective: Objective, point: Point) -> None:
        count, self._xp = len(point.x) - objective.branches, namespace(point.x)
        self._axes: list[tuple[Blocks, Any]] = []  # None for blocks that were not measured
        values, measured = [], []
        for slot in objective.slots:
            is_long = slot.entry.constraint.scale_free and slot.positions.size >= _LEAST_COUNTED
            if is_long and objective.is_dear:
                values.append(_from_counts(objective, point, slot))
                self._axes.append((slot.positions.reshape(1, -1) - objective.branches, None))
            else:
                measured.append(slot)
        for independent in _blocks(objective, measured, count):
            if (size := max(blocks.shape[1] for blocks in independent)) > _MOST_MEASURED:
                guesses = (1 + objective.total_sites / max(size, x.size) for x in independent)
                values += [
                    self._xp.full(x.size, y) for x, y in zip(independent, guesses, strict=True)
                ]
                self._axes += [(blocks, None) for blocks in independent]
                continue
            for blocks, hessians in zip(
                independent, _measure(objective, point, independent), strict=True
            ):
                own, axes = _eigh(hessians + hessians.swapaxes(1, 2))
                values.append(own / 2)
                self._axes.append((blocks, axes))
        self._order = np.argsort(np.concatenate([[], *(x.ravel() for x, _ in self._axes)]))
        self.values = self._in_order(values)

    def _in_order(self, by_blocks: list[Any]) -> Vector:
        return self._xp.concatenate([np.zeros(0), *(x.ravel() for x in by_blocks)])[self._order]

    def onto_axes(self, vector: Vector) -> Vector:
        return self._turned(vector, "bi,bij->bj")

    def from_axes(self, vector: Vector) -> Vector:
        return self._turned(vector, "bj,bij->bi")

    def _turned(self, vector: Vector, rule: str) -> Vector:
        pieces = ((vector[blocks], axes) for blocks, axes in self._axes)
        return self._in_order([x if y is None else self._xp.einsum(rule, x, y) for x, y in pieces])


def _eigh(matrices: Any) -> Any:
    """Inside jit on a CPU, one at a time: two batches in LAPACK at once can deadlock XLA's pool."""
    if namespace(matrices) is np:
        return np.linalg.eigh(matrices)
    in_turn = jax.vmap(jax.custom_batching.sequential_vmap(lambda x: jnp.linalg.eigh(x)))
    return jax.lax.platform_dependent(matrices, cpu=in_turn, default=jnp.linalg.eigh)


def _from_counts(objective: Objective, point: Point, slot: Slot) -> Vector:
    """The curvature in the log of a frequency or a rate is about half the count of what it governs.

    That is its share of the sites' states at the root, and of their substitutions.
    """
    xp, logs = namespace(point.x), point.x[slot.positions.reshape(-1, slot.positions.shape[-1])]
    shares = xp.exp(logs) / (1 + xp.exp(logs).sum(axis=1, keepdims=True))
    length = point.x[: objective.branches].sum() + objective.held_lengths.sum()
    return shares * objective.total_sites * (1 + length) / (2 * len(logs))


def _blocks(objective: Objective, slots: list[Slot], count: int) -> list[list[Blocks]]:
    """The blocks of the partitions, and then the one block of all that they share."""
    stacks: dict[tuple[str, ...], list[Blocks]] = {}
    for slot in slots:
        parts = slot.entry.parts if count > _MOST_COUPLED else ()
        positions = slot.positions.reshape(max(1, len(parts)), -1) - objective.branches
        stacks.setdefault(parts, []).append(positions)
    common = [np.hstack(stacks.pop(()))] if () in stacks else []
    return [blocks for blocks in ([np.hstack(x) for x in stacks.values()], common) if blocks]


def _measure(
    objective: Objective, point: Point, independent: list[Blocks]
) -> list[Float[np.ndarray, "block coordinate coordinate"]]:
    step, first = np.finfo(jnp.result_type(float)).eps ** (1 / 3), objective.branches
    xp, size = namespace(point.x), max(blocks.shape[1] for blocks in independent)
    probe = np.full(len(point.x), -1)  # the evaluation in which each coordinate is moved
    for blocks in independent:
        probe[first + blocks] = np.arange(blocks.shape[1])

    def change(k: Any) -> Vector:
        near = objective(point.x + step * (k == probe))
        return xp.where(near.value > -np.inf, near.gradient - point.gradient, 0)[first:] / step

    changes = each_row(change, np.arange(size), xp)
    return [changes[: x.shape[1], x].swapaxes(0, 1) for x in independent]
