"""Values from IQ-TREE and PAML."""

import json

import jax
import numpy as np
import pytest

import phylojax as pj

SPELLED = [
    "primates_jc",
    "primates_k80",
    "primates_f81",
    "primates_hky_g4",
    "primates_tn93_i",
    "primates_gtr",
    "ds1_jc",
    "ds1_hky_i_g4",
    "fluA_jc_strict_clock",
    "kobert59_gtr_f_g4",
    "kobert354_gtr_i_g4",
    "kobert128_gtr_g4",
    "kobert404_gtr_g4",
    "flu1441_hky_g4",
    "dengue352_gtr_g4",
    "flu1441_jc_long_branches",
]
BUILT = [
    "primates_hky_g4_median",
    "primates_unrest_rooted",
    "hsp90_lg_g4",
    "hsp90_wag",
    "hsp90_jtt_f_g4",
    "cynmix_mk",
]


class Unrestricted(pj.AbstractSubstitution):
    rates: jax.Array
    frequencies: jax.Array

    def rate_matrix(self):
        return jax.numpy.zeros((4, 4)).at[np.nonzero(1 - np.eye(4))].set(self.rates)


def load(folder, file, name):
    cases = json.loads((folder / "reference" / file).read_text())["cases"]
    case = next(case for case in cases if case["id"] == name)
    tree = pj.read_tree(folder / case["tree"])
    tree = tree.with_lengths(tree.lengths * case.get("tree_scale", 1))
    return case, pj.read_alignment(folder / case["alignment"]), tree


def build(case, folder):
    model, gamma = case["model"], case["site_rates"].get("gamma")
    if model["family"] == "UNREST":
        substitution = Unrestricted(model["rates"], model["frequencies"])
    elif model["family"] == "empirical":
        text = (folder / "data" / "matrices" / f"{model['name']}.dat").read_text()
        lower = np.zeros((20, 20))
        lower[np.tril_indices(20, -1)] = [float(x) for x in text.split()[:190]]
        substitution = pj.GTR(lower.T[np.triu_indices(20, 1)], model["frequencies"])
    else:
        substitution = pj.GTR(model.get("exchangeabilities"), model["frequencies"])
    median = bool(gamma) and gamma["discretisation"] == "median"
    return pj.Model(
        substitution, gamma and pj.Gamma(gamma["shape"], gamma["categories"], median=median)
    )


@pytest.mark.parametrize("name", SPELLED + BUILT)
def test_the_likelihood_is_the_other_programs(large_data, engine, name):
    case, alignment, tree = load(large_data, "likelihoods.json", name)
    model = case["iqtree_model"] if name in SPELLED else build(case, large_data)
    value = pj.log_likelihood(alignment, tree, model, engine=engine)
    assert abs(value - case["log_likelihood"]) < case["tolerance"]


@pytest.mark.parametrize("name", ["primates_hky_fo_g4_ml", "primates_gtr_fo_g4_ml", "ds1_jc_ml"])
def test_a_fit_reaches_the_other_programs_optimum(large_data, engine, name):
    case, alignment, tree = load(large_data, "optima.json", name)
    result = pj.fit(alignment, tree, case["iqtree_model"], engine=engine)
    assert result.converged
    assert abs(result.log_likelihood - case["best_log_likelihood"]) < case["tolerance"]


def test_lengths_in_years_and_none_at_all_reach_one_optimum_on_real_data(large_data):
    alignment = pj.read_alignment(large_data / "data/fluA/alignment.fasta")
    years = pj.read_tree(large_data / "data/fluA/timetree.nwk")
    trees = [years.with_lengths(years.lengths * k) for k in (1, 0, np.nan, 0.004)]
    values = [pj.fit(alignment, tree, "HKY+G4").log_likelihood for tree in trees]
    assert np.ptp(values) < 1e-3
