import functools
import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phylojax as pj
from phylojax.dp import _table

EDITS = {"above": (-1, 0), "left": (0, -1), "diagonal": (-1, -1)}
PATTERNS = {
    "edits": (list(EDITS.values()), (1, 1)),
    "rows at once": ([(-1, 0), (-1, -1), (-1, 2)], (1, 0)),
    "intervals": ([(1, 0), (0, -1), (1, -1)], (-1, 1)),
    "skewed": ([(0, -1), (-1, 1)], (2, 1)),
    "no unit step": ([(1, -2), (-2, 3)], (5, 3)),
    "a line": ([(-1,), (-3,)], (1,)),
    "a cube": ([(-1, 0, 0), (0, -1, 0), (0, 0, -1), (-1, -1, -1)], (1, 1, 1)),
}


def mix(weight, at, **reads):
    """It depends on everything that a cell is told, and on the order of its reads."""
    total = sum(x * (k + 1) for k, x in enumerate([*reads.values(), *at.items, *at.index]))
    return jnp.sin(weight * total + sum(at.sizes))


def edge(*index):
    return sum(0.1 * (k + 1) * x for k, x in enumerate(index))


def table_of(offsets, weight=0.3):
    reads = {f"read{k}": offset for k, offset in enumerate(offsets)}
    return pj.dp.Table(eqx.Partial(mix, weight), reads, edge)


def by_recursion(offsets, axes, weight=0.3):
    shape = tuple(map(len, axes))

    @functools.cache
    def value(index):
        if not all(0 <= x < n for x, n in zip(index, shape, strict=True)):
            return edge(*index)
        reads = [value(tuple(np.add(index, offset).tolist())) for offset in offsets]
        terms = [*reads, *(axis[x] for axis, x in zip(axes, index, strict=True)), *index]
        return math.sin(weight * sum(x * (k + 1) for k, x in enumerate(terms)) + sum(shape))

    return np.array([value(index) for index in np.ndindex(shape)]).reshape(shape), value


@pytest.mark.parametrize("name", PATTERNS)
def test_a_batch_of_tables_equals_plain_recursion(name):
    (offsets, schedule), rng = PATTERNS[name], np.random.default_rng(0)
    shapes = rng.integers(1, 8, (4, len(schedule)))
    shapes[0, 0] = 0
    axes = [[rng.normal(size=n) for n in column] for column in shapes.T]
    table = table_of(offsets)
    assert table.schedule(*[9] * len(schedule)) == schedule
    filled, last = table.fill(*axes, batch=True), table.last(*axes, batch=True)
    total = table.reduce(*axes, combine=jnp.add, initial=0, batch=True)
    for k, own in enumerate(zip(*axes, strict=True)):
        expected, value = by_recursion(offsets, own)
        corner = tuple(np.where(np.less(schedule, 0), 0, shapes[k] - 1).tolist())
        np.testing.assert_allclose(filled[k], expected, atol=1e-11)
        np.testing.assert_allclose([last[k], total[k]], [value(corner), expected.sum()], atol=1e-11)


@pytest.mark.parametrize("name", ["edits", "intervals"])
def test_the_loop_for_large_batches_gives_the_same(name, monkeypatch):
    monkeypatch.setattr(_table, "_MANY_CELLS", 0)
    test_a_batch_of_tables_equals_plain_recursion(name)


def test_no_valid_schedule_has_fewer_wavefronts():
    rng, solved = np.random.default_rng(1), 0
    candidates = np.array(list(itertools.product(range(-12, 13), repeat=2)))
    for _ in range(60):
        offsets, shape = rng.integers(-2, 3, (3, 2)), rng.integers(2, 40, 2)
        valid = candidates[(candidates @ offsets.T < 0).all(axis=1)]
        if not len(valid):
            with pytest.raises(pj.InputError, match="cyclic"):
                table_of(offsets.tolist())
            continue
        schedule, solved = np.array(table_of(offsets.tolist()).schedule(*shape)), solved + 1
        assert (offsets @ schedule < 0).all()
        assert abs(schedule) @ (shape - 1) == (abs(valid) @ (shape - 1)).min()
    assert 20 < solved < 55


def test_a_cycle_is_refused_by_the_names_of_its_reads():
    reads = {"above": (-1, 0), "left": (0, -1), "two_on": (0, 2)}
    with pytest.raises(pj.InputError, match=r"'left' \(0, -1\) 2 times and then 'two_on'") as error:
        pj.dp.Table(mix, reads, 0)
    assert "above" not in str(error.value)
    with pytest.raises(pj.InputError, match="'itself'"):
        pj.dp.Table(mix, {"above": (-1, 0), "itself": (0, 0)}, 0)


def test_jit_vmap_and_derivatives_reach_items_and_what_a_cell_closes_over():
    a, b = np.random.default_rng(2).uniform(1, 2, (2, 5))

    def corner(weight, a):
        def cell(at, **reads):  # the logarithm of padding must not spoil a gradient
            return mix(
                weight, pj.dp.Cell(at.index, (jnp.log(at.items[0]), at.items[1]), at.sizes), **reads
            )

        return pj.dp.Table(cell, EDITS, edge).last(a, b[:4])

    def plain(weight, a):
        return by_recursion(list(EDITS.values()), (np.log(a), b[:4]), weight)[0][-1, -1]

    both = jax.jit(jax.vmap(jax.value_and_grad(corner, (0, 1)), (0, None)))
    values, (by_weight, by_item) = both(np.array([0.1, 0.05]), a)
    h = 1e-6
    for k, weight in enumerate([0.1, 0.05]):
        assert values[k] == pytest.approx(plain(weight, a), abs=1e-12)
        slope = (plain(weight + h, a) - plain(weight - h, a)) / (2 * h)
        slopes = [(plain(weight, a + x) - plain(weight, a - x)) / (2 * h) for x in np.eye(5) * h]
        np.testing.assert_allclose([by_weight[k], *by_item[k]], [slope, *slopes], atol=1e-6)
    assert jax.grad(corner)(0.1, a) == pytest.approx(by_weight[0])  # with no jit around it


@pytest.mark.parametrize(
    ("cell", "outside", "slope"),
    [
        (lambda w, at, before: before + w / (at.sizes[0] - at.index[0]), 0, 1 + 1 / 2 + 1 / 3),
        (lambda w, at, before: before * before * w, 2, 7 * 2**8),
    ],
)
def test_what_padding_would_compute_does_not_spoil_a_gradient(cell, outside, slope):
    found = jax.grad(lambda w: pj.dp.Table(eqx.Partial(cell, w), {"before": -1}, outside).last(3))
    assert found(1.0) == pytest.approx(slope, rel=1e-14)


def test_plain_numbers_and_indices_have_64_bits():
    def cell(at, before):
        return before[0] * (at.index[0] + 1), before[1] + at.items[0]

    found = pj.dp.Table(cell, {"before": -1}, (1, 0)).last(np.full(15, 200, np.uint8))
    assert found == (math.factorial(15), 3000)


def test_a_value_is_any_pytree_and_takes_the_widest_type():
    def cell(at, above, left):
        ways = above["ways"] + left["ways"] + (sum(at.index) == 0)
        return {"ways": ways, "halves": above["halves"] + np.array([0.5, 1.5])}

    reads = {"above": (-1, 0), "left": (0, -1)}
    found = pj.dp.Table(cell, reads, {"ways": 0, "halves": np.zeros(2, int)}).last(7, 21)
    assert found["ways"] == math.comb(26, 6)
    assert found["halves"].tolist() == [3.5, 10.5]


def test_only_the_wavefronts_still_read_are_kept(monkeypatch):
    sizes, run = [], _table._run

    def measured(*arguments):
        compiled = run.lower(*arguments).compile().compiled
        sizes.append(compiled.memory_analysis().temp_size_in_bytes)
        return np.zeros(1)

    monkeypatch.setattr(_table, "_run", measured)
    for size in 2**15, 2**17:
        pj.dp.alignment_scores("A" * size, "C" * size, mode="local")
    assert sizes[1] < 4.1 * sizes[0]
    assert sizes[1] < 100 * 2**17


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pj.dp.Table(mix, [(-1, 0)], 0), "dict of names and offsets"),
        (lambda: pj.dp.Table(mix, {"a": (-1, 0), "b": (-1,)}, 0), "unlike 'b'"),
        (lambda: pj.dp.Table(mix, {"a": (-0.5, 0)}, 0), "whole number"),
        (lambda: table_of([(-1, 0)]).last("ab"), "takes 2 arguments"),
        (lambda: table_of([(-1, 0)]).last(["a"], ["b", "c"], batch=True), "all of one length"),
        (lambda: table_of([(-1, 0)]).last(["a"], ["b"]), "must be numbers"),
        (lambda: table_of([(-1, 0)]).last("a", ([1], [1, 2])), "a row for each index"),
        (lambda: pj.dp.Table(lambda at, a: (a, a), {"a": -1}, 0).last(3), "like the one outside"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(pj.InputError, match=message):
        call()
