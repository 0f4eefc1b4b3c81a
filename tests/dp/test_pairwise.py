import functools
import itertools
import re

import jax
import numpy as np
import pytest
from Bio import Align
from Bio.Align import substitution_matrices
from Bio.Seq import Seq
from jax.flatten_util import ravel_pytree
from scipy.special import logsumexp

import phylojax as pj

MODES = "global", "infix", "semi-global", "local"
SCORINGS = {"dna": pj.dp.Scoring.dna, "protein": pj.dp.Scoring.blosum62}


@functools.cache
def pairs(kind, count=1500, longest=30):
    """Half are unrelated, and half are copies with changes and gaps."""
    rng, letters = (
        np.random.default_rng(0),
        list({"dna": "ACGTACGTN"}.get(kind, "ARNDCQEGHILKMFPSTWYVX")),
    )

    def some(most):
        return "".join(rng.choice(letters, rng.integers(1, most + 1)))

    def changed(text):
        pieces = [x if rng.random() < 0.85 else some(4)[1:] for x in text]
        return (some(4) + "".join(pieces))[:longest]

    queries = [some(longest) for _ in range(count)]
    return queries, [changed(x) if k % 2 else some(longest) for k, x in enumerate(queries)]


def by_biopython(scoring, mode, queries, targets):
    matrix = substitution_matrices.Array(scoring.letters, 2, np.array(scoring.matrix))
    aligner = Align.PairwiseAligner(mode="local" if mode == "local" else "global")
    aligner.substitution_matrix = matrix
    aligner.open_gap_score, aligner.extend_gap_score = -scoring.gap_open, -scoring.gap_extend
    if mode == "semi-global":
        aligner.end_gap_score = 0
    if mode == "infix":
        aligner.end_insertion_score = 0  # our query is its first sequence
    return [aligner.score(a, b) for a, b in zip(queries, targets, strict=True)]


def rescored(found, query, target, scoring, mode):
    i, j, score = found.query_start, found.target_start, 0
    matrix, code = np.asarray(scoring.matrix), scoring.letters.index
    gap_open, gap_extend = float(scoring.gap_open), float(scoring.gap_extend)
    for count, sign in ((int(n), x) for n, x in re.findall(r"(\d+)(\D)", found.cigar)):
        if sign in "ID":
            score -= gap_open + (count - 1) * gap_extend
        else:
            for a, b in zip(query[i : i + count], target[j : j + count], strict=True):
                assert (a == b) == (sign == "=")
                score += matrix[code(a), code(b)]
        i, j = i + count * (sign != "D"), j + count * (sign != "I")
    assert (i, j) == (found.query_end, found.target_end)
    for ends in (
        (found.query_start == 0, found.target_start == 0),
        (i == len(query), j == len(target)),
    ):
        assert {
            "global": all(ends),
            "infix": ends[0],
            "semi-global": any(ends) or not found.cigar,
            "local": True,
        }[mode]
    return score


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", SCORINGS)
@pytest.mark.quick("dna|protein-local")
def test_scores_equal_biopythons_and_each_cigar_rescores(kind, mode):
    scoring, (queries, targets) = SCORINGS[kind](), pairs(kind)
    expected = by_biopython(scoring, mode, queries, targets)
    assert pj.dp.alignment_scores(queries, targets, scoring, mode=mode).tolist() == expected
    found = pj.dp.align(queries, targets, scoring, mode=mode)
    assert [x.score for x in found] == expected
    assert [
        rescored(*x, scoring, mode) for x in zip(found, queries, targets, strict=True)
    ] == expected


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", SCORINGS)
@pytest.mark.quick("dna|protein-local")
def test_scores_equal_parasails(kind, mode):
    parasail = pytest.importorskip("parasail")
    scoring, matrix = SCORINGS[kind](), parasail.blosum62
    if kind == "dna":
        matrix = parasail.matrix_create("ACGTN", 2, -3)
        matrix[4, 4] = -3
    peer = getattr(parasail, dict(zip(MODES, ["nw", "sg_dx", "sg", "sw"], strict=True))[mode])
    gaps = int(scoring.gap_open), int(scoring.gap_extend)
    expected = np.array(
        [peer(a, b, *gaps, matrix).score for a, b in zip(*pairs(kind), strict=True)]
    )
    if mode == "semi-global":  # parasail insists on an overlap, and Biopython does not
        expected = np.maximum(expected, 0)
    np.testing.assert_array_equal(
        pj.dp.alignment_scores(*pairs(kind), scoring, mode=mode), expected
    )


def test_any_matrix_serves_and_a_gap_may_cost_less_to_open_than_to_extend():
    matrix = np.random.default_rng(0).normal(size=(5, 5)) + np.eye(5)
    scoring, (queries, targets) = (
        pj.dp.Scoring(matrix, "ACGTN", gap_open=0.4, gap_extend=0.9),
        pairs("dna"),
    )
    expected = by_biopython(scoring, "global", queries, targets)
    np.testing.assert_allclose(
        pj.dp.alignment_scores(queries, targets, scoring), expected, atol=1e-10
    )
    found = zip(pj.dp.align(queries, targets, scoring), queries, targets, strict=True)
    np.testing.assert_allclose(
        [rescored(*x, scoring, "global") for x in found], expected, atol=1e-10
    )
    pam = pj.dp.Scoring(substitution_matrices.load("PAM250"), gap_open=9, gap_extend=2)
    assert pam.matrix[pam.letters.index("W"), pam.letters.index("W")] == 17


@pytest.mark.parametrize("spread", [15, 16])
def test_a_matrix_of_whole_numbers_need_not_be_symmetric(spread):
    matrix = np.random.default_rng(1).integers(-6, 9, (5, 5))
    matrix[0, 1], matrix[4, 4] = -7, spread - 7
    scoring = pj.dp.Scoring(matrix, "ACGTN", gap_open=6, gap_extend=2)
    short, long = (pairs("dna", 20, longest)[0] for longest in (10, 30))
    for both in (short, long), (long, short):
        expected = by_biopython(scoring, "global", *both)
        assert pj.dp.alignment_scores(*both, scoring).tolist() == expected


def test_scores_too_high_for_narrow_integers_are_right():
    queries, targets = pairs("dna")
    scoring = pj.dp.Scoring.dna(12, -15, gap_open=20, gap_extend=3)  # some overflow a byte
    expected = by_biopython(scoring, "local", queries, targets)
    assert 0.05 < np.mean(np.greater(expected, 127)) < 0.4
    assert pj.dp.alignment_scores(queries, targets, scoring, mode="local").tolist() == expected
    assert (
        pj.dp.alignment_scores("AC" * 50, "AC" * 50, pj.dp.Scoring.dna(900), mode="local") == 90000
    )


def test_the_longer_side_and_the_company_of_a_pair_change_nothing():
    queries, targets = (x[:12] for x in pairs("dna"))
    alone = pj.dp.align(queries, targets, mode="local")
    for more in ("ACGT" * 40, "GT"), ("GT", "ACGT" * 40):
        assert pj.dp.align([*queries, more[0]], [*targets, more[1]], mode="local")[:12] == alone


def test_edit_distances_equal_biopythons():
    aligner = Align.PairwiseAligner(match_score=0, mismatch_score=-1, gap_score=-1)
    expected = [-aligner.score(a, b) for a, b in zip(*pairs("protein"), strict=True)]
    assert pj.dp.edit_distance(*pairs("protein")).tolist() == expected
    assert pj.dp.edit_distance(
        ["Kitten", "", "naïve", ""], ["sitting", "abc", "NAIVE", ""]
    ).tolist() == [3, 3, 1, 0]


def every_score(a, b, scoring, state=""):
    """With the first and last kind of column of each alignment."""
    if not a and not b:
        yield 0.0, "", state
    for kind, i, j in ("M", 1, 1), ("I", 1, 0), ("D", 0, 1):
        if len(a) >= i and len(b) >= j:
            own = -(scoring.gap_extend if kind == state else scoring.gap_open)
            if kind == "M":
                own = scoring.matrix["ACGTN".index(a[0]), "ACGTN".index(b[0])]
            for rest, _, last in every_score(a[i:], b[j:], scoring, kind):
                yield own + rest, kind, last


def smoothed(a, b, scoring, mode, temperature):
    scoring, scores = jax.device_get(scoring), [0.0] * (mode in ("local", "semi-global"))
    spans = [itertools.combinations_with_replacement(range(len(x) + 1), 2) for x in (a, b)]
    for (i, k), (j, n) in itertools.product(*spans):
        ends = np.array([[i == 0, j == 0], [k == len(a), n == len(b)]])
        if {
            "global": ends.all(),
            "infix": ends[:, 0].all(),
            "semi-global": ends.any(1).all(),
            "local": True,
        }[mode]:
            for score, first, last in every_score(a[i:k], b[j:n], scoring):
                scores += [score] * (first == last == "M" if mode == "local" else bool(first))
    return temperature * logsumexp(np.array(scores) / temperature)


@pytest.mark.parametrize("mode", MODES)
def test_a_smoothed_score_is_the_sum_over_all_alignments(mode):
    scoring, queries, targets = (
        pj.dp.Scoring.dna(1, -1, gap_open=1.5, gap_extend=0.5),
        ["ACG", "TT"],
        ["AGGT", "T"],
    )
    expected = [smoothed(a, b, scoring, mode, 0.7) for a, b in zip(queries, targets, strict=True)]
    found = pj.dp.alignment_scores(queries, targets, scoring, mode=mode, temperature=0.7)
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    cold = pj.dp.alignment_scores(queries, targets, scoring, mode=mode, temperature=1e-6)
    np.testing.assert_allclose(cold, by_biopython(scoring, mode, queries, targets), atol=1e-4)


def test_a_smoothed_score_has_the_gradient_of_that_sum():
    x, rebuild = ravel_pytree((pj.dp.Scoring.dna(1, -1, gap_open=1.5, gap_extend=0.5), 0.7))

    def ours(x):
        return pj.dp.alignment_scores("ACGA", "AGT", rebuild(x)[0], mode="local", temperature=x[-1])

    def plain(x):
        return smoothed("ACGA", "AGT", rebuild(x)[0], "local", float(x[-1]))

    expected = [(plain(x + h) - plain(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))]
    np.testing.assert_allclose(jax.jit(jax.grad(ours))(x), expected, atol=1e-7)


def test_traced_values_that_are_invalid_give_nan():
    def score(gap_open, temperature):
        scoring = pj.dp.Scoring.dna(gap_open=gap_open)
        return pj.dp.alignment_scores("ACGT", "AGT", scoring, temperature=temperature)

    found = jax.vmap(score)(np.array([5.0, -5, 5]), np.array([0.0, 1, -1]))
    np.testing.assert_allclose(found, [1, np.nan, np.nan])


@pytest.mark.parametrize(
    ("mode", "scores", "cigars"),
    [
        ("global", [-9, -7, 0, -6], ["3D", "2I", "", "2X"]),
        ("infix", [0, -7, 0, -6], ["", "2I", "", "2X"]),
        ("semi-global", [0, 0, 0, 0], [""] * 4),
        ("local", [0, 0, 0, 0], [""] * 4),
    ],
)
def test_empty_sequences_and_those_that_match_nothing(mode, scores, cigars):
    queries, targets = ["", "AC", "", "aa"], ["ACG", "", "", "CC"]
    more = [x[:200] for x in pairs("dna")]  # so that no new shape is compiled
    queries, targets = queries + more[0], targets + more[1]
    assert pj.dp.alignment_scores(queries, targets, mode=mode)[:4].tolist() == scores
    found = pj.dp.align(queries, targets, mode=mode)[:4]
    assert ([x.score for x in found], [x.cigar for x in found]) == (scores, cigars)
    assert pj.dp.align([], "ACG", mode=mode) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pj.dp.align("ACEG", "AC"), "The query has 'E' at position 3.*blosum62"),
        (lambda: pj.dp.alignment_scores("AC", ["AC", "A-C"]), "Target 2 has '-' at position 2"),
        (lambda: pj.dp.align(["AéC", "A"], "AC"), "Query 1 has 'é'"),
        (lambda: pj.dp.align(["A", "C"], ["A"]), "2 queries and 1 targets"),
        (lambda: pj.dp.edit_distance(Seq("AC"), "AC"), "must be a string"),
        (lambda: pj.dp.align({"a": "AC"}, "AC"), "not in a dict"),
        (lambda: pj.dp.Scoring.dna(2, 3), "mismatch is a score"),
        (lambda: pj.dp.align(b"AC", "AC"), "must be a string"),
        (lambda: pj.dp.align("A", "C", mode="semiglobal"), "Did you mean 'semi-global'"),
        (lambda: pj.dp.alignment_scores("A", "C", temperature=-1), "temperature"),
        (lambda: pj.dp.Scoring.dna(gap_open=-5), "gap_open is a cost"),
        (lambda: pj.dp.Scoring(np.eye(3), "AC", gap_open=1, gap_extend=1), "2 by 2"),
        (lambda: pj.dp.Scoring(np.eye(2), gap_open=1, gap_extend=1), "letters"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(pj.InputError, match=message):
        call()
