import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support.problems import assert_gradient_is_right

TREE = pj.parse_newick("((a:0.1,b:0.3):0.2,c:0.05);")
COLUMNS = ["".join(x) for x in itertools.product("ACGT", repeat=3) if len(set(x)) > 1]


def aligned(columns):
    return pj.Alignment(
        {name: "".join(x[k] for x in columns) for k, name in enumerate("abc")}, "dna"
    )


def model(ascertainment, invariant=None, frequencies=(1, 2, 3, 4)):
    return pj.Model(pj.HKY(3.0, frequencies), pj.Gamma(0.6), invariant, ascertainment=ascertainment)


@pytest.mark.quick("native")
def test_under_lewiss_correction_the_variable_patterns_have_probability_one(engine):
    likelihood = pj.Likelihood(aligned(COLUMNS), TREE, engine=engine)
    sites = likelihood.sites(model("lewis"), TREE.lengths)
    assert_allclose(np.exp(sites).sum(), 1, rtol=1e-12)
    assert_allclose(likelihood(model("lewis"), TREE.lengths), sites.sum(), rtol=1e-12)
    assert_gradient_is_right(likelihood, model("lewis"), TREE.lengths)


@pytest.mark.quick("native")
def test_known_counts_are_as_if_those_sites_were_there(engine):
    variable = [x for x in COLUMNS if "T" not in x]
    whole = aligned(variable + ["AAA"] * 5 + ["GGG"] * 7)
    likelihood = pj.Likelihood(aligned(variable), TREE, engine=engine)
    counted = model([5, 0, 7, 0], 0.2, (1, 2, 3, 0))
    expected = pj.log_likelihood(whole, TREE, model(None, 0.2, (1, 2, 3, 0)))
    assert_allclose(likelihood(counted, TREE.lengths), expected, rtol=1e-12)
    assert_gradient_is_right(likelihood, counted, TREE.lengths)


def test_a_known_total_counts_any_constant_pattern():
    likelihood = pj.Likelihood(aligned(COLUMNS), TREE)
    sites = likelihood.sites(model(None), TREE.lengths)
    expected = sites.sum() + 40 * np.log1p(-np.exp(sites).sum())
    assert_allclose(likelihood(model(40), TREE.lengths), expected, rtol=1e-12)


def test_a_column_that_may_be_constant_is_named_and_under_jit_gives_nan():
    alignment = aligned(["ACG", "TTT", "ACC", "A-R"])
    with pytest.raises(pj.InputError, match="site 2, 4"):
        pj.fit(alignment, TREE, "JC+ASC")
    parts = {"plain": [0, 1], "snps": [2, 3]}
    with pytest.raises(pj.InputError, match=r"site 4 \("):
        pj.log_likelihood(alignment, TREE, {"plain": "JC", "snps": "JC+ASC"}, partitions=parts)
    assert np.isnan(
        jax.jit(lambda f: f(model("lewis"), TREE.lengths))(pj.Likelihood(alignment, TREE))
    )


@pytest.mark.parametrize("kind", ["lewis", 10])
def test_a_part_that_lacks_taxa_is_corrected_as_on_the_tree_without_them(kind):
    larger = pj.parse_newick("((a:0.1,b:0.3):0.2,(c:0.02,d:0.4):0.03);")
    data = {"all": pj.Alignment(dict.fromkeys("abcd", "-")), "some": aligned(COLUMNS[:9])}
    found = pj.log_likelihood(data, larger, {"all": "JC", "some": model(kind)})
    assert_allclose(found, pj.log_likelihood(data["some"], TREE, model(kind)), rtol=1e-12)
