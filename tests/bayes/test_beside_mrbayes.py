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
def test_the_split_frequencies_of_ds1(large_data):
    alignment = pj.read_alignment(large_data / "data/ds1/alignment.fasta")
    assert largest_difference("ds1", alignment) < 0.03


@pytest.mark.verify
def test_the_marginal_likelihood_of_ds1_is_the_published_one(large_data):
    alignment = pj.read_alignment(large_data / "data/ds1/alignment.fasta")
    found = bayes.sample(alignment, "JC", priors={"lengths": "Exponential(10)"}, stones=48)
    assert found.marginal_likelihood.log == pytest.approx(-7108.42, abs=1)  # Zhang and Matsen 2019
