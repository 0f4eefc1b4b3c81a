import json
from pathlib import Path

import pytest

import phylojax as pj
from phylojax import bayes

KNOWN = json.loads((Path(__file__).parents[1] / "support/data/mrbayes.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


def largest_difference(name, alignment, **options):
    known = KNOWN[name]
    found = bayes.sample(alignment, known["model"], priors=known["priors"], **options)
    ours, theirs = found.split_frequencies, {frozenset(x): p for x, p in known["splits"]}
    return max(abs(ours.get(x, 0) - theirs.get(x, 0)) for x in ours | theirs)


@pytest.mark.slow
def test_the_split_frequencies_of_primates(primates):
    assert largest_difference("primates", primates[0], draws=300, coupled=1) < 0.03


@pytest.mark.verify
@pytest.mark.parametrize("method", ["mcmc", "vi"])
def test_the_split_frequencies_of_ds1_are_those_of_the_published_long_runs(large_data, method):
    alignment = pj.read_alignment(large_data / "data/ds/DS1.fasta")
    found = bayes.sample(alignment, "JC", priors=KNOWN["ds1"]["priors"], method=method)
    lines = (large_data / "data/ds/DS1.splits.tsv").read_text().splitlines()[1:]
    theirs = {frozenset(x.split(",")): float(p) for p, _, x in map(str.split, lines)}
    ours = found.split_frequencies
    assert max(abs(ours.get(x, 0) - theirs.get(x, 0)) for x in ours | theirs) < 0.03
    if method == "vi":
        assert found.marginal_likelihood.log == pytest.approx(-7108.41, abs=0.5)  # Zhang 2023


@pytest.mark.verify
def test_the_marginal_likelihood_of_ds1_is_the_published_one(large_data):
    alignment = pj.read_alignment(large_data / "data/ds1/alignment.fasta")
    found = bayes.sample(alignment, "JC", priors={"lengths": "Exponential(10)"}, stones=48)
    assert found.marginal_likelihood.log == pytest.approx(-7108.42, abs=1)  # Zhang and Matsen 2019


@pytest.mark.verify
def test_both_marginal_likelihoods_of_primates_are_that_of_mrbayes(primates):
    given = {"alignment": primates[0], "model": "GTR+FO+G4", "priors": KNOWN["primates"]["priors"]}
    weighted = bayes.sample(**given, method="vi").marginal_likelihood
    stepped = bayes.sample(**given, stones=32, chains=1, draws=600).marginal_likelihood
    print(weighted, stepped)
    assert weighted.log == pytest.approx(-5798.94, abs=1)
    assert weighted.log == pytest.approx(stepped.log, abs=3 * stepped.standard_error)
