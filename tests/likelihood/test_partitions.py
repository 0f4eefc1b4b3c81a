import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support.problems import assert_gradient_is_right, random_alignment, random_tree

RNG = np.random.default_rng(0)
TREE = random_tree(RNG, 6, polytomies=True)
DNA = random_alignment(RNG, TREE.names, 60)
PARTS = pj.codon_positions(60)
SNPS = pj.Alignment(
    dict(zip(TREE.names, ["0110", "1100", "0011", "1?01", "0000", "1111"], strict=True))
)
DATA = {
    "gene": random_alignment(RNG, TREE.names, 30),
    "protein": random_alignment(RNG, TREE.names[1:], 9, 20),
    "snps": SNPS,
    "spacer": random_alignment(RNG, TREE.names[:4], 12),
    "other": random_alignment(RNG, TREE.names, 7),
}
MODELS = {  # in another order than the data
    "other": pj.Model(pj.HKY(2.0), pj.Gamma(2.0)),
    "snps": pj.Model(pj.Mk(2), ascertainment="lewis"),
    "spacer": pj.Model(pj.Mixture([pj.JC(), pj.K80(3.0)]), invariant=0.3),
    "gene": pj.Model(pj.HKY(5.0, [1, 2, 3, 4]), pj.Gamma(0.4)),
    "protein": pj.Model(pj.Empirical("WAG"), pj.FreeRates([1, 2])),
}
RATES = {"gene": 1.0, "protein": 0.3, "snps": 2.0, "spacer": 4.0, "other": 0.5}


def alone(name, model, lengths):
    rows = DATA[name].to_dict()
    filled = {taxon: rows.get(taxon, "?" * DATA[name].n_sites) for taxon in TREE.names}
    return pj.Likelihood(pj.Alignment(filled, DATA[name].alphabet), TREE).sites(model, lengths)


@pytest.mark.long("jax")
@pytest.mark.slow
def test_parts_of_mixed_kinds_add_up_at_rates_whose_mean_is_one(engine):
    mean = np.average(list(RATES.values()), weights=[x.n_sites for x in DATA.values()])
    expected = np.hstack([alone(x, MODELS[x], TREE.lengths * RATES[x] / mean) for x in DATA])
    likelihood, model = pj.Likelihood(DATA, TREE, engine=engine), pj.Partitioned(MODELS, RATES)
    assert_allclose(likelihood.sites(model, TREE.lengths), expected, rtol=1e-10, atol=1e-12)
    assert_gradient_is_right(likelihood, model, TREE.lengths)


def test_separate_lengths_and_shared_parameters(engine):
    lengths = {name: TREE.lengths * RNG.uniform(0.5, 2, len(TREE.lengths)) for name in DATA}
    model = pj.Partitioned(MODELS, shared=["kappa", "shape"])
    assert (model["gene"].substitution.kappa, model["gene"].rates.shape) == (2, 2)
    assert model["spacer"].substitution.models[1].kappa == 2
    expected = sum(alone(name, model[name], lengths[name]).sum() for name in DATA)
    assert_allclose(pj.Likelihood(DATA, TREE, engine=engine)(model, lengths), expected, rtol=1e-10)


def test_parts_of_one_state_count_are_one_call_and_like_parts_add_no_code(on_a_cpu):
    def program(data, models):
        function = jax.grad(lambda model, likelihood: likelihood(model, TREE.lengths))
        return jax.jit(function).lower(models, pj.Likelihood(data, TREE, engine="native")).as_text()

    dna = {name: DATA[name] for name in ("gene", "spacer", "other")}
    text = program(dna, pj.Partitioned({name: MODELS[name] for name in dna}))
    assert text.count("custom_call @phylojax_prune") == 1
    lines = []
    for count in (3, 60):
        pieces = DNA.split({str(k): range(k, 60, count) for k in range(count)})
        models = pj.Partitioned(dict.fromkeys(pieces, MODELS["gene"]), np.ones(count))
        lines.append(program(pieces, models).count("\n"))
    assert lines[0] == lines[1]


def test_sites_come_in_the_alignments_order_and_those_in_no_part_are_zero():
    whole = pj.Likelihood(DNA, TREE).sites(pj.K80(), TREE.lengths)
    parts = {"late": range(40, 60), "early": [0, 2, 4]}
    with pytest.warns(pj.InputWarning, match="in no part"):
        found = pj.Likelihood(DNA, TREE, partitions=parts).sites(pj.K80(), TREE.lengths)
    assert_allclose(found, whole * np.isin(np.arange(60), [0, 2, 4, *range(40, 60)]), rtol=1e-12)


def test_a_gradient_is_a_partitioned_model_and_a_tie_sums_it():
    likelihood, models = pj.Likelihood(DNA, TREE, partitions=PARTS), dict.fromkeys(PARTS, pj.HKY())
    apart = jax.grad(likelihood)(pj.Partitioned(models), TREE.lengths)
    tied = jax.grad(likelihood)(pj.Partitioned(models, shared=["kappa"]), TREE.lengths)
    total = sum(apart[name].substitution.kappa for name in PARTS)
    assert_allclose(tied["pos2"].substitution.kappa, total, rtol=1e-10)


def test_a_partitioned_model_can_be_built_inside_jit_and_moved_to_another_tree():
    likelihood, other = pj.Likelihood(DNA, TREE, partitions=PARTS), random_tree(RNG, 6)

    def score(x, tree):
        models = {name: pj.K80(x[k]) for k, name in enumerate(PARTS)}
        return likelihood.with_tree(tree)(
            pj.Partitioned(models, dict(zip(PARTS, x, strict=True))), tree.lengths
        )

    x = np.array([1.0, 2, 3])
    assert_allclose(jax.jit(score)(x, other), score(x, other), rtol=1e-12)
    assert np.isnan(jax.jit(score)(-x, other))


def test_one_parts_parameter_is_fixed_alone():
    model = pj.Partitioned(dict.fromkeys(PARTS, pj.K80()), [1, 2, 3])

    def count(model):
        return sum(x.size for x in pj.unconstrain(model)[0].values())

    marked = [pj.fix(model, *names) for names in (["pos2.kappa"], ["kappa"], ["rates", "pos1"])]
    assert [count(x) for x in [model, *marked]] == [5, 4, 2, 2]
    assert count(marked[0]["pos2"]) == 0


def test_a_name_reaches_every_parameter_of_that_name_in_every_part():
    models = {"a": pj.HKY(), "b": pj.Mixture([pj.HKY(), pj.K80()]), "c": pj.K80()}

    def kappas(model):
        return [key for key in pj.unconstrain(model)[0] if "kappa" in key]

    assert kappas(pj.fix(pj.Partitioned(models), "kappa")) == []
    tied = pj.Partitioned({k: pj.fix(x, "kappa") for k, x in models.items()}, shared=["kappa"])
    assert kappas(pj.fix(pj.free(tied, "kappa"), "a.frequencies")) == ["kappa"]
    assert kappas(pj.free(tied, "kappa")["c"]) == ["kappa"]
    with pytest.raises(pj.InputError, match="without a part"):
        pj.free(tied, "a.kappa")
    with pytest.raises(pj.InputError, match="two meanings"):
        pj.Partitioned({"a": pj.GY94(), "b": pj.M8(pj.GY94())}, shared=["omega"])


def test_stops_in_codon_parts_give_one_warning_with_their_place_in_the_alignment():
    parts = {
        "x": pj.Part(range(3, 9), alphabet="codon"),
        "y": pj.Part(range(9, 12), alphabet="codon"),
    }
    with pytest.warns(pj.InputWarning, match="are 2, the first in 'a' in 'x' at site 7") as caught:
        pj.Alignment({"a": "CCCAAATAATGA"}).split(parts)
    assert len(caught) == 1


def test_parts_of_a_codon_alignment_count_nucleotides():
    codons = random_alignment(RNG, TREE.names, 10, 61)
    pieces = codons.split({"a": range(12), "b": range(12, 30)})
    assert [piece.n_sites for piece in pieces.values()] == [4, 6]
    with pytest.raises(pj.InputError, match="'pos1': It splits a codon"):
        codons.split(pj.codon_positions(30))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: pj.Likelihood(DNA, TREE, partitions={"a": range(9), "b": range(8, 20)}),
            "'a' and 'b' overlap.*site 9",
        ),
        (
            lambda: pj.Likelihood(DNA, TREE, partitions={"a": range(61)}),
            "site 61, but the alignment has 60",
        ),
        (lambda: pj.Likelihood(DNA, TREE, partitions="genes.nex"), "read_partitions"),
        (lambda: pj.codon_positions(2), "less than a codon"),
        (lambda: pj.codon_positions({"cox": range(2)}), "'cox' is 2"),
        (lambda: pj.Likelihood({"a": DATA["spacer"], "b": DATA["spacer"]}, TREE), "'t4'"),
        (
            lambda: pj.Likelihood(DNA, TREE)(pj.Partitioned(MODELS), TREE.lengths),
            "needs data with partitions",
        ),
        (
            lambda: pj.log_likelihood(DNA, TREE, pj.Partitioned(MODELS), partitions=PARTS),
            "lack 'pos1'",
        ),
        (lambda: pj.log_likelihood(DATA, TREE, pj.JC()), "the part 'protein' is protein"),
        (lambda: pj.Partitioned(MODELS, {"gene": 1}), "lack 'other'"),
        (lambda: pj.Partitioned(MODELS, shared=["kapa"]), "Did you mean 'kappa'"),
        (lambda: pj.Partitioned(MODELS, shared=["frequencies"]), "shapes differ"),
        (
            lambda: pj.fit(DNA, TREE, "HKY+F", partitions=PARTS, shared=["frequencies"]),
            "different values",
        ),
        (
            lambda: pj.fit(DNA, TREE, "JC", partitions=PARTS, branch_lengths="seperate"),
            "'separate'",
        ),
        (lambda: pj.fit(DNA, TREE, "JC", shared=["kappa"]), "need partitions"),
    ],
)
def test_bad_partitions_are_explained(make, message):
    with pytest.raises(pj.InputError, match=message):
        make()
