import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from phylojax._trees import fold, levels

from support.problems import random_tree


def step(above, own):
    weight, kind = own
    return {"x": jnp.tanh(above["x"] * weight + above["y"].sum()), "y": above["y"] * weight + kind}


def by_hand(parents, root, inputs):
    states = {len(parents): root}
    for node in reversed(range(len(parents))):
        states[node] = step(states[parents[node]], (inputs[0][node], inputs[1][node]))
    return jax.tree.map(lambda *x: jnp.stack(x), *(states[k] for k in sorted(states)))


@pytest.mark.parametrize("kind", ["ladder", "polytomies", "cherry"])
@pytest.mark.quick("polytomies")
def test_a_fold_and_its_derivatives_equal_a_loop_over_the_nodes(kind):
    rng = np.random.default_rng(1)
    parents = {
        "ladder": levels.ladder(6, 10),
        "polytomies": random_tree(rng, 11, polytomies=True).parents,
        "cherry": np.array([2, 2]),
    }[kind]
    kinds, order = jnp.asarray(rng.integers(2, size=len(parents))), fold.schedule(parents)
    x, unravel = ravel_pytree(
        ({"x": 0.3, "y": np.array([0.1, -0.2])}, rng.normal(size=len(parents)))
    )

    def results(function):
        def total(x):
            root, weights = unravel(x)
            return jnp.sin(ravel_pytree(function(root, (weights, kinds)))[0]).sum()

        both = jax.vmap(jax.grad(total))(jnp.stack([x, 2 * x]))
        return (
            total(x),
            jax.jacfwd(total)(x),
            both,
            jax.hessian(total)(x),
            jax.jacrev(jax.grad(total))(x),
        )

    ours = jax.jit(lambda: results(lambda *given: fold.downward(step, order, *given)))()
    plain = jax.jit(lambda: results(lambda *given: by_hand(parents, *given)))()
    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def test_the_program_is_one_size_and_the_slots_are_few_for_any_tree():
    sizes = set()
    rng = np.random.default_rng(0)
    for parents in (levels.ladder(500, 998), *(random_tree(rng, n).parents for n in (30, 2000))):
        order = fold.schedule(parents)
        gradient = jax.grad(lambda x, order: fold.downward(jnp.multiply, order, 1.0, x).sum())
        sizes.add(jax.jit(gradient).lower(np.ones(len(parents)), order).as_text().count("\n"))
        assert order.items.size < 3 * len(parents)
    assert max(sizes) < 1.05 * min(sizes)  # JAX spells a few operations by their shapes


def test_each_level_starts_a_batch_and_items_keep_their_order_within_it():
    firsts, batches = levels.packed(np.array([1, 0, 3, 0, 1]), np.array([2, 3, 1, 2, 2]), width=4)
    assert (firsts.tolist(), batches) == ([8, 0, 12, 3, 10], 4)


def test_an_upward_schedule_reads_only_earlier_batches_and_a_star_has_few():
    rng = np.random.default_rng(0)
    star = np.full(1000, 1000)
    for parents in (levels.ladder(1000, 1998), random_tree(rng, 1000, True).parents, star):
        order = fold.joins(parents, 1000).order
        batches, width = order.items.shape
        assert set(order.items.ravel()) == set(range(999))
        assert order.items.size < 3 * 999
        for reads in order.reads:
            is_earlier = reads // width < np.arange(batches)[:, None]
            assert (is_earlier | (reads >= order.items.size)).all()
    assert batches < 20
