"""The scores of rearrangements, beside likelihoods and fits of the trees that they make."""

import numpy as np
import pytest

import phylojax as pj
from phylojax._data.partitioned_data import as_parts
from phylojax._fit import bionj
from phylojax._fit.parsimony import StepwiseAddition
from phylojax._search import iterated_search, moves
from phylojax._search.hill_climbing import HillClimber
from phylojax._search.problem import search_problem

from support.problems import random_problem, random_tree


def climber_on(primates, spelling, engine):
    alignment, tree = primates
    tree = pj.Tree(tree.names, random_tree(np.random.default_rng(0), 12).parents)
    problem = search_problem(as_parts(alignment, None), tree, spelling, engine=engine)
    return HillClimber(problem, iterated_search.begin(problem, tree).best)


@pytest.mark.parametrize("spelling", ["HKY+I+G4", "UNREST"])
@pytest.mark.quick("native")
def test_each_move_scores_as_the_tree_that_it_makes(primates, spelling, engine):
    climber, rng = climber_on(primates, spelling, engine), np.random.default_rng(0)
    cache, unrooted, model = climber.cache, climber.cache.unrooted, climber.fitted.model
    assert climber.fitted.tree.rooted == (spelling == "UNREST")
    likelihood, checked = pj.Likelihood(*primates, engine="native"), 0
    for _ in range(40):
        tried = [moves.interchange(cache, (int(rng.integers(unrooted.leaves, unrooted.edges)), 1))]
        if unrooted.sources[(subtree := int(rng.integers(2 * unrooted.edges))) ^ 1]:
            tried += filter(None, [moves.best_regraft(cache, subtree, now=-np.inf)])
        checked += len(tried)
        moves.apply(cache, tried[-1])
        assert unrooted.splits == unrooted.copy().name_splits(False).splits
        tree = climber.position.tree(primates[1].names)
        expected = float(likelihood.with_tree(tree)(model, tree.lengths))
        assert tried[-1].log_likelihood == pytest.approx(expected, abs=1e-7)
        assert moves.score(cache, int(rng.integers(unrooted.edges))) == pytest.approx(
            expected, abs=1e-7
        )
    assert checked > 60


@pytest.mark.parametrize("length", [0, 1e-5, 3])
def test_newton_steps_reach_the_lengths_of_a_fit_from_far_off(primates, length, engine):
    climber = climber_on(primates, "HKY{4}+F+I{0.1}+G4{0.8}", engine)
    for edge in 0, 5, 14, 19:
        best = climber.position
        climber.cache.set_lengths([edge], max(length, 1e-8))
        assert moves.smooth(climber.cache, [edge]) == pytest.approx(best.log_likelihood, abs=0.02)
        climber.go_to(best)


def test_bionj_recovers_a_tree_from_its_distances():
    tree = random_tree(np.random.default_rng(0), 25).unroot()
    matrix = tree.to_dendropy().phylogenetic_distance_matrix()
    taxa = [matrix.taxon_namespace.get_taxon(name) for name in tree.names]
    unrooted, lengths = bionj.bionj(np.array([[matrix(a, b) for a in taxa] for b in taxa]))
    parents, edges = unrooted.hung(0, is_root=False)
    assert pj.robinson_foulds(pj.Tree(tree.names, parents), tree) == 0
    np.testing.assert_allclose(np.sort(lengths[edges]), np.sort(tree.lengths))


def test_parsimony_finds_the_tree_of_perfect_characters_in_any_order():
    tree = random_problem(0, tips=20).tree
    rows = {x: "".join("AC"[x in tree.clade(k)] for k in range(20, 38)) for x in tree.names}
    parsimony = StepwiseAddition(
        search_problem(as_parts(pj.Alignment(rows, "dna"), None), tree, "JC+ASC").columns
    )
    for seed in range(5):
        unrooted, _ = parsimony.tree(np.random.default_rng(seed))
        assert pj.robinson_foulds(pj.Tree(tree.names, unrooted.hung(0, False)[0]), tree) == 0
