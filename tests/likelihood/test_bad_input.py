import equinox as eqx
import jax
import numpy as np
import pytest

import phylojax as pj

ALIGNMENT = pj.Alignment({"ant": "ACGT", "bee": "ACGA", "cat": "ATGA"})
TREE = pj.parse_newick("(ant:0.1,bee:0.2,cat:0.3);")


@pytest.mark.parametrize(
    ("newick", "message"),
    [
        ("(ant,bee,cat,dog);", "In the tree but not in the alignment: 'dog'"),
        ("(ant,bee);", "In the alignment but not in the tree: 'cat'"),
        ("(ant,bee,Cat);", "'Cat'.*'cat'"),
    ],
)
def test_taxa_missing_on_either_side_are_named(newick, message):
    with pytest.raises(pj.InputError, match=message):
        pj.Likelihood(ALIGNMENT, pj.parse_newick(newick))
    with pytest.raises(pj.InputError, match=message):
        pj.Likelihood(ALIGNMENT, TREE).with_tree(pj.parse_newick(newick))


def test_underscores_match_spaces_unless_that_is_ambiguous():
    spaced = pj.Alignment({"b b": "ACGA", "a a": "ACGT", "cat": "ATGA"})
    tree = pj.parse_newick("(a_a:0.1,b_b:0.2,cat:0.3);")
    assert pj.log_likelihood(spaced, tree, "JC") == pj.log_likelihood(ALIGNMENT, TREE, "JC")
    with pytest.raises(pj.InputError, match="taxa differ"):
        pj.Likelihood(
            pj.Alignment({"a b_c": "A", "a_b c": "C"}), pj.parse_newick("(a_b_c,'a b c');")
        )


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([0.1, -0.2, 0.3], "'bee' is negative"),
        ([0.1, 0.2, np.nan], "'cat' is missing"),
        ([np.inf, 0.2, 0.3], "'ant' is infinite"),
        ([np.nan] * 3, "no branch lengths"),
        ([0.1, 0.2], "3 branches"),
        (np.ones((2, 3)), "vmap"),
        (0.1, "3 branches"),
        (TREE, "tree.lengths"),
    ],
)
def test_bad_lengths_are_explained(lengths, message):
    with pytest.raises(pj.InputError, match=message):
        pj.Likelihood(ALIGNMENT, TREE)(pj.JC(), lengths)


@pytest.mark.parametrize("model", [pj.HKY(), pj.Model(pj.GTR()), "HKY+G4"])
def test_a_model_of_the_wrong_alphabet_is_refused(model):
    protein = pj.Alignment({"ant": "MKLF", "bee": "MKIF", "cat": "MEIF"})
    with pytest.raises(pj.InputError, match="4 states, but the alignment is protein"):
        pj.log_likelihood(protein, TREE, model)


def test_arguments_of_the_wrong_kind_are_explained():
    with pytest.raises(pj.InputError, match="Expected Alignment"):
        pj.Likelihood(TREE, ALIGNMENT)
    with pytest.raises(pj.InputError, match="parse_model"):
        pj.Likelihood(ALIGNMENT, TREE)("JC", TREE.lengths)
    with pytest.raises(pj.InputError, match="Did you mean 'native'"):
        pj.Likelihood(ALIGNMENT, TREE, engine="natve")


def test_a_model_is_checked_again_after_its_leaves_are_replaced():
    likelihood = pj.Likelihood(ALIGNMENT, TREE)
    with pytest.raises(pj.InputError, match="kappa must be finite and not negative"):
        likelihood(eqx.tree_at(lambda m: m.kappa, pj.HKY(), -1.0), TREE.lengths)
    with pytest.raises(pj.InputError, match="vmap"):
        likelihood(jax.tree.map(lambda x: np.stack([x] * 4), pj.HKY()), TREE.lengths)


def test_invalid_values_inside_jit_give_nan_and_spoil_the_gradient(engine):
    likelihood = pj.Likelihood(ALIGNMENT, TREE, engine=engine)

    @jax.jit
    @jax.value_and_grad
    def score(x):
        return likelihood(pj.Model(pj.HKY(x[3], x[4:8]), pj.Gamma(x[8]), x[9]), x[:3])

    good = np.array([0.1, 0.2, 0.3, 2, 1, 1, 1, 1, 0.5, 0.1])
    assert np.isfinite(score(good)[0])
    faults = [(0, -1e-9), (1, np.inf), (2, np.nan), (3, -0.1), (3, np.inf), (4, -0.1), (8, 0)]
    faults += [(8, -1), (8, np.nan), (9, -0.1), (9, 1), (slice(4, 8), 0), (slice(4, 8), -1)]
    for where, value in faults:
        x = good.copy()
        x[where] = value
        result, gradient = score(x)
        assert np.isnan(result), x
        assert np.isnan(gradient[3]), x


def test_traced_parents_that_are_no_tree_give_nan(engine):
    alignment = pj.Alignment({**ALIGNMENT.to_dict(), "dog": "ACCA"})
    good = np.array([4, 4, 5, 6, 5, 6])
    likelihood = pj.Likelihood(alignment, pj.Tree(alignment.names, good), engine=engine)

    @jax.jit
    def score(parents):
        return likelihood.with_tree(pj.Tree(alignment.names, parents))(pj.JC(), np.ones(6))

    assert np.isclose(score(good), likelihood(pj.JC(), np.ones(6)))
    cycle, lonely = [4, 5, 6, 6, 5, 4], [4, 5, 5, 6, 5, 6]
    for parents in (cycle, lonely, [4, 4, 5, 7, 5, 6], [4, 4, 5, -1, 5, 6], [4, 4, 5, 0, 5, 6]):
        assert np.isnan(score(np.array(parents))), parents
