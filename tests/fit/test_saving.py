import dataclasses
import io
import json
import pickle
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phylojax as pj

SAMPLE = Path(__file__).parents[1] / "support/data/fit-1.json"
TREE = pj.parse_newick("[&R] (('a b':0.1,é[&x=1]:0.2)95:0.1 #1,c:0.3,d:0.1);")
DNA = pj.Alignment(dict(zip(TREE.names, ["ATGGCA", "ATGGCC", "ATAGAC", "CTGGAC"], strict=True)))
CODONS, PROTEIN = pj.Alignment(DNA.to_dict(), genetic_code=2), DNA.translate()
GY94 = pj.GY94(genetic_code=2)


class Own(pj.AbstractSubstitution):
    frequencies: jax.Array
    strength: jax.Array = pj.parameter("positive")
    pairs: tuple = eqx.field(static=True, default=((0, 2),))

    def rate_matrix(self):
        rates = jnp.ones((4, 4)).at[self.pairs[0]].set(self.strength) * (1 - jnp.eye(4))
        return rates - jnp.diag(rates.sum(axis=1))


def saved(result):
    result.save(stream := io.StringIO())
    return stream.getvalue()


def load(text):
    return pj.FitResult.load(io.StringIO(text))


@pytest.mark.parametrize(
    ("data", "model"),
    [
        *((DNA, x) for x in (pj.JC(), pj.K80(), pj.F81(), pj.TN93(), pj.UNREST(), pj.Mk(4))),
        (DNA, pj.parse_model("TIM2+F+I+R3", DNA)),
        (
            DNA,
            pj.Model(pj.fix(pj.GTR()), pj.Gamma(median=True), ascertainment=(1, 2, 3, 4), scale=2),
        ),
        (DNA, pj.Mixture([pj.HKY(), pj.K80(), pj.HKY()], shared=["kappa"], rates=[1, 2, 3])),
        (DNA, pj.ByBranch(pj.HKY(), kappa=[1, 5])),
        (DNA, pj.BySite(pj.HKY(), kappa=np.arange(1, 7))),
        (DNA, Own([0.1, 0.2, 0.3, 0.4], 3.0)),
        (PROTEIN, pj.Empirical("WAG")),
        *((CODONS, x(GY94)) for x in (pj.M1a, pj.M2a, pj.M7, pj.M8, pj.BranchSite)),
        (CODONS, pj.MG94(genetic_code=2)),
    ],
    ids=lambda x: type(x).__name__,
)
def test_every_kind_of_model_is_loaded_as_it_was(data, model):
    model = model if isinstance(model, pj.Model) else pj.Model(model)
    result = dataclasses.replace(pj.FitResult.load(SAMPLE), model=model, tree=TREE, trees=None)
    again = load(saved(result))
    assert eqx.tree_equal((again.model, again.tree), (model, TREE))
    assert pj.log_likelihood(data, again.tree, again.model) == pj.log_likelihood(data, TREE, model)


def test_a_fit_is_saved_or_pickled_whole(tmp_path, primates):
    alignment, tree = primates
    parts = {"one": range(400), "two": range(400, 898)}
    options = {"branch_lengths": "separate", "shared": ["shape"], "standard_errors": True}
    result = pj.fit(alignment, tree, "K80+G4", partitions=parts, **options)
    result.save(tmp_path / "fit.json.gz")
    with pytest.raises(FileExistsError):
        result.save(tmp_path / "fit.json.gz")
    likelihood = pj.Likelihood(alignment, tree, partitions=parts)
    for again in pj.FitResult.load(tmp_path / "fit.json.gz"), pickle.loads(pickle.dumps(result)):
        assert (repr(again), saved(again)) == (repr(result), saved(result))
        assert likelihood(again.model, again.lengths) == pytest.approx(
            result.log_likelihood, rel=1e-13
        )


def test_a_file_of_version_1_gives_its_likelihood(primates):
    result = pj.FitResult.load(SAMPLE)
    parts = pj.codon_positions(897)
    likelihood = pj.Likelihood(primates[0].select(sites=range(897)), result.tree, partitions=parts)
    assert likelihood(result.model, result.lengths) == pytest.approx(
        result.log_likelihood, rel=1e-11
    )
    assert (result.model.shared, result.converged) == (("shape",), True)
    assert json.loads(saved(result)) == json.loads(SAMPLE.read_text())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade"),
        ("phylojax fit", "other", "no fit"),
        ("phylojax.HKY", "os.system", "needs the class os.system"),
        ('"kappa": {"array": [', '"kappa": {"array": [-', "kappa must be"),
        ('"model": ', '"model": ' + "[" * 100_000, "damaged"),
    ],
    ids=range(5),
)
def test_a_newer_or_a_foreign_file_is_explained(old, new, message):
    with pytest.raises(pj.InputError, match=message):
        load(SAMPLE.read_text().replace(old, new))


@pytest.mark.slow
def test_a_damaged_file_gives_a_fit_that_works_or_an_input_error():
    rng, text, refused = np.random.default_rng(0), SAMPLE.read_text(), 0
    for _ in range(300):
        at = rng.integers(len(text))
        try:
            result = load(text[:at] + rng.choice([*'-9x"[]{},', ""]) + text[at + 1 :])
        except pj.InputError:
            refused += 1
        else:
            assert "parts" in repr(result)
    assert 100 < refused < 300
