"""The model that data get when none is named, and how one model string goes to several parts."""

import io
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._data.partitioned_data import as_parts
from phylojax._models.strings.choice import choose
from phylojax._models.strings.naming import name_of
from phylojax.bayes._sequence_model import sequence_model

from support.problems import assert_gradient_is_right

TREE = pj.parse_newick("((a:0.1,b:0.3):0.2,c:0.05,(d:0.2,e:0.1):0.15);")


def aligned(columns, alphabet=None):
    return pj.Alignment(
        dict(zip("abcde", map("".join, zip(*columns, strict=True)), strict=True)), alphabet
    )


PATTERNS = ["00111", "01000", "00100", "00011", "11110"]
SNP_COLUMNS = [x.translate(str.maketrans("01", y)) for x in PATTERNS for y in ("AG", "CT", "TA")]
SNPS = aligned(SNP_COLUMNS)
BY_STATES = {2: ["00111", "01?00", "11110"], 3: ["01221", "0022?"], 5: ["04123"]}
CHARACTERS = aligned([*BY_STATES[3], *BY_STATES[2], *BY_STATES[5]])
MKV = pj.Model(pj.MkByCharacter(5), pj.Gamma(0.7), ascertainment="variable")


def names(given, data, partitions=None, choose=choose):
    if partitions is not None:
        partitions = pj.read_partitions(io.StringIO(partitions), data.n_sites)
    model = choose(given, as_parts(data, partitions))
    if isinstance(model, pj.Model):
        return name_of(model)
    return [name_of(member) for member in model.models.values()]


def test_snps_are_corrected_by_default_and_warned_of_under_a_named_model():
    with pytest.warns(pj.InputWarning, match=r"so the model has \+ASC to"):
        assert names(None, SNPS) == "GTR+F+ASC+G4"
    with pytest.warns(pj.InputWarning, match=r"so the model has \+ASC to"):
        assert name_of(sequence_model(None, as_parts(SNPS, None), ())) == "HKY+FO+ASC+G4"
    with pytest.warns(pj.InputWarning, match=r"too long: add \+ASC"):
        assert names("HKY", SNPS) == "HKY+F"
    assert names(None, aligned([*SNP_COLUMNS, "AAAAA"])) == "GTR+F+G4"


def test_snps_are_still_corrected_after_pruning_has_made_some_constant():
    pruned, _ = pj.common_taxa(SNPS, TREE.select(["a", "c", "d", "e"]))
    with pytest.warns(pj.InputWarning) as caught:
        assert names(None, pruned) == "GTR+F+ASC_VAR+G4"
    assert any("leaves out 3 of the 15" in str(x.message) for x in caught)


def test_a_part_whose_sites_all_vary_is_not_corrected_if_its_gene_has_constant_ones():
    gene = aligned([*SNP_COLUMNS, "AAAAA"])
    assert names(None, gene, "DNA, fast = 1-15\nDNA, slow = 16") == ["GTR+F+G4"] * 2


def test_snps_that_vary_only_by_a_heterozygote_are_left_out():
    alignment = aligned(["AARAA", *SNP_COLUMNS])
    with pytest.warns(pj.InputWarning) as caught:
        model = choose(None, as_parts(alignment, None))
    assert any("leaves out 1 of the 16" in str(x.message) for x in caught)
    plain = pj.Model(model.substitution, model.rates, ascertainment="lewis")
    likelihood = pj.Likelihood(alignment, TREE)
    expected = pj.Likelihood(SNPS, TREE).sites(plain, TREE.lengths)
    assert_allclose(likelihood.sites(model, TREE.lengths), [0, *expected], rtol=1e-12)
    assert_allclose(likelihood(model, TREE.lengths), expected.sum(), rtol=1e-12)


@pytest.mark.slow
def test_auto_corrects_every_candidate():
    binary = aligned(PATTERNS * 3)
    with pytest.warns(pj.InputWarning, match=r"so the model has \+ASC to"):
        ranking = pj.choose_model(binary, TREE, fix_lengths=True)
    assert {fit.model.ascertainment for fit in ranking.fits.values()} == {"lewis"}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("LG+G4", ["LG+G4", "WAG+G4", "JTT+R2", "GTR+F+G4"]),
        ("LG+F+I+G4{0.5}", ["LG+F+I+G4", "WAG+F+I+G4", "JTT+F+R2", "GTR+F+G4"]),
        ("HKY+FO+G8", ["LG+G8", "WAG+G8", "JTT+R2", "HKY+FO+G8"]),
        (pj.Model(pj.JC(), pj.Gamma()), ["LG+G4", "WAG+G4", "JTT+R2", "JC+G4"]),
        (None, ["LG", "WAG", "JTT+R2", "GTR+F+G4"]),
    ],
)
def test_a_files_models_get_the_options_that_they_lack(given, expected):
    data = pj.Alignment({"a": "MKLFEQACGT", "b": "MKLFEPACGA"}, "mixed")
    assert (
        names(given, data, "LG, a = 1-2\nWAG, b = 3-4\nJTT+R2, c = 5-6\nDNA, d = 7-10") == expected
    )


@pytest.mark.slow
def test_auto_chooses_the_rates_of_a_part_that_names_only_its_matrix(primates):
    parts = {"all": pj.Part(range(898), "JC")}
    assert pj.fit(*primates, "auto", partitions=parts).model["all"].rates is not None


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, ["MKv+G4", "GTR+F+G4"]),
        ("GTR+I+G4", ["MKv+G4", "GTR+F+I+G4"]),
        ("MK+ASC", ["MK+ASC", "GTR+F+G4"]),
    ],
)
def test_one_model_goes_only_to_its_kind_of_data(given, expected):
    assert names(given, {"form": CHARACTERS, "gene": aligned(["AAAAA", "ACGTT"])}) == expected


@pytest.mark.quick("native")
def test_under_mkv_each_character_has_its_own_states(engine):
    likelihood = pj.Likelihood(CHARACTERS, TREE, engine=engine)
    expected = 0
    for states, columns in BY_STATES.items():
        # One more column, of known likelihood, gives every taxon some data.
        alone = aligned([*columns, "01000"], pj.Alphabet("01234"[:states]))
        model = pj.Model(pj.Mk(states), pj.Gamma(0.7), ascertainment="lewis")
        expected += pj.Likelihood(alone, TREE).sites(model, TREE.lengths)[:-1].sum()
    assert_allclose(likelihood(MKV, TREE.lengths), expected, rtol=1e-12)


def test_the_gradient_under_mkv_is_right():
    assert_gradient_is_right(pj.Likelihood(CHARACTERS, TREE), MKV, TREE.lengths)


@pytest.mark.slow
def test_under_mkv_the_variable_binary_patterns_have_probability_one():
    binary = ["".join(x) for x in itertools.product("01", repeat=5)]
    sites = pj.Likelihood(aligned([*binary, "01234"]), TREE).sites(MKV, TREE.lengths)
    assert sites[0] == sites[31] == 0
    assert_allclose(np.exp(sites[1:31]).sum(), 1, rtol=1e-12)


@pytest.mark.slow
def test_what_follows_a_fit_keeps_to_each_characters_states():
    likelihood = pj.Likelihood(CHARACTERS, TREE)
    probabilities = pj.ancestral_states(likelihood, MKV, TREE.lengths).probabilities
    assert (probabilities[0] > 0).sum(axis=1).tolist() == [3, 3, 2, 2, 2, 5]
    slopes = jax.grad(lambda lengths: likelihood(MKV, lengths))(TREE.lengths)
    assert_allclose(pj.branch_derivatives(likelihood, MKV, TREE.lengths)[0], slopes, rtol=1e-8)
    assert pj.substitution_counts(likelihood, MKV, TREE.lengths).sum() >= 10  # the parsimony score

    phylo = pj.bayes.Phylo(likelihood, MKV, TREE.lengths * 20)
    drawn = phylo.sample(jax.random.key(0))
    assert {row[k] for row in drawn.to_dict().values() for k in (2, 3, 4)} == {"0", "1"}
    traced = jax.jit(phylo.log_prob)
    assert_allclose(traced(CHARACTERS), likelihood(MKV, TREE.lengths * 20))
    assert np.isfinite(traced(drawn))


@pytest.mark.slow
def test_a_search_under_the_default_scores_its_tree_as_the_likelihood_does(tmp_path):
    result = pj.search(CHARACTERS, effort=0)
    result.save(tmp_path / "fit.json")
    loaded = pj.FitResult.load(tmp_path / "fit.json")
    assert name_of(loaded.model) == "MKv+G4"
    assert_allclose(pj.log_likelihood(CHARACTERS, loaded.tree, loaded.model), result.log_likelihood)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("commands", "expected"),
    [("", -3049.3554), ("ctype ordered: 1-100; exclude 5-9 120;", -2981.7592)],
)
@pytest.mark.filterwarnings("ignore:As the NEXUS file asks")
def test_morphology_has_mrbayess_likelihood(large_data, commands, expected):
    """With `lset rates=gamma coding=all` in MrBayes 3.2.7a."""
    text = (large_data / "data/cynmix/cynmix.nex").read_text() + f"begin mrbayes; {commands} end;"
    alignment = pj.read_alignment(io.StringIO(text)).split({"form": range(166)})["form"]
    tree = pj.read_tree(large_data / "data/cynmix/tree.nwk")
    assert abs(pj.log_likelihood(alignment, tree, "MkByCharacter+G4{0.7}") - expected) < 1e-3


@pytest.mark.slow
def test_parts_that_name_no_rates_reach_iq_trees_optimum(large_data):
    alignment = pj.read_alignment(large_data / "data/hsp90/alignment.fasta")
    parts = pj.read_partitions(io.StringIO("LG, p1 = 1-270\nWAG, p2 = 271-547"), 547)
    tree = pj.read_tree(large_data / "data/hsp90/tree.nwk")
    assert abs(pj.fit(alignment, tree, "LG+G4", partitions=parts).log_likelihood + 12530.0) < 0.1


@pytest.mark.filterwarnings("ignore:The model takes only variable sites")
def test_snps_are_corrected_though_masking_has_left_some_constant():
    with pytest.warns(pj.InputWarning, match="so the model has"):
        assert "+ASC_VAR" in names(None, aligned([*SNP_COLUMNS, *["AANAA"] * 5]))
    assert "ASC" not in names(None, aligned([*["AANAA"] * 20, *SNP_COLUMNS]))


def test_dna_with_a_kind_of_frequencies_keeps_the_default_rates(primates):
    file = "DNA, a = 1-300\nDNAF, b = 301-600\nDNAX, c = 601-."
    assert names(None, primates[0], file) == ["GTR+F+G4", "GTR+F+G4", "GTR+FO+G4"]


def test_raxml_ngs_scalers_are_the_rates_of_the_parts(primates):
    alignment, tree = primates
    file = io.StringIO("JC+BU{0.5}, a = 1-300\nJC+BU{3.0}, b = 301-.")
    partitions = pj.read_partitions(file, alignment.n_sites)
    expected = sum(
        pj.log_likelihood(piece, tree.with_lengths(tree.lengths * factor), "JC")
        for piece, factor in zip(alignment.split(partitions).values(), (0.5, 3), strict=True)
    )
    result = pj.fit(alignment, tree, partitions=partitions, fix_lengths=True)
    assert result.log_likelihood == pytest.approx(float(expected), rel=1e-12)
