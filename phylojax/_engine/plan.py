"""From a tree's `parents` to the binary steps of pruning, and from those to a plan."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer

from phylojax._engine import meshes
from phylojax._engine.contract import PRIOR, Patterns, Route, Steps
from phylojax._engine.engine import Plan, Setup
from phylojax._trees import levels
from phylojax._util.errors import is_traced


def make_plan(
    patterns: Patterns,
    parents: Integer[np.ndarray | Array, " branch"],
    setup: Setup,
    labels: Integer[np.ndarray, " branch"] | None = None,
    dense: bool = False,
) -> Plan:
    """A plan with site repeats, or a dense one if the tree or the data are traced.

    The number of patterns must be a multiple of the shards, and so must the blocks of a dense plan.
    """
    tips = len(patterns.symbols)
    labels = np.zeros(len(parents), np.int32) if labels is None else labels
    if is_traced(parents):
        children, branches, valid = setup.engine.trace_steps(jnp.asarray(parents), tips)
        steps = Steps(children, branches, labels)
        return Plan(setup, patterns, steps, pieces=setup.shards, is_valid=valid)
    steps = Steps(*plan_steps(np.asarray(parents), tips), labels)
    if dense or is_traced(patterns):
        return Plan(setup, patterns, steps, pieces=setup.shards)
    return setup.engine.plan(meshes.on_host(patterns), steps, plan_route(steps), setup)


_LARGE_POLYTOMY = 16


def plan_steps(parents: Integer[np.ndarray, " branch"], tips: int) -> tuple[np.ndarray, np.ndarray]:
    """Depth-first steps, with the larger subtree first, so that few rows are live at once."""
    children = levels.children_of(parents)
    root, rng = len(parents), np.random.default_rng(0)
    for node in range(tips, root + 1):
        group = children[node]
        if len(group) > _LARGE_POLYTOMY:
            # No change happens within a polytomy, so a state that a long run of like children
            # makes unlikely would underflow, and call for the slow path of jax/underflow.py.
            rng.shuffle(group)
        while len(group) > 2:
            paired = [group[k : k + 2] for k in range(0, len(group) - 1, 2)]
            group = [*range(len(children), len(children) + len(paired)), *group[2 * len(paired) :]]
            children += paired
        children[node] = group

    sizes = [1] * len(children)
    for node in reversed(levels.downward(children, root)):
        if children[node]:
            children[node].sort(key=sizes.__getitem__, reverse=True)
            sizes[node] = sum(sizes[child] for child in children[node])
    inner, pending = [], [root]
    while pending:
        if (node := pending.pop()) >= tips:
            inner.append(node)
            pending += children[node]
    inner.reverse()

    nodes = np.array([*range(tips), *inner], np.int32)
    position = np.argsort(nodes).astype(np.int32)
    pairs = position[np.array([children[node] for node in inner])]
    return pairs, np.where(nodes < root, nodes, -1)


def plan_route(steps: Steps) -> Route:
    """Hang the steps from the middle of the tree, where the nodes have the fewest rows."""
    children, tips = steps.children.tolist(), len(steps.children) + 1
    sizes = [1] * tips
    for left, right in children:
        sizes.append(sizes[left] + sizes[right])
    path = [len(sizes) - 1]
    while 2 * sizes[path[-1]] > tips:
        path.append(max(children[path[-1] - tips], key=sizes.__getitem__))
    if len(path) > 2 and sizes[path[-1]] < tips - sizes[path[-2]]:
        path.pop()
    # The new root is above the last node of the path, and takes the number after the old one.
    parents, branches = np.empty(len(sizes), np.int32), steps.branches.copy()
    parents[steps.children] = np.arange(tips, len(sizes))[:, None]
    parents[path[:-2]], branches[path[:-2]] = path[1:-1], steps.branches[path[1:-1]]
    parents[path[-2:]], branches[path[-2]] = len(sizes), -1
    flipped = np.isin(np.arange(len(steps.labels)), steps.branches[path[1:-1]])
    pairs, nodes = plan_steps(np.insert(parents, tips, path[0]) + 1, tips + 1)
    return Route(pairs, np.append(np.insert(branches, tips, PRIOR), np.int32(-1))[nodes], flipped)
