"""Values from IQ-TREE and PAML."""

import json
import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

CASES = """
primates_jc primates_k80 primates_f81 primates_hky_g4 primates_hky_g4_median primates_tn93_i
primates_gtr primates_unrest_rooted primates_gtr_asc_g4 ds1_jc ds1_hky_i_g4 ds1_gtr_r3
fluA_jc_strict_clock kobert59_gtr_f_g4 kobert354_gtr_i_g4 kobert128_gtr_g4 kobert404_gtr_g4
flu1441_hky_g4 dengue352_gtr_g4 flu1441_jc_long_branches dengue352_partitioned
cynmix_dna_partitioned hsp90_lg_g4 hsp90_wag hsp90_jtt_f_g4 hiv_env_gy94_f3x4 hiv_env_gy94_f61
hiv_env_mg94_f3x4 carnivores_gy94_f3x4_mito dengue352_gy94_f3x4 cynmix_mk cynmix_mkv_g4
cynmix_mkv_binary
"""
SITE_MODELS = [f"hiv_env_{name}_ml" for name in ("m1a", "m2a", "m7", "m8")]
OPTIMA = ["primates_hky_fo_g4_ml", "primates_gtr_fo_g4_ml", "ds1_jc_ml", "hsp90_lg_g4_ml"]
OPTIMA += ["hiv_env_m0_ml", *SITE_MODELS]


def cases(folder, file):
    return {x["id"]: x for x in json.loads((folder / "reference" / file).read_text())["cases"]}


def load(folder, file, name):
    case = cases(folder, file)[name]
    tree = pj.read_tree(folder / case["tree"])
    tree = tree.with_lengths(tree.lengths * case.get("tree_scale", 1))
    code = case.get("model", {}).get("genetic_code")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Stop codons")
        alignment = pj.read_alignment(folder / case["alignment"], genetic_code=code)
    if alignment.alphabet.name == "codon":  # IQ-TREE takes an ambiguous codon as wholly missing
        rows = {
            name: re.sub("...", lambda x: x[0] if x[0] in alignment.alphabet.states else "---", row)
            for name, row in alignment.to_dict().items()
        }
        alignment = pj.Alignment(rows, alignment.alphabet)
    if "sites" in case:
        rows = alignment.to_dict().items()
        alignment = pj.Alignment({k: "".join(x[i - 1] for i in case["sites"]) for k, x in rows})
    return case, alignment, tree


def spelling(case):
    """The case's own, with any values that it lacks put in."""
    text, model = case["iqtree_model"], case["model"]
    if "omega" in model:
        return text.replace("+", f"{{{model['omega']},{model['kappa']}}}+", 1)
    if text == "UNREST":
        return f"UNREST{{{','.join(map(str, model['rates']))}}}"
    return text.replace("+G4", "+G4a") if case["id"].endswith("median") else text


def test_no_case_is_left_out(large_data):
    assert set(cases(large_data, "likelihoods.json")) == set(CASES.split())
    optima = cases(large_data, "optima.json").items()
    assert {name for name, case in optima if case["kind"] == "fixed_topology"} == set(OPTIMA)


@pytest.mark.parametrize("name", CASES.split())
@pytest.mark.quick("native|jax-(primates_jc|hsp90_lg|hiv_env_gy94_f61)")
def test_the_likelihood_is_the_other_programs(large_data, engine, name):
    case, alignment, tree = load(large_data, "likelihoods.json", name)
    if "partitions" not in case:
        value = pj.log_likelihood(alignment, tree, spelling(case), engine=engine)
    else:
        given = {part["name"]: part for part in case["partitions"]}
        parts = pj.read_partitions(
            (large_data / case["tree"]).with_name("partitions.txt"), alignment.n_sites
        )
        models = {key: pj.parse_model(part["iqtree_model"]) for key, part in given.items()}
        model = pj.Partitioned(models, {key: part["relative_rate"] for key, part in given.items()})
        likelihood = pj.Likelihood(alignment, tree, partitions=parts, engine=engine)
        value, sites = likelihood(model, tree.lengths), likelihood.sites(model, tree.lengths)
        sums = [sites[parts[key].sites].sum() for key in given]
        assert_allclose(sums, [part["log_likelihood"] for part in given.values()], atol=1e-3)
    assert abs(value - case["log_likelihood"]) < case["tolerance"]


@pytest.mark.parametrize("name", OPTIMA)
@pytest.mark.quick("native|jax-primates_hky")
@pytest.mark.long("jax-hiv_env")
def test_a_fit_reaches_the_other_programs_optimum(large_data, engine, name):
    case, alignment, tree = load(large_data, "optima.json", name)
    model = case.get("iqtree_model") or case["model"]["site_model"]
    result = pj.fit(alignment, tree, model, engine=engine)
    assert result.converged
    assert abs(result.log_likelihood - case["best_log_likelihood"]) < case["tolerance"]
    if name in SITE_MODELS:
        expected, found = case["model"]["omega_classes"], result.model.substitution
        assert_allclose(found.class_weights, expected["weights"], atol=0.01)
        assert_allclose(found.class_omegas, expected["omegas"], atol=0.03)


def test_lengths_in_years_and_none_at_all_reach_one_optimum_on_real_data(large_data):
    alignment = pj.read_alignment(large_data / "data/fluA/alignment.fasta")
    years = pj.read_tree(large_data / "data/fluA/timetree.nwk")
    trees = [years.with_lengths(years.lengths * k) for k in (1, 0, np.nan, 0.004)]
    values = [pj.fit(alignment, tree, "HKY+G4").log_likelihood for tree in trees]
    assert np.ptp(values) < 1e-3
