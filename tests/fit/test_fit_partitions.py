import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

PARTS = {"first": range(300), "second": range(300, 660), "third": range(660, 898)}


@pytest.mark.slow
def test_with_separate_lengths_a_fit_is_that_of_each_part_alone(primates):
    alignment, tree = primates
    result = pj.fit(
        *primates, "K80+G4", partitions=PARTS, branch_lengths="separate", standard_errors=True
    )
    alone = {name: pj.fit(x, tree, "K80+G4") for name, x in alignment.split(PARTS).items()}
    assert_allclose(result.log_likelihood, sum(x.log_likelihood for x in alone.values()), atol=1e-3)
    assert result.n_parameters == 3 * 23
    second = pj.fit(alignment.split(PARTS)["second"], tree, "K80+G4", standard_errors=True)
    assert_allclose(result.trees["second"].lengths, second.tree.lengths, atol=1e-3)
    assert_allclose(
        result.standard_errors["second.kappa"], second.standard_errors["kappa"], rtol=0.01
    )
    again = pj.Likelihood(*primates, partitions=PARTS)(result.model, result.lengths)
    assert_allclose(again, result.log_likelihood, rtol=1e-12)


def test_with_everything_shared_a_fit_is_that_without_partitions(primates):
    result = pj.fit(
        *primates, "K80+G4", partitions=PARTS, branch_lengths="shared", shared=["kappa", "shape"]
    )
    whole = pj.fit(*primates, "K80+G4")
    assert_allclose(result.log_likelihood, whole.log_likelihood, atol=1e-3)
    assert (result.n_parameters, set(result.parameters)) == (23, {"kappa", "shape"})


def test_proportional_lengths_reach_iq_trees_optimum(primates):
    """IQ-TREE 2.0.7 ran with -p and -me 1e-4. Under GTR it stops at its limit of 100 on a rate."""
    parts = PARTS | {"third": range(660, 800), "fourth": range(800, 898)}
    assert abs(pj.fit(*primates, "K80+G4", partitions=parts).log_likelihood + 5930.716) < 0.01
    result = pj.fit(*primates, "GTR+FO+G4", partitions=parts)
    assert result.converged
    assert result.log_likelihood > -5672.052
    rates = np.array(list(result.model.rates.values()))
    assert_allclose(rates @ [300, 360, 140, 98], 898, rtol=1e-12)
    assert result.n_parameters == 21 + 4 * 9 + 3
    assert "fourth" in str(result)


def test_a_dict_overrules_the_files_models_which_overrule_a_single_one(primates):
    parts = {"a": pj.Part(range(400), "K80"), "b": pj.Part(range(400, 898), "DNA")}

    def kinds(model, parts):
        result = pj.fit(*primates, model, partitions=parts, tolerance=1)
        return [type(member.substitution) for member in result.model.models.values()]

    assert kinds("JC", parts) == [pj.K80, pj.JC]
    assert kinds("JC", parts | {"b": pj.Part(range(400, 898), "Group2")}) == [pj.K80, pj.JC]
    assert kinds({"a": "JC"}, parts) == [pj.JC, pj.GTR]
    with pytest.warns(pj.InputWarning, match="not used"):
        assert kinds("JC", {"a": parts["a"]}) == [pj.K80]


def test_what_is_counted_is_what_the_data_can_tell(primates):
    alignment, tree = primates
    three = pj.Alignment(dict(list(alignment.to_dict().items())[:3]))
    separate = pj.fit({"all": alignment, "few": three}, tree, "JC", branch_lengths="separate")
    assert separate.n_parameters == 21 + 3
    pooled = pj.parse_model("F81+F", alignment)
    assert pj.fit(*primates, pooled, partitions=PARTS, branch_lengths="shared").n_parameters == 24
