"""A plan: all that an engine needs besides the parameters."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer

from phylojax._errors import is_traced
from phylojax._pruning import repeats
from phylojax._pruning.contract import Patterns, Steps
from phylojax._pruning.native import plan as native
from phylojax._pruning.steps import plan_steps, trace_steps
from phylojax._pruning.tiled import plan as tiled
from phylojax._trees import levels


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plan:
    """Without the rows of an engine, that engine runs dense: one row per pattern at every node."""

    engine: str = dataclasses.field(metadata={"static": True})
    patterns: Patterns
    steps: Steps
    native_rows: native.NativePlan | None = None
    tiled_rows: tiled.TiledPlan | None = None  # the native engine's higher derivatives use it too


def make_plan(
    patterns: Patterns,
    parents: Integer[np.ndarray | Array, " branch"],
    engine: str,
    labels: Integer[np.ndarray, " branch"] | None = None,
    dense: bool = False,
) -> Plan:
    """Finds the site repeats, unless the tree or the data are not known until run time."""
    tips = len(patterns.symbols)
    labels = np.zeros(len(parents), np.int32) if labels is None else labels
    if is_traced(parents):
        # What is no tree is scored on some other tree, with tips that spoil the result.
        valid = levels.is_tree(jnp.asarray(parents), tips)
        parents = jnp.where(valid, parents, levels.ladder(tips, len(parents)))
        patterns = dataclasses.replace(patterns, table=jnp.where(valid, patterns.table, jnp.nan))
        return Plan(engine, patterns, Steps(*trace_steps(parents, tips), labels))
    steps = Steps(*plan_steps(np.asarray(parents), tips), labels)
    if dense or is_traced(patterns):
        return Plan(engine, patterns, steps)
    blocks = np.asarray(patterns.blocks)
    if engine != "native":  # one buffer holds everything, so rows are shared throughout a part
        sizes = np.bincount(blocks[:, 0], blocks[:, 2]).astype(int)
        blocks = np.stack([np.arange(len(sizes)), np.cumsum(sizes) - sizes, sizes], axis=1)
    rows = repeats.find_rows(np.asarray(patterns.symbols), blocks[:, 2], np.asarray(steps.children))
    tiled_rows = tiled.from_rows(rows, blocks, patterns, steps, parts=int(blocks[-1, 0]) + 1)
    return Plan(
        engine, patterns, steps, native.from_rows(rows) if engine == "native" else None, tiled_rows
    )
