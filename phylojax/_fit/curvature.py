"""The curvature of the likelihood in the model's parameters, by differences of its gradient."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Integer

from phylojax._fit.objective import Objective, Point, Vector

_MOST_MEASURED = 256  # parameters whose curvature is worth one evaluation each
_MOST_COUPLED = 32  # with more, the parts of a partitioned model count as independent

Blocks = Integer[np.ndarray, "block coordinate"]  # among the model's coordinates


class Curvature:
    """A block-diagonal Hessian, as eigen`values` along orthogonal axes.

    The parameters of one partition do not change the gradient of another's, so one evaluation
    measures a parameter of every partition.
    """

    def __init__(self, objective: Objective, point: Point) -> None:
        count = len(point.x) - objective.branches
        self.values = np.zeros(count)
        self._axes: list[tuple[Blocks, np.ndarray]] = []
        for independent in _blocks(objective, count):
            if (size := max(blocks.shape[1] for blocks in independent)) > _MOST_MEASURED:
                for blocks in independent:
                    self.values[blocks] = 1 + objective.total_sites / max(size, blocks.size)
                continue
            for blocks, hessians in zip(
                independent, _measure(objective, point, independent), strict=True
            ):
                self.values[blocks], axes = np.linalg.eigh(hessians + hessians.swapaxes(1, 2))
                self.values[blocks] /= 2
                self._axes.append((blocks, axes))

    def onto_axes(self, vector: Vector) -> Vector:
        return self._turned(vector, "bi,bij->bj")

    def from_axes(self, vector: Vector) -> Vector:
        return self._turned(vector, "bj,bij->bi")

    def _turned(self, vector: Vector, rule: str) -> Vector:
        turned = vector.copy()
        for blocks, axes in self._axes:
            turned[blocks] = np.einsum(rule, vector[blocks], axes)
        return turned


def _blocks(objective: Objective, count: int) -> list[list[Blocks]]:
    """The blocks of the partitions, and then the one block of all that they share."""
    stacks: dict[tuple[str, ...], list[Blocks]] = {}
    for slot in objective.slots:
        parts = slot.entry.parts if count > _MOST_COUPLED else ()
        positions = slot.positions.reshape(max(1, len(parts)), -1) - objective.branches
        stacks.setdefault(parts, []).append(positions)
    common = [np.hstack(stacks.pop(()))] if () in stacks else []
    return [blocks for blocks in ([np.hstack(x) for x in stacks.values()], common) if blocks]


def _measure(
    objective: Objective, point: Point, independent: list[Blocks]
) -> list[Float[np.ndarray, "block coordinate coordinate"]]:
    step, first = np.finfo(jnp.result_type(float)).eps ** (1 / 3), objective.branches
    hessians = [np.zeros((*blocks.shape, blocks.shape[1])) for blocks in independent]
    for k in range(max(blocks.shape[1] for blocks in independent)):
        x = point.x.copy()
        for blocks in independent:
            x[first + blocks[:, k : k + 1]] += step
        if np.isfinite((near := objective(x)).value):
            change = (near.gradient - point.gradient)[first:] / step
            for blocks, hessian in zip(independent, hessians, strict=True):
                hessian[:, k : k + 1] = change[blocks][:, None]
    return hessians
