import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import phylojax as pj

SEQUENCES = ["ACG", "T", "", "GANTC", "aU"]


@pytest.fixture(scope="module")
def arrays():
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(3), (4, 3))
    transitions[-1] = np.pad(rng.dirichlet(np.ones(2), 3), ((0, 0), (0, 1)))
    transitions[1, 1] = [0.4, 0.6, 0]
    return rng.dirichlet(np.ones(4), 3), rng.dirichlet(np.ones(4) * 5), transitions


def every_path(arrays, sequence, node=0, state=0):
    """The probability of each way to emit the sequence and end, with its states."""
    emissions, background, transitions = arrays
    moves, first = transitions[node, state], sequence[:1].upper().replace("U", "T")
    allowed = [first in (x, "N") for x in "ACGT"]
    if node == len(emissions) and not sequence:
        yield moves[0], ""
    steps = [(1, node, background @ allowed, 1)] * bool(sequence)
    if node < len(emissions):
        steps += [(2, node + 1, 1, 0)] + [(0, node + 1, emissions[node] @ allowed, 1)] * bool(
            sequence
        )
    for to, at, emitted, used in steps:
        for rest, states in every_path(arrays, sequence[used:], at, to):
            yield moves[to] * emitted * rest, "MID"[to] + states


def forward(arrays, sequence):
    return np.log(sum(p for p, _ in every_path(arrays, sequence)))


def test_forward_and_viterbi_equal_a_walk_over_all_paths(arrays):
    profile = pj.dp.ProfileHMM(*arrays)
    expected = [forward(arrays, x) for x in SEQUENCES]
    np.testing.assert_allclose(profile.log_likelihood(SEQUENCES), expected, rtol=1e-12)
    by_chance = np.array(expected) - profile.log_odds(SEQUENCES)
    assert by_chance[1] == pytest.approx(np.log(arrays[1][3]))
    for sequence, found, chance in zip(SEQUENCES, profile.align(SEQUENCES), by_chance, strict=True):
        best, states = max(every_path(arrays, sequence))
        assert found.score + chance == pytest.approx(np.log(best))
        assert (
            "".join(x * int(n) for n, x in zip(found.cigar[::2], found.cigar[1::2], strict=True))
            == states
        )


def test_traced_probabilities_that_do_not_sum_to_one_give_nan(arrays):
    profile = jax.tree.map(lambda x: 3 * x, pj.dp.ProfileHMM(*arrays))
    assert np.isnan(profile.log_likelihood(SEQUENCES)).all()


def test_the_gradient_is_that_of_the_sum_over_paths(arrays):
    slopes = jax.grad(lambda x: x.log_likelihood("GANTC"))(pj.dp.ProfileHMM(*arrays))
    rng = np.random.default_rng(1)
    for k, slope in enumerate([slopes.emissions, slopes.background, slopes.transitions]):
        change = 1e-6 * rng.normal(size=slope.shape) * arrays[k]
        ends = [
            forward([*arrays[:k], arrays[k] + x, *arrays[k + 1 :]], "GANTC")
            for x in (change, -change)
        ]
        assert np.vdot(slope, change) == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-6)


def test_a_profile_counts_the_paths_of_its_alignment():
    rows = {"a": "A--CG", "b": "CTTA-", "c": "G--TT", "d": "T--GA"}
    profile = pj.dp.ProfileHMM.from_alignment(pj.Alignment(rows), strength=100)
    shares = np.array([5 / 18, 1 / 4, 5 / 18, 5 / 18])  # by Henikoff's rule
    one_of_four = 4 * shares[1] / shares.sum()
    emissions = (4 * shares / shares.sum() + profile.background) / 5
    np.testing.assert_allclose(profile.emissions[0], emissions)
    expected = (np.array([4 - one_of_four, one_of_four, 0]) + np.array([0.96, 0.02, 0.02])) / 5
    np.testing.assert_allclose(profile.transitions[1, 0], expected)
    np.testing.assert_allclose(
        profile.transitions[1, 1], (np.array([1, 1, 0]) + np.array([0.3, 0.69, 0.01])) / 3
    )
    np.testing.assert_allclose(profile.transitions[2, 0], expected[[0, 2, 1]])
    assert len(pj.dp.ProfileHMM.from_alignment(pj.Alignment(rows), occupancy=0).emissions) == 5


def test_a_protein_profile_prefers_what_blosum62_does():
    profile = pj.dp.ProfileHMM.from_alignment(
        pj.Alignment({"a": "MILKWED", "b": "MILKWED"}, "protein")
    )
    like, unlike, same = profile.log_odds(["MVLRWDD", "MDLCWWD", "MILKWED"])
    assert same > like > unlike + 3
    assert logsumexp(np.log(profile.emissions), axis=1) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e, b, t: pj.dp.ProfileHMM(e, b, t * 0.9), r"transitions\[0, 0\].*sum to 1"),
        (lambda e, b, t: pj.dp.ProfileHMM(e, b, t[1:]), r"shape \(4, 3, 3\)"),
        (lambda e, b, t: pj.dp.ProfileHMM(e, [1, 0, 0, 0], t), "above 0"),
        (lambda e, b, t: pj.dp.ProfileHMM(e, b, t, "codon"), "single letters"),
        (lambda e, b, t: pj.dp.ProfileHMM(e, b, t).align("AC-G"), "'-' at position 3.*gaps"),
    ],
)
def test_bad_input_is_named(arrays, call, message):
    with pytest.raises(pj.InputError, match=message):
        call(*arrays)
