"""Each family of models gives the numbers of IQ-TREE or codeml, and has exact gradients."""

import io
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import phylojax as pj
from phylojax._models.strings.naming import name_of

from support import plain
from support.problems import assert_gradient_is_right, random_alignment, random_tree, tips_of

# IQ-TREE 2.0.7 on the primates, with -blfix. It has the last as -fconst 100,200,50,0.
IQ_TREE = {
    "TNe{6,9}": -6351.2223,
    "K81{5,0.6}": -6374.0620,
    "K81u{5,0.6}": -6183.2109,
    "TPM2{2,7}": -6375.5195,
    "TPM2u{2,7}": -6209.3780,
    "TPM3{2,7}": -6383.3313,
    "TPM3u{2,7}": -6199.7233,
    "TIMe{5,0.6,8}": -6341.3058,
    "TIM{5,0.6,8}": -6167.3268,
    "TIM2e{2,5,8}": -6339.9955,
    "TIM2{2,5,8}": -6195.8917,
    "TIM3e{2,5,8}": -6349.0323,
    "TIM3{2,5,8}": -6185.8900,
    "TVMe{2,7,1.5,0.4}": -6351.8359,
    "TVM{2,7,1.5,0.4}": -6184.0301,
    "SYM{2,7,1.5,0.4,9}": -6320.8868,
    "011020{3,8}+F": -6264.4782,
    "MIX{JC:1:0.4,K80{8}:1:0.6}": -6401.2183,
    "HKY{8}+F+G4{0.5}+ASC_STAM{100/200/50/0}": -6495.5608,
}
# Likewise on hsp90.
PROTEINS = {"Dayhoff": -13321.9983, "DCMut": -13323.8846, "JTTDCMut": -13224.0100}
PROTEINS |= {"mtREV": -14005.9728, "cpREV": -13443.5052, "mtMAM": -14729.2248}
PROTEINS |= {"mtART": -14249.1428, "mtZOA": -13851.9503, "Poisson": -14959.9401}
PROTEINS |= {"LG+FQ": -13325.2576}
WAG = Path(pj.__file__).with_name("_models") / "matrices" / "WAG.dat"


@pytest.mark.parametrize("text", IQ_TREE)
def test_named_models_of_dna_are_iq_trees(primates, text):
    assert abs(pj.log_likelihood(*primates, text) - IQ_TREE[text]) < 1e-3


def test_named_models_of_proteins_and_ordered_characters_are_iq_trees(large_data):
    def data(name, file):
        folder = large_data / "data" / name
        return pj.read_alignment(folder / file), pj.read_tree(folder / "tree.nwk")

    found = [pj.log_likelihood(*data("hsp90", "alignment.fasta"), text) for text in PROTEINS]
    assert_allclose(found, list(PROTEINS.values()), rtol=0, atol=1e-3)
    assert abs(pj.log_likelihood(*data("cynmix", "morphology.fasta"), "ORDERED") + 4016.2487) < 1e-3


@pytest.mark.parametrize(
    ("other", "ours"),
    [
        ("TIM1uf+FC+G4m{0.5}+IU{0.1}", "TIM+F+I{0.1}+G4{0.5}"),
        ("TN93ef{2/3}", "TNe{2,3}"),
        ("GTR+FE+R2{0.5/1.5}{0.4/0.6}", "SYM+R2{0.4,0.5,0.6,1.5}"),
        ("JC+ASC_LEWIS+GA", "JC+G4a+ASC"),
        ("GTRGAMMAI", "GTR+F+I+G4"),
        ("ASC_DNAF", "GTR+ASC"),
        ("DNAX", "GTR+FO"),
    ],
)
def test_raxmls_spellings_mean_the_same(primates, other, ours):
    assert repr(pj.parse_model(other, primates[0])) == repr(pj.parse_model(ours, primates[0]))


@pytest.mark.parametrize(
    "text", ["GY94+F1X4", "GY94+F3X4+G4a", "GY94+F", "MG94+F3X4", "M8+F3X4", "BranchSite+F1X4"]
)
def test_a_codon_model_is_named_as_it_is_spelled(lysozyme, text):
    assert name_of(pj.parse_model(text, lysozyme[0])) == text


def test_a_users_paml_file_is_read_with_its_notes_and_a_bad_one_is_explained(tmp_path):
    path = tmp_path / "own.dat"
    path.write_text(f"{WAG.read_text()}\n\nA R N D\n1 2 3 are notes", encoding="utf-16")
    own = pj.parse_model(f"{path}+G4").substitution
    assert np.array_equal(own.rate_matrix(), pj.Empirical("wag").rate_matrix())
    assert pj.unconstrain(own)[0] == {}
    assert list(pj.unconstrain(pj.parse_model("WAG+FO"))[0]) == ["frequencies"]
    for text, message in [("1 2 3", "3 numbers"), ("1 " * 400, "sum to 20")]:
        path.write_text(text)
        with pytest.raises(pj.InputError, match=message):
            pj.Empirical(path)


def test_the_genetic_code_decides_what_is_synonymous():
    def rate(code, start, end):
        states = pj.Alignment({"a": "AAA"}, genetic_code=code).alphabet.states
        matrix = pj.GY94(3.0, 0.1, np.ones(len(states)), genetic_code=code).rate_matrix()
        return matrix[states.index(start), states.index(end)]

    found = [
        rate(1, "ATA", "ATG"),
        rate(2, "ATA", "ATG"),
        rate(1, "ATA", "ATC"),
        rate(1, "AAA", "ACC"),
    ]
    assert_allclose(found, [0.3, 3, 1, 0])


@pytest.mark.parametrize(
    ("p", "q"), [(0.005, 0.01), (0.15, 0.12), (2, 5), (0.01, 99), (900, 700), (99, 0.05)]
)
def test_the_classes_of_m7_are_the_medians_of_a_beta_to_second_derivatives(p, q):
    def expected(x):
        return special.betaincinv(*np.exp(x), (np.arange(10) + 0.5) / 10)

    x, along = np.log([p, q]), np.array([0.7, -0.4])
    (value, first), (_, second) = _beta_derivatives(x, along)
    assert_allclose(value, expected(x), rtol=1e-8, atol=1e-300)
    assert_allclose(first, plain.slope(expected, x, along, 1e-4), rtol=1e-5, atol=1e-9)
    bend = plain.slope(lambda at: plain.slope(expected, at, along), x, along)
    assert_allclose(second, bend, rtol=1e-3, atol=1e-6)


@jax.jit
def _beta_derivatives(x, along):
    def first(x):
        return jax.jvp(lambda x: pj.M7(pj.GY94(), *jax.numpy.exp(x)).class_omegas, (x,), (along,))

    return jax.jvp(first, (x,), (along,))


def test_unrest_starts_at_its_root_frequencies_and_is_scaled_at_the_stationary_ones(engine):
    rng = np.random.default_rng(0)
    tree, rates = random_tree(rng, 5), rng.gamma(2, 1, (3, 3))
    alignment = random_alignment(rng, tree.names, 30, 3)
    stationary = plain.linalg.null_space(plain.generator(rates).T)[:, 0]
    stationary, flat = stationary / stationary.sum(), rates[~np.eye(3, dtype=bool)]
    for given, root in [(None, stationary), ([1, 0, 3], np.array([0.25, 0, 0.75]))]:
        expected = plain.mixture(
            tips_of(alignment, tree), tree, [(plain.scaled(rates, stationary), root)]
        )
        found = pj.log_likelihood(alignment, tree, pj.UNREST(flat, given), engine=engine)
        assert_allclose(found, expected.sum(), rtol=1e-10)


def test_an_irreversible_model_on_an_unrooted_tree_warns(primates):
    with pytest.warns(pj.InputWarning, match="root matters"):
        pj.log_likelihood(*primates, pj.UNREST(np.arange(1.0, 13)))


CODONS = pj.GY94(3.0, 0.3, np.linspace(0, 1, 61))
DIFFERENTIATED = {
    "tied": (4, pj.Model(pj.TiedGTR("010232", [2, 5, 8, 1]), pj.FreeRates([1, 2, 3]), 0.2)),
    "unrest": (4, pj.UNREST(np.arange(1.0, 13))),
    "protein": (20, pj.Empirical("LG")),
    "mg94": (61, pj.MG94(3.0, 0.3, [[1, 2, 3, 4]] * 3, np.linspace(1, 2, 61))),
    "m8": (61, pj.M8(CODONS, categories=3)),
    "branch-site": (61, pj.BranchSite(pj.MG94(nucleotide_frequencies=[1, 2, 3, 4]))),
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
@pytest.mark.quick("native-(?!m8|branch-site)")
def test_gradients_are_exact_under_jit_and_vmap(engine, name):
    rng, (states, model) = np.random.default_rng(1), DIFFERENTIATED[name]
    tree = random_tree(rng, 4).mark("t1")
    likelihood = pj.Likelihood(pj.simulate(tree, model, 25, seed=0).alignment, tree, engine=engine)
    assert len(likelihood._prepared.alphabets[0].states) == states
    assert_gradient_is_right(likelihood, model, tree.lengths)


def test_a_users_own_rates_may_have_any_scale(primates):
    class TwoSpeeds(pj.AbstractRates):
        fast: jax.Array = pj.parameter("positive", default=5.0)
        category_weights = property(lambda self: jax.numpy.array([3.0, 1.0]))
        category_rates = property(lambda self: jax.numpy.array([1, self.fast]))

    own = pj.log_likelihood(*primates, pj.Model(pj.JC(), TwoSpeeds()))
    assert_allclose(own, pj.log_likelihood(*primates, "JC+R2{0.75,0.5,0.25,2.5}"), rtol=1e-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pj.parse_model("WAGG+G4"), "Did you mean 'WAG'"),
        (lambda: pj.parse_model("MFP"), "'auto'"),
        (lambda: pj.parse_model("Q.fish"), "no model Q.fish"),
        (lambda: pj.parse_model("M8b"), "Did you mean.*'M8'"),
        (lambda: pj.parse_model("TVM{1,2}+FQ"), "takes 4 values"),
        (lambda: pj.parse_model("LG+F3X4"), "codon models"),
        (lambda: pj.parse_model("JC+G4+R3"), "Keep one"),
        (lambda: pj.parse_model("JC+I+ASC"), r"Drop \+I or \+ASC"),
        (lambda: pj.parse_model("MIX{JC+G4,K80}"), "after a mixture"),
        (lambda: pj.parse_model("M0", pj.Alignment({"a": "ACG"})), "alphabet 'codon'"),
        (lambda: pj.Empirical("LGG"), "Did you mean 'LG'"),
        (lambda: pj.GY94(frequencies=np.ones(61), genetic_code=2), "60 sense codons"),
        (lambda: pj.M2a(pj.HKY()), "GY94"),
        (lambda: pj.M2a(pj.GY94(), omega2=0.5), "at least 1"),
        (lambda: pj.UNREST(np.ones((4, 4))), r"n\(n-1\) rates"),
        (lambda: pj.FreeRates([1, 1], [1, 2, 3]), "as many rates"),
        (lambda: pj.Model(pj.JC(), ascertainment=-3), "number of constant sites"),
        (lambda: pj.Mk(1), "from 2"),
    ],
)
def test_bad_models_are_explained(make, message):
    with pytest.raises(pj.InputError, match=message):
        make()


def test_a_model_of_another_genetic_code_is_refused_though_it_has_as_many_states():
    alignment = pj.read_alignment(io.StringIO(">a\nCTG\n>b\nCTA"), genetic_code=12)
    with pytest.raises(pj.InputError, match="genetic code 1, but the alignment has code 12"):
        pj.log_likelihood(alignment, pj.parse_newick("(a:1,b:1);"), pj.M1a(pj.GY94()))
