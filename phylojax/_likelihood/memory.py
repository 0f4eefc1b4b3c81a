"""The memory that a likelihood needs, and the engines that can run it."""

from typing import NamedTuple

import equinox as eqx
import numpy as np

from phylojax._engine import registry
from phylojax._engine.native import library
from phylojax._likelihood.binding import bind
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.partitioned import AnyModel, as_whole
from phylojax._util import hardware
from phylojax._util.errors import expect


class Memory(NamedTuple):
    """Estimates in bytes, for each device. The three peaks include the plan.

    Attributes:
        plan: The arrays that the `Likelihood` holds.
        value: The peak while it is scored.
        gradient: The peak while all first derivatives are computed.
        hessian: The peak while one column of second derivatives is computed.
        available: The memory that the device has.
    """

    plan: int
    value: int
    gradient: int
    hessian: int
    available: float

    def __repr__(self) -> str:
        shown = (f"{name} {size / 2**20:,.1f} MiB" for name, size in self._asdict().items())
        return f"Memory({', '.join(shown)})"


def estimate_memory(likelihood: Likelihood, model: AnyModel) -> Memory:
    """The memory that scoring this model takes, without scoring it.

    Args:
        likelihood: The data on a tree.
        model: The model. Only the shapes of its parameters matter.
    """
    expect(likelihood, Likelihood, "Likelihood(alignment, tree)")
    prepared, whole = likelihood._prepared, as_whole(model)
    lengths = np.ones(prepared.parents.shape)
    parameters = eqx.filter_eval_shape(
        lambda *arguments: [bound.parameters for bound in bind(*arguments)],
        prepared,
        whole,
        lengths,
    )
    pairs = [
        (group.plan, shapes) for group, shapes in zip(prepared.groups, parameters, strict=True)
    ]
    held = prepared.sites.nbytes + sum(plan.nbytes for plan, _ in pairs)
    working = prepared.setup.engine.working_memory
    peaks = [held + sum(working(*pair, order, False) for pair in pairs) for order in range(3)]
    return Memory(held, peaks[0], peaks[1], peaks[2], hardware.memory())


def instructions() -> str:
    """The vector instructions of the native kernel, or why there is none."""
    status = library.load()
    return status.target or f"none: {status.problem}"


def usable_engines(platform: str) -> list[str]:
    return [engine.name for engine in registry.usable_engines(platform)]
