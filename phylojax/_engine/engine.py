"""The interface of an engine, and the plan that an engine runs.

A new engine is a folder beside `jax/`, `native/` and `cuda/`, with a subclass of `Engine` that is
listed in registry.py.
"""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from phylojax._engine import meshes
from phylojax._engine.contract import Parameters, Patterns, Route, Rows, Steps, TiledPlan, Vectors
from phylojax._engine.operations import Buffers, GroupData, Program, ProgramResults, Slots
from phylojax._engine.runner import JitRunner, Runner
from phylojax._trees import levels


@dataclasses.dataclass(frozen=True)
class Setup:
    """How a likelihood is computed: by which engine, in which precision and on which devices."""

    engine: "Engine"
    single: bool = False  # rows are 32-bit floats
    mesh: jax.sharding.Mesh | None = None
    padded: bool = False  # plans are padded to the shapes of others; see padding.py
    holds_rates: bool = False  # nothing reads the gradient by the rate matrices, so it may be 0

    @property
    def shards(self) -> int:
        return meshes.size(self.mesh, meshes.PATTERNS)

    @property
    def itemsize(self) -> int:
        return 4 if self.single else 8


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plan:
    """All that an engine needs besides the parameters.

    A plan without a route is dense: it has one row for each pattern at every node, unless the
    engine finds the repeats as it runs. The patterns fall into `pieces` of equal size, with equally
    many blocks, and a device holds one piece at a time. Each piece numbers its own rows and tiles,
    which are joined along their first axis.
    """

    setup: Setup = dataclasses.field(metadata={"static": True})
    patterns: Patterns
    steps: Steps
    route: Route | None = None
    rows: Rows | None = None  # for the native engine
    tiles: TiledPlan | None = None  # for the others
    pieces: int = dataclasses.field(default=1, metadata={"static": True})
    is_valid: Bool[Array, ""] | None = None  # whether a tree that was traced is one of these taxa

    def on_other(self, patterns: Patterns) -> "Plan":
        """A dense plan for other patterns, on one device."""
        return Plan(dataclasses.replace(self.setup, mesh=None), patterns, self.steps).valid_if(
            self.is_valid
        )

    def valid_if(self, condition: Bool[Array, ""] | None) -> "Plan":
        if condition is None:
            return self
        return dataclasses.replace(
            self, is_valid=condition & (self.is_valid is None or self.is_valid)
        )

    @property
    def nbytes(self) -> int:
        """The bytes that the plan takes on each device."""
        pairs = zip(jax.tree.leaves(self), jax.tree.leaves(self.cut_axes()), strict=True)
        return sum(x.nbytes // (self.setup.shards if axis >= 0 else 1) for x, axis in pairs)

    def cut_axes(self) -> "Plan":
        """The axis of each array along which the pieces lie, or -1 if they share the array."""

        def filled(tree: Any, axis: int) -> Any:
            return jax.tree.map(lambda _: axis, tree)

        patterns = dataclasses.replace(self.patterns, symbols=1, table=-1, constant=0, blocks=0)
        by_piece = {"rows": filled(self.rows, 0), "tiles": filled(self.tiles, 0)}
        return dataclasses.replace(filled(self, -1), patterns=patterns, **by_piece)


@dataclasses.dataclass(frozen=True)
class Engine(abc.ABC):
    """One implementation of pruning. It has no state, so it is a static argument of jit."""

    name: ClassVar[str]
    # Whether plans with site repeats have so few shapes that most trees share compiled code.
    plans_share_shapes: ClassVar[bool] = False
    # Whether XLA does the pruning, so that time spent on optimising its code pays.
    is_compiled_by_xla: ClassVar[bool] = True

    @abc.abstractmethod
    def obstacle(self, platform: str) -> str:
        """Why the engine cannot run on this platform, or `""` if it can."""

    @abc.abstractmethod
    def plan(self, patterns: Patterns, steps: Steps, route: Route, setup: Setup) -> Plan:
        """A plan with site repeats, for data and a tree that are known on the host."""

    def trace_steps(self, parents: Array, tips: int) -> tuple[Array, Array, Bool[Array, ""]]:
        """The children and branches of `Steps`, inside jit, and whether the parents form a tree.

        What is no tree gets the steps of some other tree, and its score is then discarded.
        """
        is_tree = levels.is_tree(parents, tips)
        parents = jnp.where(is_tree, parents, levels.ladder(tips, len(parents)))
        return *levels.trace_steps(parents, tips), is_tree

    @abc.abstractmethod
    def working_memory(self, plan: Plan, parameters: Parameters, order: int, forward: bool) -> int:
        """The bytes that derivatives up to this order need on each device, without batch axes."""

    @abc.abstractmethod
    def evaluate(
        self,
        plan: Plan,
        parameters: Parameters,
        weights: Float[Array, "batch pattern"] | None,
        directions: Sequence[Parameters],
    ) -> Any:
        """The log-likelihood of each pattern, differentiated along each of the directions.

        Given weights, it returns the gradient of their weighted sum too. The plan has one piece.
        Every array has a leading batch axis, whose length is 1 in the plan's shared arrays.
        """

    @abc.abstractmethod
    def vectors(self, patterns: Patterns, steps: Steps, parameters: Parameters) -> Vectors:
        """The inside and outside vectors of one block of one partition, at each node."""

    @abc.abstractmethod
    def empty_buffer(self, slots: Slots, data: GroupData) -> Any:
        """The memory in which programs keep the messages of one group."""

    @abc.abstractmethod
    def run_program(
        self,
        slots: Slots,
        data: Sequence[GroupData],
        buffers: Buffers,
        program: Program,
        fits: bool,
    ) -> tuple[Buffers, ProgramResults]:
        """Run a list of operations. `fits` is false if none of them is a FIT."""

    def runner(self, slots: Slots, data: Sequence[GroupData], lengths: np.ndarray) -> Runner:
        """What runs the programs of a search."""
        return JitRunner(self, slots, data, lengths)

    def runner_memory(self, slots: Slots, data: GroupData, plan: Plan) -> float:
        """The bytes that a runner needs for one group, on trees like that of the plan."""
        buffer = jax.eval_shape(lambda x: self.empty_buffer(slots, x), data)
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(buffer))


def operand_memory(plan: Plan, parameters: Parameters) -> int:
    """The bytes that any engine needs for its parameters, its results and their gradients."""
    members = math.prod(parameters.root.shape[:-3])
    cells = sum(math.prod(x.shape) for x in jax.tree.leaves(parameters)) // max(members, 1)
    return 4 * 8 * (plan.patterns.constant.shape[-1] + cells)
