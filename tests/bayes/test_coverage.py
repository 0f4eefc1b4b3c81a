"""From an estimated tree to `date`, the 95% intervals hold the truth of simulated outbreaks."""

import shutil
import subprocess

import jax
import numpy as np
import pytest
from scipy import special

import phylojax as pj

from support.outbreaks import collapsed, genealogy

SIZE, RATE = 1.0, 0.002
pytestmark = [pytest.mark.verify, pytest.mark.filterwarnings("ignore")]


def by_search(alignment, _):
    return pj.search(alignment, "JC", effort=0).tree


def by_iqtree(alignment, folder):
    if not shutil.which("iqtree2"):
        pytest.skip("it needs IQ-TREE")
    pj.write_alignment(alignment, folder / "a.fasta", overwrite=True)
    command = ["iqtree2", "-s", "a.fasta", "-m", "JC", "-fast", "-seed", "1", "-redo", "-quiet"]
    subprocess.run(command, cwd=folder, check=True)
    return pj.read_tree(folder / "a.fasta.treefile")


def with_polytomies(alignment, _):
    return collapsed(by_search(alignment, _))


@pytest.mark.parametrize(
    ("estimate", "first_seed"), [(by_search, 0), (by_iqtree, 8), (with_polytomies, 16)]
)
def test_intervals_cover_the_size_the_rate_and_the_root(estimate, first_seed, tmp_path):
    """80 tips over a year differ by so few changes that most branches have length 0."""
    covered, errors = [], []
    for seed in range(first_seed, first_seed + 8):
        rng = np.random.default_rng(seed)
        ages = rng.uniform(0, 1, 80)
        truth, heights = genealogy(rng, ages, SIZE)
        data = pj.simulate(truth, "JC", 2000, seed=seed, lengths=RATE * truth.lengths).alignment
        dates = dict(zip(truth.names, 2020 - ages, strict=True))
        tree = estimate(data, tmp_path)
        found = pj.bayes.date(data, tree, dates, "JC", chains=1, draws=700, warmup=150).posterior
        wanted = {"population_size": SIZE, "clock_rate": RATE, "root_date": 2020 - heights[-1]}
        covered.append([found[name].low < x < found[name].high for name, x in wanted.items()])
        # The truth's rank among the draws has a standard normal score, however skewed they are.
        ranks = [(found.draws[name] > x).sum() for name, x in wanted.items()]
        errors.append(special.ndtri((np.array(ranks) + 0.5) / (found.n_draws + 1)))
        print(seed, covered[-1], np.round(errors[-1], 2), round(found.min_ess), flush=True)
        jax.clear_caches()
    # Right intervals fail either check, for any one quantity, less than once in 150 tries.
    assert (np.sum(covered, axis=0) >= 6).all()
    assert (abs(np.mean(errors, axis=0)) < 3 / np.sqrt(8)).all()
