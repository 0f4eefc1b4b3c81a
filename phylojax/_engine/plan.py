"""A plan: all that an engine needs besides the parameters."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer

from phylojax._engine import blocks as cutting
from phylojax._engine import meshes, repeats
from phylojax._engine.contract import Patterns, Route, Rows, Steps, bucket
from phylojax._engine.jax import plan as tiled
from phylojax._engine.steps import plan_route, plan_steps, trace_steps
from phylojax._trees import levels
from phylojax._util.errors import is_traced


@dataclasses.dataclass(frozen=True)
class Setup:
    """How a likelihood is to be computed."""

    engine: str
    single: bool = False  # rows are 32-bit floats
    mesh: jax.sharding.Mesh | None = None

    @property
    def shards(self) -> int:
        return meshes.size(self.mesh, meshes.PATTERNS)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plan:
    """Without a route, an engine runs dense: one row per pattern at every node of the steps.

    The patterns fall into `pieces` of equal size, with equally many blocks. Each piece numbers its
    own rows and tiles, and those of all pieces are joined along their first axis.
    """

    setup: Setup = dataclasses.field(metadata={"static": True})
    patterns: Patterns
    steps: Steps
    route: Route | None = None
    rows: Rows | None = None  # for the native engine; the others' tiles are filled in already
    tiles: tiled.TiledPlan | None = None  # the native engine needs them for higher derivatives
    pieces: int = dataclasses.field(default=1, metadata={"static": True})

    def on_other(self, patterns: Patterns) -> "Plan":
        """A dense plan for other patterns, on one device."""
        return Plan(dataclasses.replace(self.setup, mesh=None), patterns, self.steps)

    def cut_axes(self) -> "Plan":
        """For each array, the axis along which the pieces lie; or -1 if they share it."""

        def filled(tree: Any, axis: int) -> Any:
            return jax.tree.map(lambda _: axis, tree)

        patterns = dataclasses.replace(self.patterns, symbols=1, table=-1, constant=0, blocks=0)
        own = {"rows": filled(self.rows, 0), "tiles": filled(self.tiles, 0)}
        return dataclasses.replace(filled(self, -1), patterns=patterns, **own)


def make_plan(
    patterns: Patterns,
    parents: Integer[np.ndarray | Array, " branch"],
    setup: Setup,
    labels: Integer[np.ndarray, " branch"] | None = None,
    dense: bool = False,
) -> Plan:
    """Finds the site repeats, unless the tree or the data are not known until run time.

    The number of patterns must be a multiple of the shards, and so must the blocks of a dense plan.
    """
    tips = len(patterns.symbols)
    labels = np.zeros(len(parents), np.int32) if labels is None else labels
    if is_traced(parents):
        # What is no tree is scored on some other tree, with tips that spoil the result.
        valid = levels.is_tree(jnp.asarray(parents), tips)
        parents = jnp.where(valid, parents, levels.ladder(tips, len(parents)))
        patterns = dataclasses.replace(patterns, table=jnp.where(valid, patterns.table, jnp.nan))
        steps = Steps(*trace_steps(parents, tips), labels)
        return Plan(setup, patterns, steps, pieces=setup.shards)
    steps = Steps(*plan_steps(np.asarray(parents), tips), labels)
    if dense or is_traced(patterns):
        return Plan(setup, patterns, steps, pieces=setup.shards)
    route = plan_route(steps)
    patterns, pieces = _cut(meshes.on_host(patterns), route, setup)
    return Plan(setup, patterns, steps, route, *_rows(patterns, route, setup, pieces), pieces)


def _cut(patterns: Patterns, route: Route, setup: Setup) -> tuple[Patterns, int]:
    parts = np.bincount(patterns.blocks[:, 0], patterns.blocks[:, 2]).astype(int).tolist()
    sample, share = (
        cutting.Sample(patterns, route, 4 if setup.single else 8),
        sum(parts) // setup.shards,
    )
    if setup.engine == "native":
        size, pieces = sample.block_size(min(max(parts), share)), setup.shards
    else:
        size, pieces = cutting.USUAL, setup.shards * sample.turns(share)
    blocks = cutting.cut(parts, size, pieces)
    return dataclasses.replace(patterns, blocks=blocks, width=int(blocks[:, 2].max())), pieces


def _rows(
    patterns: Patterns, route: Route, setup: Setup, pieces: int
) -> tuple[Rows | None, tiled.TiledPlan]:
    """A process finds those of its own pieces alone."""
    found, turns, by_piece = [], pieces // setup.shards, np.split(patterns.blocks, pieces)
    for shard in meshes.own_shards(setup.mesh):
        for blocks in by_piece[shard * turns : (shard + 1) * turns]:
            own = slice(blocks[0, 1], blocks[-1, 1] + blocks[-1, 2])
            parts, sizes = blocks[:, 0], blocks[:, 2]
            if setup.engine != "native":  # one buffer holds everything, so a part shares its rows
                parts, starts = np.unique(parts, return_index=True)
                sizes = np.add.reduceat(sizes, starts)
            rows = repeats.find_rows(patterns.symbols[:, own], sizes, route.children)
            constants = np.repeat(parts, sizes) * len(patterns.table) + patterns.constant[own]
            found.append((rows, parts, constants))
    all_rows = [rows for rows, _, _ in found]
    most = meshes.largest(setup.mesh, max(len(rows.pairs) for rows in all_rows))
    layout = tiled.Layout(route, len(patterns.table), most)
    tiles = [layout.tiles(*own) for own in found]
    batches = bucket(meshes.largest(setup.mesh, max(len(own.matrices) for own in tiles)))
    tiles = [tiled.padded(own, batches) for own in tiles]
    if setup.engine != "native":
        filled = [tiled.filled(own, rows.pairs) for own, rows in zip(tiles, all_rows, strict=True)]
        return None, meshes.join(setup.mesh, filled)
    spare = [((0, bucket(most, 2) - len(rows.pairs)), (0, 0)) for rows in all_rows]
    all_rows = [x._replace(pairs=np.pad(x.pairs, n)) for x, n in zip(all_rows, spare, strict=True)]
    return meshes.join(setup.mesh, all_rows), meshes.join(setup.mesh, tiles)
