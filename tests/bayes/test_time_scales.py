"""`date` reads time as the user means it: in any unit, in either direction, with living tips."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpyro.distributions import LogNormal

import phylojax as pj
from phylojax import bayes
from phylojax._cli.main import main

from support.outbreaks import outbreak

INPUTS = Path(__file__).parent / "inputs"
QUICK = {"model": "K80", "method": "svi", "sample_topology": False}
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("scale_from", ["a fossil", "the rate"])
def test_the_default_priors_follow_the_unit_of_time(primates, scale_from):
    def root_age(unit):
        apes = bayes.Calibration(["Homo_sapiens", "Pan"], age=LogNormal(np.log(7 * unit), 0.5))
        options = {"calibrations": [apes]}
        if scale_from == "the rate":
            options = {"priors": {"clock_rate": 0.007 / unit}, "tree_prior": "yule"}
        return bayes.date(*primates, **options, **QUICK).posterior["root_height"].mean / unit

    assert root_age(1e6) == pytest.approx(root_age(1), rel=0.01)


def test_a_column_of_ages_runs_backwards(capsys):
    files = (str(INPUTS / f"ancient{x}") for x in (".fa", ".nwk", "_ages.tsv"))
    command = "date {} --tree {} --dates {} --model JC --json --draws 300 --chains 1 -q"
    assert main([x.format(next(files)) if "{" in x else x for x in command.split()]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["clock_rate"]["low"] < 1e-6 < found["clock_rate"]["high"]
    assert found["root_date"]["mean"] == pytest.approx(-59_000, rel=0.1)


@pytest.mark.parametrize("is_rooted", [True, False])
def test_ages_that_pass_for_dates_are_refused(is_rooted):
    tree = pj.read_tree(INPUTS / "ancient.nwk")
    ages = {name: -date for name, date in pj.read_dates(INPUTS / "ancient_ages.tsv").items()}
    data = pj.read_alignment(INPUTS / "ancient.fa")
    with pytest.raises(pj.InputError, match="run backwards"):
        bayes.date(data, tree if is_rooted else tree.unroot(), ages, "JC")


def test_living_species_beside_fossils_are_sampled_at_the_present():
    """Each draw's prior is that of BirthDeath, which its own tests check, with a present share."""
    dates = {f"t{k}": min(0, 9 - 2.0 * k) for k in range(10)}
    tree = bayes.simulate_coalescent(dates, 5.0, seed=0).tree
    data = pj.simulate(tree, "JC", 3000, seed=0, lengths=0.004 * tree.lengths).alignment
    priors = {"clock_rate": 0.004, "reproduction_number": 2, "removal_rate": 0.2}
    options = {"tree_prior": "birth-death", "priors": priors | {"sampling_proportion": 0.3}}
    found = bayes.date(data, tree, dates, **options, **QUICK | {"model": "JC"}).posterior
    share, heights = (found.draws[name][0, 0] for name in ("present_sampling", "heights"))
    prior = bayes.BirthDeath(bayes.TimeTree(tree, dates), 2, 0.2, 0.3, present_sampling=share)
    assert found.statistics["log_prior"][0, 0] == pytest.approx(float(prior.log_prob(heights)))


def test_a_row_of_dates_may_name_a_common_ancestor():
    data = outbreak()
    dates = data.dates | {"mrca(t0,t3)": (2010.0, 2010.5)}
    found = bayes.date(data.alignment, data.tree, dates, **QUICK).posterior["date(t0,t3)"]
    assert 2010 < found.low < found.high < 2010.5
