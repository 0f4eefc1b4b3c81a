import numpy as np
import pytest

import phylojax as pj
from phylojax._data.partitioned_data import as_parts
from phylojax._search.iterated_search import random_start
from phylojax._search.problem import search_problem
from tests.support import topologies

# The data contradict these. The first lacks taxa, and both have polytomies.
ON_SEVEN = "((Homo_sapiens,Pongo,Lemur_catta),(Pan,Hylobates),Gorilla);"
ON_TWELVE = "((Homo_sapiens,M_mulatta,(Pongo,Lemur_catta)),Pan,Hylobates,(Gorilla,M_sylvanus));"


def meets(tree, constraint):
    def sides(own):
        clades = [frozenset(own.clade(node)) for node in range(len(own.parents))]
        return {*clades, *(frozenset(own.names) - clade for clade in clades)}

    return sides(constraint) <= sides(tree.select(constraint.names))


@pytest.mark.slow
def test_the_search_finds_the_best_of_all_allowed_trees(primates):
    constraint, model = pj.parse_newick(ON_SEVEN), "HKY{8}+G4{0.4}"
    data = primates[0].select([*constraint.names, "M_mulatta"])
    allowed = [x for x in topologies.unrooted_trees(data.names) if meets(x, constraint)]
    assert len(allowed) == 27
    best = max(pj.fit(data, tree, model).log_likelihood for tree in allowed)
    result = pj.search(data, model, constraint=constraint)
    assert meets(result.tree, constraint)
    assert result.log_likelihood == pytest.approx(best, abs=1e-3)


def test_starting_trees_meet_the_constraint(primates):
    constraint = pj.parse_newick(ON_TWELVE)
    problem = search_problem(as_parts(primates[0], None), None, "JC", constraint=constraint)
    starts = [random_start(problem, False, np.random.default_rng(seed)) for seed in range(20)]
    assert all(meets(tree, constraint) for tree in [problem.start, *starts])
    assert {len(tree.parents) for tree in starts} == {21}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["HKY", "UNREST"])
def test_the_result_and_all_replicates_meet_the_constraint(primates, model):
    data, constraint = primates[0].select(sites=slice(200)), pj.parse_newick(ON_TWELVE)
    result = pj.search(data, model, constraint=constraint, effort=0.5)
    common = {"tree": result.tree, "model": result.model, "constraint": constraint}
    standard = pj.bootstrap(data, replicates=3, **common)
    ultrafast = pj.ultrafast_bootstrap(data, replicates=100, nni=True, **common)
    assert all(meets(x, constraint) for x in [result.tree, *standard.trees, *ultrafast.trees])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("((Pan,Mus),Gorilla,Pongo);", "alignment lacks: 'Mus'"),
        ("((Pan,Gorilla),Pongo);", "allows every tree"),
        (ON_SEVEN, "conflicts with the constraint"),
    ],
)
def test_a_constraint_that_cannot_be_used_is_refused(primates, text, message):
    with pytest.raises(pj.InputError, match=message):
        pj.search(primates[0], start=primates[1], constraint=pj.parse_newick(text))
